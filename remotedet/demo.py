"""`remotedet demo`: the whole job on a small synthetic set, with no download."""

from pathlib import Path
from typing import Any

from remotedet.api import RemoteDet
from remotedet.data.synthetic import draw_dataset
from remotedet.engine.progress import verbosity
from remotedet.engine.run_folder import create_run_folder
from remotedet.log import LOGGER
from remotedet.options import RunOptions, parse_options

SIZE = 96
TRAIN_PAIRS, VAL_PAIRS = 1200, 64
# A few hundred steps must do, hence AdamW, heavier box and angle losses, and little augmentation.
RECIPE = {
    "scale": "n",
    "imgsz": SIZE,
    "epochs": 5,
    "batch": 16,
    "optimizer": "AdamW",
    "lr0": 0.002,
    "lrf": 0.05,
    "box": 0.2,
    "angle": 2,
    "mosaic": 0,
    "degrees": 0,
    "zoom": 0,
    "translate": 0.05,
}


def run_demo(**options: Any) -> Path:
    parsed = parse_options(RunOptions, options)
    with verbosity(parsed.verbose):
        folder = create_run_folder("demo", parsed)
        LOGGER.info(f"Drawing synthetic day and night pairs in {folder / 'data'}")
        data = draw_dataset(folder / "data", TRAIN_PAIRS, VAL_PAIRS, SIZE)
        shared = options | {"project": folder}
        model = RemoteDet("cfm.yaml")
        model.train(**shared | RECIPE | {"data": data, "name": "train"})
        model.val(**shared | {"name": "val"})
        unseen = data.parent / "val"
        model.predict(unseen / "rgb", unseen / "tir", **shared | {"name": "predict", "verbose": False})
        model.export(verbose=parsed.verbose)
        LOGGER.info(f"The pictures, RGB beside thermal, are in {(folder / 'predict').absolute()}")
    return folder
