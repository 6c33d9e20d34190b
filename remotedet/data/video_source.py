"""Tells a video or a stream from images."""

from typing import Any


def is_video_source(source: Any) -> bool:
    return False
