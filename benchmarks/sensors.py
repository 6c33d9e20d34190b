"""Two-stream checkpoints with a sensor lost, and with thermal shifted: `python benchmarks/sensors.py DATA last.pt ...`.

The labels stay where they are. Each val image's shift has the same length, and its own direction.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from trainings import spread

from remotedet.data.images import read_image
from remotedet.data.spec import load_data_spec
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.engine.hardware import select_hardware
from remotedet.engine.progress import verbosity
from remotedet.engine.torch_runtime import TorchRuntime
from remotedet.engine.validator import LabelledSplit, load_labelled_split, validate
from remotedet.options import ValOptions

GOLDEN_ANGLE = 2.39996  # spreads the directions evenly


def shifted(split: LabelledSplit, pixels: float, folder: Path) -> LabelledSplit:
    samples = []
    for index, sample in enumerate(split.samples):
        shift = np.round([pixels * np.cos(index * GOLDEN_ANGLE), pixels * np.sin(index * GOLDEN_ANGLE)])
        thermal, file = read_image(sample.files["tir"]), folder / f"{index}.png"
        matrix, size = np.column_stack([np.eye(2), shift]), thermal.shape[1::-1]
        cv2.imwrite(str(file), cv2.warpAffine(thermal, matrix, size, borderMode=cv2.BORDER_REPLICATE))
        samples.append(replace(sample, files=sample.files | {"tir": file}))
    return replace(split, samples=samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("weights", nargs="+")
    parser.add_argument("--pixels", type=float, default=6)
    arguments = parser.parse_args()
    checkpoints, hardware = [load_checkpoint(path) for path in arguments.weights], select_hardware(ValOptions())
    runtimes = [TorchRuntime(checkpoint.build(), checkpoint.card, hardware) for checkpoint in checkpoints]
    with verbosity(False), tempfile.TemporaryDirectory() as folder:
        whole = load_labelled_split(load_data_spec(arguments.data), "val", ("rgb", "tir"), checkpoints[0].card.gt)
        moved = shifted(whole, arguments.pixels, Path(folder))
        cases = {
            "Both": (whole, ValOptions()),
            "Thermal alone": (whole, ValOptions(drop="rgb")),
            "RGB alone": (whole, ValOptions(drop="tir")),
            f"Thermal shifted by {arguments.pixels:g} px": (moved, ValOptions()),
            "The same with `realign=False`": (moved, ValOptions(realign=False)),
        }
        print("| Input | AP50 (polygon IoU, area rule) |\n|---|---|")
        for label, (split, options) in cases.items():
            print(f"| {label} | {spread([validate(runtime, split, options).map50 for runtime in runtimes])} |")


if __name__ == "__main__":
    main()
