"""A checkpoint's score on a split and on copies of its 8-bit thermal frames as other cameras would save them.

`python benchmarks/thermal_depth.py best.pt DATA [--copies 16-bit jet]`
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from remotedet.data.images import read_image
from remotedet.data.palettes import known_palettes
from remotedet.data.spec import load_data_spec
from remotedet.data.thermal import intensity
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.engine.hardware import select_hardware
from remotedet.engine.progress import verbosity
from remotedet.engine.torch_runtime import TorchRuntime
from remotedet.engine.validator import load_labelled_split, validate
from remotedet.errors import UserError
from remotedet.options import ValOptions

JPEG_QUALITY = 90
Maker = Callable[[np.ndarray], np.ndarray]


def sensor(low: float, high: float, dtype: type, no_data: float) -> Maker:
    """Spreads the levels from `low` to `high`, with one hot pixel and a corner of no-data."""

    def make(grey: np.ndarray) -> np.ndarray:
        values = low + grey * ((high - low) / 255)
        values[-1, -1], values[:16, :16] = 8 * high, no_data
        return (values.round() if np.issubdtype(dtype, np.integer) else values).astype(dtype)

    return make


def painter(name: str) -> Maker:
    colours = next(palette.colours for palette in known_palettes() if palette.name == name)
    return lambda grey: colours.round().astype(np.uint8)[grey]


COPIES = {
    "16-bit": ("7000 to 8200", ".png", sensor(7000, 8200, np.uint16, 0)),
    "16-bit-narrow": ("7000 to 7100", ".png", sensor(7000, 7100, np.uint16, 0)),
    "celsius": ("float, 20 to 25, NaN", ".tif", sensor(20, 25, np.float32, np.nan)),
    "kelvin": ("float, 280 to 320, -9999", ".tif", sensor(280, 320, np.float32, -9999)),
    **{name: ("JPEG", ".jpg", painter(name)) for name in ("ironbow", "rainbow", "jet", "lava")},
}


def save_copy(source: Path, target: Path, make: Maker) -> bool:
    """False if remotedet refuses the copy."""
    grey = intensity(read_image(source), str(source))
    if grey.dtype != np.uint8:
        raise SystemExit(f"{source} is not an 8-bit image.")
    cv2.imwrite(str(target), make(grey), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if target.suffix == ".jpg" else [])
    try:
        intensity(read_image(target), str(target))
    except UserError:
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data")
    parser.add_argument("--split", default="val")
    parser.add_argument("--copies", nargs="+", choices=COPIES, default=list(COPIES))
    arguments = parser.parse_args()
    checkpoint, options = load_checkpoint(arguments.model), ValOptions()
    card = checkpoint.card
    if "tir" not in card.modalities:
        raise SystemExit(f"{arguments.model} takes no thermal images.")
    with verbosity(False):
        runtime = TorchRuntime(checkpoint.build(), card, select_hardware(options))
        split = load_labelled_split(load_data_spec(arguments.data), arguments.split, card.modalities, card.gt)
        original = validate(runtime, split, options).map50
        print("| Thermal | AP50 (polygon IoU, area rule) | Change | Frames refused, counted as missed |")
        print(f"|---|---|---|---|\n| original | {original:.3f} | | |", flush=True)
        for name in arguments.copies:
            about, suffix, make = COPIES[name]
            with tempfile.TemporaryDirectory() as folder:
                samples, refused = [], 0
                for sample in split.samples:
                    copy = Path(folder, sample.name + suffix)
                    if not save_copy(sample.files["tir"], copy, make):
                        copy.write_bytes(b"")  # val goes on past an unreadable file
                        refused += 1
                    samples.append(replace(sample, files=sample.files | {"tir": copy}))
                score = validate(runtime, replace(split, samples=samples), options).map50
            print(f"| {name} ({about}) | {score:.3f} | {score - original:+.3f} | {refused} |", flush=True)


if __name__ == "__main__":
    main()
