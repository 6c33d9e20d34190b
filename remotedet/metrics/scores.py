"""The figures of one evaluation."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from remotedet.metrics.matching import WORKING_CONFIDENCE
from remotedet.metrics.precision import PrecisionRecall

# Each figure's key in `per_class`, and the three lines of its heading.
COLUMNS = {
    "precision": ("precision", "polygon 0.5", f"conf {WORKING_CONFIDENCE}"),
    "recall": ("recall", "polygon 0.5", f"conf {WORKING_CONFIDENCE}"),
    "ap50": ("AP50", "polygon", "area"),
    "ap50_voc07": ("AP50", "polygon", "11-point"),
    "ap50_95": ("AP50-95", "polygon", "area"),
    "ap50_probiou": ("AP50", "ProbIoU", "Ultralytics"),
}


@dataclass(frozen=True, eq=False)
class Scores:
    """Classes with no labelled object are absent from `per_class` and `curves`, and from every mean."""

    map50: float
    map50_voc07: float
    map50_95: float
    map50_probiou: float
    per_class: dict[str, dict[str, float]]
    names: list[str] = field(repr=False)
    curves: dict[str, PrecisionRecall] = field(repr=False)  # at polygon IoU 0.5
    confusion: np.ndarray = field(repr=False)  # counts by [true class, detected class]; the background comes last

    def as_dict(self) -> dict[str, Any]:
        return {
            "map50": self.map50,
            "map50_voc07": self.map50_voc07,
            "map50_95": self.map50_95,
            "map50_probiou": self.map50_probiou,
            "per_class": {name: dict(figures) for name, figures in self.per_class.items()},
        }

    def table(self) -> str:
        means = {key: class_mean(self.per_class, key) for key in COLUMNS}
        overall = {"objects": sum(figures["objects"] for figures in self.per_class.values()), **means}
        rows = list(zip(("class", "", ""), ("objects", "", ""), *COLUMNS.values(), strict=True))
        for name, figures in [("all", overall), *self.per_class.items()]:
            rows.append((name, str(figures["objects"]), *(f"{figures[key]:.4f}" for key in COLUMNS)))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)


def class_mean(per_class: dict[str, dict[str, float]], key: str) -> float:
    return sum(figures[key] for figures in per_class.values()) / max(len(per_class), 1)
