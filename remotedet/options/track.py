"""The options of track."""

from dataclasses import dataclass

from remotedet.options.detect import PredictOptions


@dataclass(frozen=True)
class TrackOptions(PredictOptions):
    pass
