"""The options for video."""

from dataclasses import dataclass

from remotedet.options.parsers import count, number, option

DAY = 86_400


@dataclass(frozen=True)
class DelayOptions:
    tir_delay: float = option(
        0.0, number(float, -DAY, DAY), "seconds by which an event comes later in the thermal video than in the RGB one"
    )


@dataclass(frozen=True)
class VideoOptions(DelayOptions):
    vid_stride: int = option(1, count, "use one in this many pairs of a video")
