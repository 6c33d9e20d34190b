"""From a file, a folder or a glob to the files that it stands for."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from remotedet.data.video.source import VIDEO_SUFFIXES
from remotedet.errors import UserError
from remotedet.log import LOGGER

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm")
_FLIR_SUFFIXES = (".seq", ".csq")
_OTHER_IMAGE_SUFFIXES = (".gif", ".heic", ".heif", ".avif", ".jp2", ".dng", ".exr")


def is_glob(path: Path) -> bool:
    """What exists is taken literally, whatever is in its name."""
    existing = next(part for part in (path, *path.parents) if part.exists())
    return any(character in str(path.relative_to(existing)) for character in "*?[")


def glob_root(pattern: Path) -> Path:
    """The folder above the first wildcard."""
    return next(folder for folder in pattern.parents if not is_glob(folder))


def refuse_other_media(path: Path) -> None:
    if path.suffix.lower() in VIDEO_SUFFIXES:
        raise UserError(f"{path} is a video, and images are needed here. predict and track take one by its own name.")
    if path.suffix.lower() in _FLIR_SUFFIXES:
        raise UserError(f"{path}: FLIR sequences are not supported. Export it as a video or as 16-bit TIFF frames.")
    if path.suffix.lower() in _OTHER_IMAGE_SUFFIXES:
        raise UserError(f"{path}: {path.suffix} images are not supported. Save it as JPEG, PNG or TIFF.")


def list_folder(folder: Path, recursive: bool = False) -> Iterator[Path]:
    """Its files, hidden ones apart, in order of name."""
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry.name, entry.is_dir()) for entry in scan if not entry.name.startswith("."))
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}.") from None
    for name, is_folder in entries:
        if not is_folder:
            yield folder / name
        elif recursive:
            yield from list_folder(folder / name, recursive)


def list_images(source: Path, recursive: bool = False) -> list[Path]:
    if source.is_file():
        refuse_other_media(source)
        return [source]
    if source.is_dir():
        files = list(list_folder(source, recursive))
    elif is_glob(source):
        root = glob_root(source)
        # Path.glob would not follow links to folders.
        names = glob.glob(str(source.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        files = [root / name for name in sorted(names)]
    else:
        raise UserError(f"{source}: no such file or folder.")
    images = [file for file in files if file.name.lower().endswith(IMAGE_SUFFIXES)]
    other_media = VIDEO_SUFFIXES + _FLIR_SUFFIXES + _OTHER_IMAGE_SUFFIXES
    others = [file for file in files if file.name.lower().endswith(other_media)]
    if not images:
        if others:
            refuse_other_media(others[0])
        nested = source.is_dir() and not recursive and any(child.is_dir() for child in source.iterdir())
        hint = f" Subfolders are read only through a glob such as '{source / '**' / '*'}'." if nested else ""
        raise UserError(f"{source}: no images found ({' '.join(IMAGE_SUFFIXES)}).{hint}")
    if others:
        LOGGER.warning(f"Passing over videos and unsupported image types: {name_some(others)}.")
    return images


def name_some(files: list[Path], limit: int = 3) -> str:
    more = f" and {len(files) - limit:,} more" if len(files) > limit else ""
    return ", ".join(map(str, files[:limit])) + more
