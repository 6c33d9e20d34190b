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
# A few hundred steps on tiny frames must do, hence little augmentation.
RECIPE = {"imgsz": SIZE, "epochs": 5, "batch": 16, "mosaic": 0, "zoom": 0, "translate": 0.05, "flipud": 0.5}


def run_demo(**options: Any) -> Path:
    parsed = parse_options(RunOptions, options)
    with verbosity(parsed.verbose):
        folder = create_run_folder("demo", parsed)
        LOGGER.info(f"Drawing synthetic day and night pairs in {folder / 'data'}")
        data = draw_dataset(folder / "data", TRAIN_PAIRS, VAL_PAIRS, SIZE)
        shared = options | {"project": folder}
        model = RemoteDet("cfm-lite.yaml")
        model.train(**shared | RECIPE | {"data": data, "name": "train"})
        model.val(**shared | {"name": "val"})
        unseen = data.parent / "val"
        model.predict(unseen / "rgb", unseen / "tir", **shared | {"name": "predict", "verbose": False})
        model.export(verbose=parsed.verbose)
        LOGGER.info(f"The pictures, RGB beside thermal, are in {(folder / 'predict').absolute()}")
    return folder
