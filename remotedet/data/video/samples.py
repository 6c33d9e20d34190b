"""A few pairs from all over two videos, to register their cameras by."""

import itertools
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from remotedet.data.video.footage import VideoFootage


def sample_pairs(sources: Mapping[str, Any], count: int, delay: float = 0) -> list[dict[str, Path | np.ndarray]]:
    """At most `count`, evenly spaced. Live streams give one a second."""
    with ExitStack() as resources:
        footage = VideoFootage(sources, delay, 1, resources)
        footage.stride = max(int(footage.rate * (footage.seconds / count if footage.seconds else 1)), 1)
        return [moment.pair for moment in itertools.islice(footage, count)]
