"""Tells a video, a stream or a camera from images, and names it without its secrets."""

import os
import re
from pathlib import Path
from typing import Any

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".mxf"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
)
_URL = re.compile(r"([a-z][a-z0-9+]+)://(.*)", re.IGNORECASE | re.DOTALL)
_CAMERA = re.compile(r"(?:/dev/video)?([0-9]{1,2})")


def is_video_source(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return any(isinstance(item, str | os.PathLike) and is_video_source(item) for item in source)
    if url_scheme(source) or camera_number(source) is not None:
        return True
    if not isinstance(source, str | os.PathLike):
        return False
    return Path(source).suffix.lower() in VIDEO_SUFFIXES and not Path(source).is_dir()


def url_scheme(source: Any) -> str | None:
    url = _URL.fullmatch(source) if isinstance(source, str) else None
    return url[1].lower() if url else None


def camera_number(source: Any) -> int | None:
    """A folder called 0 is a folder."""
    camera = _CAMERA.fullmatch(str(source)) if isinstance(source, int | str) else None
    if not camera or (isinstance(source, str) and source.isdigit() and Path(source).exists()):
        return None
    return int(camera[1])


def public_name(source: Any) -> str:
    """Of a URL, the scheme and the host alone: cameras also take passwords and keys in the path and the query."""
    if (number := camera_number(source)) is not None:
        return f"camera {number}"
    if not (scheme := url_scheme(source)):
        return str(source)
    authority, *rest = re.split(r"[/?#]", source.partition("://")[2], maxsplit=1)
    # A later @ may end a password that holds one of those marks, and then no part is sure to be the host.
    return f"{scheme}://{'...' if '@' in ''.join(rest) else authority.rpartition('@')[2]}"
