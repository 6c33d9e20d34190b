"""Time what surrounds the network, on one core and synthetic data: `python benchmarks/pipeline.py`."""

import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from timing import describe_hardware

from remotedet.data.spec import load_data_spec
from remotedet.data.splits import load_split
from remotedet.data.synthetic import draw_dataset
from remotedet.data.training_set import TrainingSet
from remotedet.engine.hardware import select_hardware
from remotedet.engine.loading import to_input
from remotedet.geometry import boxes_to_corners
from remotedet.metrics import Scorer
from remotedet.options import TrainOptions

BOTH = ("rgb", "tir")


def pairs_a_second(folder: Path) -> float:
    """Mosaic, rotation, zoom, flips, colour and contrast, from the RAM cache to a float batch."""
    samples = load_split(load_data_spec(draw_dataset(folder, 16, 1, 640)), "train", BOTH, "tir")
    options = TrainOptions(cache="ram", tir_invert=0.2, balance=0.5, tir_shift=0.006)
    data = TrainingSet(samples, BOTH, 0, 32, options)
    for epoch in range(21):
        if epoch == 1:  # the first filled the cache
            started = time.perf_counter()
        for batch in np.array_split(data.order(epoch), 2):
            to_input([data.draw(epoch, index).pixels for index in batch], torch.device("cpu"))
    return 20 * len(data) / (time.perf_counter() - started)


def scoring_seconds(images: int, objects: int = 18, detections: int = 300) -> float:
    """As many objects an image as DroneVehicle's test set has. A third of the detections lie on one."""
    random, scorer, scenes = np.random.default_rng(0), Scorer("abcde"), []
    for _ in range(images):
        boxes = random.uniform((0, 0, 30, 15, -1.5), (640, 512, 70, 30, 1.5), (objects + detections, 5))
        truth, found, near = boxes[:objects], boxes[objects:], detections // 3
        found[:near] = random.choice(truth, near) + random.normal(0, (3, 3, 3, 2, 0.1), (near, 5))
        labels = boxes_to_corners(truth), random.integers(5, size=objects), np.zeros(objects, bool)
        scenes.append((found, random.random(detections), random.integers(5, size=detections), *labels))
    started = time.perf_counter()
    for scene in scenes:
        scorer.add(*scene)
    scorer.result()
    return time.perf_counter() - started


def main() -> None:
    select_hardware(TrainOptions(device="cpu"))  # its malloc settings
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    print(describe_hardware())
    with tempfile.TemporaryDirectory() as folder:
        print(f"Loading 640x640 pairs with full augmentation: {pairs_a_second(Path(folder)):.0f} a second")
    scoring_seconds(1)  # loads the kernels
    print(f"Scoring 9,000 images with 300 detections each: {scoring_seconds(9000):.1f} s")


if __name__ == "__main__":
    main()
