"""Score a two-modality model with each input blanked: `python benchmarks/sensor_ablation.py best.pt data.yaml`."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from remotedet.data.spec import load_data_spec
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.engine.hardware import select_hardware
from remotedet.engine.progress import verbosity
from remotedet.engine.torch_runtime import TorchRuntime
from remotedet.engine.validator import LabelledSplit, load_labelled_split, validate
from remotedet.options import ValOptions


def blanked(split: LabelledSplit, modality: str, folder: Path) -> LabelledSplit:
    black = {sample.size: folder / "{}x{}.png".format(*sample.size) for sample in split.samples}
    for (width, height), path in black.items():
        cv2.imwrite(str(path), np.zeros((height, width), np.uint8))
    return replace(split, samples=[replace(s, files=s.files | {modality: black[s.size]}) for s in split.samples])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("data")
    arguments = parser.parse_args()
    checkpoint, options = load_checkpoint(arguments.weights), ValOptions()
    runtime = TorchRuntime(checkpoint.build(), checkpoint.card, select_hardware(options))
    with verbosity(False), tempfile.TemporaryDirectory() as folder:
        whole = load_labelled_split(load_data_spec(arguments.data), "val", ("rgb", "tir"), checkpoint.options["gt"])
        splits = {"both": whole} | {f"{name} black": blanked(whole, name, Path(folder)) for name in ("rgb", "tir")}
        for label, split in splits.items():
            print(f"{label}: AP50 {validate(runtime, split, options).map50:.4f} (polygon IoU, area rule)")


if __name__ == "__main__":
    main()
