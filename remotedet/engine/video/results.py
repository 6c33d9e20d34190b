"""`Results` of a video, which can let go of their picture."""

from collections.abc import Callable

import numpy as np
import torch
from ultralytics.engine.results import OBB, Results

from remotedet.data.video.footage import Moment
from remotedet.engine.results import ExtendedResults
from remotedet.engine.video.counting import Tally


class FrameResults(ExtendedResults):
    """Also has `frame`, `time` and, from track, the `counts` so far."""

    def __init__(self, plain: Results, moment: Moment, ids: np.ndarray | None, tally: Tally | None) -> None:
        super().__init__(plain.orig_img, plain.path, plain.names, obb=plain.obb.data, speed=plain.speed)
        self.frame, self.time, self.counts = moment.frame, moment.time, tally.counts if tally else None
        if ids is not None:
            rows = plain.obb.data
            self.obb = OBB(torch.column_stack([rows[:, :5], torch.from_numpy(ids), rows[:, 5:]]), self.orig_shape)

    @property
    def orig_img(self) -> np.ndarray:
        return self._picture() if callable(self._picture) else self._picture

    @orig_img.setter
    def orig_img(self, picture: np.ndarray | Callable[[], np.ndarray]) -> None:
        """A function is called whenever the picture is asked for."""
        self._picture = picture
