"""Memory and speed on synthetic video pairs, through the command line: `python benchmarks/video.py DEMO_WEIGHTS`."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from flight import Flight
from timing import describe_hardware

# An untrained network of the same kind of size. It finds nothing, which spares it all work on boxes.
PEER = """
import collections, sys
from ultralytics import YOLO
verb = getattr(YOLO("yolo11n-obb.yaml"), sys.argv[1])
collections.deque(verb("rgb.mp4", imgsz=320, save=True, stream=True, verbose=False, project=sys.argv[2]), maxlen=0)
"""


def measure(label: str, frames: int, arguments: list[str]) -> None:
    """Start-up is included."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{label} failed")
    rate, milliseconds = frames / (time.perf_counter() - started), (usage.ru_utime + usage.ru_stime) * 1000 / frames
    print(
        f"| {label} | {frames:,} | {usage.ru_maxrss * 1024 / 1e9:.2f} | {rate:.1f} | {milliseconds:.0f} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--long", type=int, default=10_000, help="frames of the small pair")
    parser.add_argument("--large", type=int, default=300, help="frames of the large pair")
    arguments = parser.parse_args()
    ours = [f"model={arguments.weights.absolute()}", "rgb=rgb.mp4", "tir=tir.mp4"]
    print(
        describe_hardware(), "\n\n| Run | Frames | Peak, GB | Frames a second | CPU ms a frame |\n" + "|---" * 5 + "|"
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        files = Path("rgb.mp4"), Path("tir.mp4")
        if frames := arguments.long:
            Flight((160, 128)).save(*files, frames, ((320, 256), (320, 256)))
            measure("`track`, 320x256 pair", frames, ["-m", "remotedet", "track", *ours, "imgsz=160"])
        if frames := arguments.large:
            Flight((320, 180)).save(*files, frames, ((1920, 1080), (640, 512)))
            for verb in ("predict", "track"):
                command = ["-m", "remotedet", verb, *ours, "imgsz=320", "align=resize"]
                measure(f"`{verb}`, 1920x1080 with 640x512", frames, command)
                measure(f"Ultralytics' `{verb}`, 1920x1080 alone", frames, ["-c", PEER, verb, folder])


if __name__ == "__main__":
    main()
