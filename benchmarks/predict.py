"""Time one pair from files against the same network in plain PyTorch: `python benchmarks/predict.py RGB TIR`."""

import argparse
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
from mambapy_scan import mambapy_scan
from timing import best_times, describe_hardware

from remotedet import RemoteDet
from remotedet.data.frames import read_frame
from remotedet.data.letterbox import fit, pad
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


def compare(weights: Path, rgb: Path, tir: Path, imgsz: int, repeats: int) -> dict[str, float]:
    checkpoint, default, exact = load_checkpoint(weights), RemoteDet(weights), RemoteDet(weights)
    pixels, _ = fit(read_frame({"rgb": rgb, "tir": tir}, checkpoint.border).pixels, (imgsz, imgsz))
    images = torch.from_numpy(pad(pixels, 32)).permute(2, 0, 1)[None] / 255
    plain = checkpoint.build().eval()
    candidates = {
        "default": lambda: default.predict(rgb, tir, imgsz=imgsz, verbose=False),
        "fp32": lambda: exact.predict(rgb, tir, imgsz=imgsz, verbose=False, amp=False),
        "plain": lambda: run_plain(plain, images),
    }
    return best_times(candidates, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rgb", type=Path)
    parser.add_argument("tir", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(describe_hardware(), end="\n\n")
    print("| Scale | imgsz | remotedet, ms | With amp=False | Plain PyTorch with mambapy | Speed-up |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for scale, imgsz in [("s", 640), ("n", 640), ("s", 320), ("s", 1024)]:
            weights = untrained_checkpoint(scale, Path(folder))
            times = compare(weights, options.rgb, options.tir, imgsz, options.repeats)
            cells = " | ".join(f"{seconds * 1e3:.0f}" for seconds in times.values())
            print(f"| {scale} | {imgsz} | {cells} | {times['plain'] / times['default']:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
