"""Each verb as a command and in Python, on few pairs and on many: `python benchmarks/commands.py DRONEVEHICLE`.

The large sets are links to the given release's files, so a few sample pairs are enough.
"""

import argparse
import contextlib
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from timing import describe_hardware

from remotedet import RemoteDet

FOLDERS = {"img": ".jpg", "imgr": ".jpg", "label": ".xml", "labelr": ".xml"}


def link_split(source: Path, root: Path, split: str, pairs: int) -> None:
    for folder, suffix in FOLDERS.items():
        target = root / split / f"{split}{folder}"
        target.mkdir(parents=True)
        files = itertools.cycle(sorted((source / split / target.name).absolute().glob(f"*{suffix}")))
        for number in range(1, pairs + 1):
            (target / f"{number:05}{suffix}").symlink_to(next(files))


def run_command(arguments: list[str], mark: Path | None = None) -> tuple[float, float]:
    """Seconds and peak gigabytes, to the end or until the file `mark` appears."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "remotedet", *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None and not (mark and mark.exists()):
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.poll():
        raise SystemExit(f"{arguments} failed")
    seconds = time.perf_counter() - started
    if process.poll() is None:
        process.kill()
        process.wait()
    return seconds, peak / 1e9


def compare(label: str, verb: str, model: str, **options: object) -> None:
    """Python does the same work, in a process that has its imports behind it."""
    seconds, gigabytes = run_command([verb, f"model={model}", *(f"{name}={value}" for name, value in options.items())])
    started = time.perf_counter()
    getattr(RemoteDet(model), verb)(**options, verbose=False)
    print(f"| `{verb}`{label} | {seconds:.1f} | {time.perf_counter() - started:.1f} | {gigabytes:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dronevehicle", type=Path)
    source = parser.parse_args().dronevehicle.absolute()
    print(describe_hardware(), "\n\n| cfm-lite | Command, s | Python, s | Command's peak, GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for pairs in (8, 200):
            for split in ("train", "val"):
                link_split(source, Path(f"{pairs}pairs"), split, pairs if split == "train" else 8)
            data = {"data": "dronevehicle.yaml", "path": f"{pairs}pairs"}
            compare(f", one epoch of {pairs} pairs", "train", "cfm-lite.yaml", **data, epochs=1, name=f"on{pairs}")
        weights = "runs/train/on200/weights/best.pt"
        for pairs in (1, 200):
            link_split(source, Path(str(pairs)), "val", pairs)
            compare(f", {pairs} pair(s)", "val", weights, path=str(pairs))
            files = {"rgb": f"{pairs}/val/valimg", "tir": f"{pairs}/val/valimgr"}
            compare(f", {pairs} pair(s), with pictures", "predict", weights, **files, save=True)
        compare("", "export", weights)
        link_split(source, Path("datasets/DroneVehicle"), "train", 17_990)
        link_split(source, Path("datasets/DroneVehicle"), "val", 1_469)
        # A batch's picture is written just before its step.
        first = Path("runs/train/train/train_batch0.jpg")
        seconds, gigabytes = run_command(["train", "model=cfm-lite.yaml", "data=dronevehicle.yaml"], first)
        print(f"| `train` on 17,990 pairs, until its first step | {seconds:.1f} | | {gigabytes:.1f} |")


if __name__ == "__main__":
    main()
