"""Image files: their size from the header alone, and their pixels as a viewer shows them."""

import io
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, PpmImagePlugin, WebPImagePlugin
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from remotedet.data.listing import refuse_other_media
from remotedet.errors import UserError

MAX_PIXELS = 500_000_000

# Ultralytics replaces Image.open with a version that tries to install a package when a file is not recognised.
_HEADER_READERS: dict[bytes, Callable[[BinaryIO], Image.Image]] = {
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
    b"P5": PpmImagePlugin.PpmImageFile,
    b"P6": PpmImagePlugin.PpmImageFile,
}
_DAMAGE = (OSError, SyntaxError, ValueError, KeyError, TypeError, EOFError, OverflowError, struct.error)
_JPEG_END = b"\xff\xd9"
_TIFF_OVERVIEW_OR_MASK = 0b101
_TIFF_MAX_DIRECTORIES = 64
_TIFF_FLOAT = 3
_TIFF_RARE_COMPRESSIONS = {34887: "LERC", 34925: "LZMA", 50000: "ZSTD", 50001: "WebP", 50002: "JPEG XL"}


class UnreadableImageError(UserError):
    """The file is truncated, damaged or not an image. A run may name it and go on."""


@dataclass(frozen=True)
class _Header:
    size: tuple[int, int]  # width and height as displayed
    orientation: int = 1  # the EXIF turn that the decoder leaves undone
    jpeg_data_start: int | None = None
    unsupported: str = ""
    rare_compression: str = ""  # one that OpenCV may be built without


def read_size(path: Path) -> tuple[int, int]:
    """Width and height as displayed, with no decoding."""
    try:
        with path.open("rb") as stream:
            return _read_header(stream, path).size
    except OSError as error:
        raise UnreadableImageError(f"{path}: {error.strerror}.") from None


def read_image(path: Path) -> np.ndarray:
    """Grey (H, W), BGR or BGRA pixels at the file's own bit depth."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UnreadableImageError(f"{path}: {error.strerror}.") from None
    header = _read_header(io.BytesIO(data), path)
    # Some builds of OpenCV fill the missing rows with grey. An end marker before the data is a thumbnail's.
    if header.jpeg_data_start is not None and data.rfind(_JPEG_END) < header.jpeg_data_start:
        raise UnreadableImageError(f"{path}: the JPEG is truncated.")
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        pixels = None
    if pixels is None and header.rare_compression:
        raise UserError(f"{path}: {header.rare_compression} compression is not supported. Save it with LZW or Deflate.")
    if pixels is None:
        raise UnreadableImageError(f"{path}: the image is truncated or damaged.")
    return _upright(pixels, header.orientation)


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation >= 5:
        pixels = cv2.transpose(pixels)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return pixels if flip is None else cv2.flip(pixels, flip)


def _read_header(stream: BinaryIO, path: Path) -> _Header:
    refuse_other_media(path)
    magic = stream.read(2)
    stream.seek(0)
    is_tiff = magic in (b"II", b"MM")
    if not is_tiff and magic not in _HEADER_READERS:
        cause = "not a JPEG, PNG, TIFF, BMP, WebP, PGM or PPM image" if magic else "the file is empty"
        raise UnreadableImageError(f"{path}: {cause}.")
    try:
        header = _tiff_header(stream) if is_tiff else _plain_header(_HEADER_READERS[magic](stream), stream)
    except _DAMAGE:
        raise UnreadableImageError(f"{path}: the image's header is truncated or damaged.") from None
    if header.unsupported:
        raise UserError(f"{path}: {header.unsupported}")
    width, height = header.size
    if width * height > MAX_PIXELS:
        raise UserError(f"{path}: {width}x{height} is past the limit of {MAX_PIXELS:,} pixels. Cut it into parts.")
    return header


def _plain_header(image: Image.Image, stream: BinaryIO) -> _Header:
    orientation = _exif_orientation(image.info.get("exif", b""))
    return _Header(
        size=(image.height, image.width) if orientation >= 5 else image.size,
        orientation=orientation,
        jpeg_data_start=stream.tell() if image.format == "JPEG" else None,
        unsupported="animations are not supported. Save each frame." if getattr(image, "n_frames", 1) > 1 else "",
    )


def _exif_orientation(data: bytes) -> int:
    if not data:
        return 1
    exif = Image.Exif()
    try:
        exif.load(data)
        orientation = exif.get(Tag.Orientation, 1)
    except _DAMAGE:
        return 1  # viewers show such a picture as it is stored
    return orientation if orientation in range(1, 9) else 1


def read_tiff_tags(stream: BinaryIO) -> ImageFileDirectory_v2:
    """Those of the first picture, read directly, since Pillow cannot open many-band files."""
    start = stream.read(16)
    is_big = start[2:4] in (b"+\0", b"\0+")
    # Pillow looks for BigTIFF's mark in the third byte, whatever the byte order.
    tags = ImageFileDirectory_v2(b"II+\0" + start[4:], start[:2]) if is_big else ImageFileDirectory_v2(start[:8])
    stream.seek(tags.next)
    tags.load(stream)
    return tags


def _tiff_header(stream: BinaryIO) -> _Header:
    tags = read_tiff_tags(stream)
    width, height = int(tags[Tag.ImageWidth]), int(tags[Tag.ImageLength])
    # OpenCV turns a TIFF upright whatever its flags say.
    size = (height, width) if tags.get(Tag.Orientation, 1) in (5, 6, 7, 8) else (width, height)

    bands = tags.get(Tag.SamplesPerPixel, 1)
    has_alpha = tags.get(Tag.ExtraSamples, (2,) if bands == 4 else ()) in ((1,), (2,))
    is_grey = tags.get(Tag.PhotometricInterpretation) in (0, 1)
    if bands - has_alpha not in ((1,) if is_grey else (1, 3)):
        return _Header(size, unsupported=f"{bands} bands are not supported. Save RGB and thermal as separate images.")
    bits = max(tags.get(Tag.BitsPerSample, (1,)))
    if bits < 32 and _TIFF_FLOAT in tags.get(Tag.SampleFormat, ()):
        return _Header(size, unsupported=f"{bits}-bit float TIFFs are not supported. Save it with 32 bits.")
    if bands == 2 and bits > 8:  # OpenCV keeps only the top 8 bits
        advice = "Save the first band alone, as `gdal_translate -b 1` does."
        return _Header(size, unsupported=f"16-bit and float grey TIFFs with an alpha band are not supported. {advice}")
    if bands > 1 and tags.get(Tag.PlanarConfiguration) == 2 and bits > 8:
        return _Header(size, unsupported="16-bit TIFFs stored band by band are not supported. Save it interleaved.")

    compression = _TIFF_RARE_COMPRESSIONS.get(tags.get(Tag.Compression, 1), "")
    for _ in range(_TIFF_MAX_DIRECTORIES):
        if not tags.next:
            break
        stream.seek(tags.next)
        tags.load(stream)
        if Tag.ImageWidth not in tags:
            break
        if not tags.get(Tag.NewSubfileType, 0) & _TIFF_OVERVIEW_OR_MASK:
            return _Header(size, unsupported="multi-page TIFFs are not supported. Save each page as its own image.")
    return _Header(size, rare_compression=compression)
