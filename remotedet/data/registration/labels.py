"""Labels of a pair that a rig relates: which image they were drawn on, and where they lie in the common view."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from remotedet.data.labels.collector import Collector, Labels
from remotedet.data.registration.common_view import CommonView
from remotedet.data.registration.homography import project
from remotedet.data.spec import SINGLE_LABEL_SET
from remotedet.geometry import order_corners


def is_drawn_on_thermal(file: Path, set_name: str, pair: Mapping[str, Path]) -> bool:
    """Shared labels are the RGB image's, as predictions are, unless they bear the thermal image's own name."""
    return pair["rgb"].stem != file.stem == pair["tir"].stem if set_name == SINGLE_LABEL_SET else set_name == "tir"


def labels_in_view(labels: Labels, view: CommonView, on_thermal: bool, collector: Collector) -> Labels:
    """In the RGB file's pixels. As with detections, an object's centre decides whether both cameras see it."""
    corners = order_corners(project(view.matrix, labels.corners)) if on_thermal else labels.corners
    seen = view.holds(corners.mean(1))
    if not seen.all():
        collector.skipped["that only one camera sees"] += int(np.count_nonzero(~seen))
    return Labels(corners[seen], labels.classes[seen], labels.difficult[seen])
