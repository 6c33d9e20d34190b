"""Precision, recall and their averages for one class."""

from typing import NamedTuple

import numpy as np

from remotedet.metrics.matching import HIT, IGNORED

# The official evaluator's own expression. Some of its steps lie just above a tenth, and published figures show it.
VOC07_RECALLS = np.arange(0.0, 1.1, 0.1)


class PrecisionRecall(NamedTuple):
    """One point for each hit: its recall, and the best precision at that recall or above."""

    recall: np.ndarray
    precision: np.ndarray

    @classmethod
    def from_outcomes(cls, outcomes: np.ndarray, objects: int) -> "PrecisionRecall":
        """`outcomes` are those of one class's detections over all images, best first."""
        ranks = np.flatnonzero(outcomes[outcomes != IGNORED] == HIT) + 1
        hits = np.arange(1, len(ranks) + 1)
        return cls(hits / max(objects, 1), np.maximum.accumulate((hits / ranks)[::-1])[::-1])

    def area(self) -> float:
        return float(np.sum(np.diff(self.recall, prepend=0.0) * self.precision))

    def eleven_point_mean(self) -> float:
        return float(np.append(self.precision, 0.0)[np.searchsorted(self.recall, VOC07_RECALLS)].mean())
