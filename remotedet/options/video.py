"""The options that predict and track take for video."""

from dataclasses import dataclass

from remotedet.options.parsers import count, option


@dataclass(frozen=True)
class VideoOptions:
    vid_stride: int = option(1, count, "use every this many frames of a video")
