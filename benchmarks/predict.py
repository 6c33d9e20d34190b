"""Time one pair from files against the same network in plain PyTorch: `python benchmarks/predict.py RGB TIR`."""

import argparse
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from mambapy_scan import mambapy_scan
from timing import best_times, describe_hardware

from remotedet import RemoteDet
from remotedet.data.frames import read_frame
from remotedet.data.letterbox import pad
from remotedet.engine.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from remotedet.nn.builder import build_detector
from remotedet.nn.detector import Detector
from remotedet.nn.model_file import read_model_file


def untrained_checkpoint(scale: str, folder: Path) -> Path:
    """The network's time does not depend on its weights."""
    architecture = read_model_file("cfm.yaml").architecture(scale, ("rgb", "tir"), "cfm", list("abcde"))
    checkpoint = Checkpoint(
        architecture, build_detector(architecture).state_dict(), 100, (512, 640), {"imgsz": (640, 640), "gt": "tir"}
    )
    save_checkpoint(checkpoint, folder / f"{scale}.pt")
    return folder / f"{scale}.pt"


@torch.inference_mode()
def run_plain(network: Detector, images: torch.Tensor) -> None:
    """fp32, separate batch norm, dense angle logits and mambapy's scan. It reads no files and runs no NMS."""
    with patch("remotedet.nn.fusion.selective_scan", mambapy_scan):
        for level, features in zip(network.head.each_level(), network(images), strict=True):
            level(features), level.angle(features)


def plain_pass(weights: Path, rgb: Path, tir: Path, imgsz: int) -> Callable[[], None]:
    checkpoint = load_checkpoint(weights)
    pixels, _ = read_frame({"rgb": rgb, "tir": tir}, checkpoint.border).fitted((imgsz, imgsz))
    images = torch.from_numpy(pad(pixels, 32)).permute(2, 0, 1)[None] / 255
    return partial(run_plain, checkpoint.build().eval(), images)


def time_plain(threads: int, repeats: int, *job: Any) -> float:
    torch.set_num_threads(threads)
    return best_times({"plain": plain_pass(*job)}, repeats)["plain"]


def compare(peer: Executor, weights: Path, rgb: Path, tir: Path, imgsz: int, repeats: int) -> list[float]:
    """Our time, the plain network's in its own process, and the plain network's in ours."""
    model, job = RemoteDet(weights), (weights, rgb, tir, imgsz)
    candidates = {"ours": lambda: model.predict(rgb, tir, imgsz=imgsz, verbose=False), "plain": plain_pass(*job)}
    ours, beside = best_times(candidates, repeats).values()
    return [ours, peer.submit(time_plain, torch.get_num_threads(), repeats, *job).result(), beside]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rgb", type=Path)
    parser.add_argument("tir", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(describe_hardware(), end="\n\n")
    print("| Scale | imgsz | remotedet, ms | Plain PyTorch with mambapy | The same with remotedet's malloc settings |")
    print("|---" * 5 + "|")
    # remotedet tunes malloc for its whole process, which speeds the peer up too. So the peer is timed both ways.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as peer:
        for scale, imgsz in [("s", 640), ("n", 640), ("s", 320), ("s", 1024)]:
            weights = untrained_checkpoint(scale, Path(folder))
            ours, *plain = compare(peer, weights, options.rgb, options.tir, imgsz, options.repeats)
            cells = " | ".join(f"{seconds * 1e3:.0f} ({seconds / ours:.1f}x)" for seconds in plain)
            print(f"| {scale} | {imgsz} | {ours * 1e3:.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
