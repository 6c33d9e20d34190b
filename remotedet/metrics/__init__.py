"""Average precision of oriented detections, under each rule that published figures use."""

from remotedet.metrics.scorer import Scorer
from remotedet.metrics.scores import Scores

__all__ = ["Scorer", "Scores"]
