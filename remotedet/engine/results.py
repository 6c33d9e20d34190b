"""Detections as Ultralytics' `Results`."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from ultralytics.engine.results import Results

from remotedet.engine.inference import Detections


def as_results(image: str, found: Detections, names: Sequence[str]) -> Results:
    picture = as_bgr(next(iter(found.frame.originals.values())))
    rows = torch.from_numpy(np.column_stack([found.boxes, found.confidences, found.classes])).float()
    return Results(picture, image, dict(enumerate(names)), obb=rows, speed=found.milliseconds)


def as_bgr(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR) if picture.ndim == 2 else picture
