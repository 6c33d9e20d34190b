"""Detections as Ultralytics' `Results`."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from ultralytics.engine.results import Results

from remotedet.engine.inference import Detections
from remotedet.engine.pictures import as_bgr


class ExtendedResults(Results):
    def new(self) -> "ExtendedResults":
        """So that `cpu()` and slices keep a subclass and its fields."""
        empty = copy.copy(self)
        empty.obb = None
        return empty


def as_results(image: str, found: Detections, names: Sequence[str]) -> Results:
    picture = as_bgr(next(iter(found.frame.originals.values())))
    rows = torch.from_numpy(np.column_stack([found.boxes, found.confidences, found.classes])).float()
    return Results(picture, image, dict(enumerate(names)), obb=rows, speed=found.milliseconds)
