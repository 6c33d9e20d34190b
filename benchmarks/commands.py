"""Wall time and peak memory of whole commands, on few pairs and on many: `python benchmarks/commands.py DRONEVEHICLE`.

The large sets are links to the given release's files, so a few sample pairs are enough.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from predict import untrained_checkpoint
from timing import describe_hardware

FOLDERS = {"img": ".jpg", "imgr": ".jpg", "label": ".xml", "labelr": ".xml"}


def link_split(source: Path, root: Path, split: str, pairs: int) -> None:
    for folder, suffix in FOLDERS.items():
        target = root / split / f"{split}{folder}"
        target.mkdir(parents=True)
        files = itertools.cycle(sorted((source / split / target.name).absolute().glob(f"*{suffix}")))
        for number in range(1, pairs + 1):
            (target / f"{number:05}{suffix}").symlink_to(next(files))


def measure(label: str, arguments: list[str], folder: Path, marks: tuple[str, ...] = ()) -> None:
    """Runs to the end or, with `marks`, notes when each of those files appears and stops at the last."""
    started, peak, times = time.perf_counter(), 0, []
    process = psutil.Popen([sys.executable, "-m", "remotedet", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        if marks and (folder / marks[len(times)]).exists():
            times.append(time.perf_counter() - started)
            if len(times) == len(marks):
                process.kill()
                process.wait()
                break
        time.sleep(0.02)
    else:
        if process.returncode:
            raise SystemExit(f"{label} failed")
        times.append(time.perf_counter() - started)
    print(f"| {label} | {', '.join(f'{seconds:.1f}' for seconds in times)} | {peak / 1e9:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dronevehicle", type=Path)
    source = parser.parse_args().dronevehicle
    print(describe_hardware(), "\n\n| Command | Seconds | Peak memory, GB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        link_split(source, folder / "datasets/DroneVehicle", "train", 17_990)
        link_split(source, folder / "datasets/DroneVehicle", "val", 1_469)
        weights = untrained_checkpoint("n", folder)
        measure("`--help`", ["--help"], folder)
        for pairs in (1, 20, 200):
            link_split(source, folder / str(pairs), "val", pairs)
            sources = [f"rgb={pairs}/val/valimg", f"tir={pairs}/val/valimgr"]
            measure(f"`predict`, scale n, {pairs} pairs", ["predict", f"model={weights}", *sources], folder)
        # A batch's picture is written just before its step, so the second marks the end of the first step.
        marks = tuple(f"runs/train/train/train_batch{index}.jpg" for index in range(3))
        label = "`train`, scale s, 17,990 pairs: start of steps 1, 2 and 3"
        measure(label, ["train", "model=cfm.yaml", "data=dronevehicle.yaml"], folder, marks)


if __name__ == "__main__":
    main()
