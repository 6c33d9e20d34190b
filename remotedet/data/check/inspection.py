"""Reads one pair and its labels as training would, and records what is wrong instead of stopping."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from remotedet.data.check.copies import grey_planes, thumbnail
from remotedet.data.check.findings import Finding
from remotedet.data.frames import Frame, read_frame, read_pictures, require_registered
from remotedet.data.images import UnreadableImageError, read_size
from remotedet.data.labels.collector import Collector, Labels
from remotedet.data.labels.formats import FORMATS
from remotedet.data.registration.homography import Size, outline, size_of
from remotedet.data.registration.labels import is_drawn_on_thermal, labels_in_view
from remotedet.data.registration.offset import measure_offset
from remotedet.data.spec import DataSpec
from remotedet.data.split_files import Pair
from remotedet.errors import UserError


@dataclass
class Inspection:
    files: Pair
    findings: list[Finding] = field(default_factory=list)
    labels: dict[str, Labels] = field(default_factory=dict)  # by label set, less the faulty rows
    ignored: dict[str, Counter[str]] = field(default_factory=dict)
    size: Size | None = None  # of the frame. If it cannot be read, this and the rest stay empty
    thumbnails: dict[str, np.ndarray] = field(default_factory=dict)  # by modality
    digests: dict[str, bytes] = field(default_factory=dict)

    @property
    def file(self) -> Path:
        return next(iter(self.files.values()))

    def add(self, kind: str, message: str) -> None:
        self.findings.append(Finding(kind, message))

    def frame(self, spec: DataSpec) -> Frame:
        """Decoded anew, since a data set does not fit in memory."""
        return read_frame(self.files, spec.border, spec.rig)

    def planes(self, spec: DataSpec) -> dict[str, np.ndarray]:
        return _seen_planes(self.frame(spec), self.files)

    def offset(self, spec: DataSpec) -> tuple[float, float] | None:
        planes = self.planes(spec)
        return measure_offset(planes["rgb"], planes["tir"])


def inspect_pair(spec: DataSpec, files: Pair, label_files: Mapping[str, Path | None]) -> Inspection:
    result, frame = Inspection(files), None
    try:
        frame = result.frame(spec)
    except UserError as error:
        result.findings += _image_faults(spec, files) or [Finding("refused", str(error))]
    else:
        result.size = frame.size
        result.thumbnails = {modality: thumbnail(grey) for modality, grey in _seen_planes(frame, files).items()}
        result.digests = {modality: hashlib.sha256(file.read_bytes()).digest() for modality, file in files.items()}
    sizes = {}
    for modality, file in files.items():
        with contextlib.suppress(UserError):  # already a finding
            sizes[modality] = read_size(file)
    for label_set, label_file in label_files.items():
        _read_labels(spec, label_set, label_file, sizes, frame, result)
    return result


def _image_faults(spec: DataSpec, files: Pair) -> list[Finding]:
    """Reading a pair stops at its first fault, so each file is tried alone."""
    faults, sizes = [], {}
    for modality, file in files.items():
        try:
            sizes[modality] = size_of(read_pictures({modality: file})[modality])
        except UserError as error:
            faults.append(Finding("unreadable" if isinstance(error, UnreadableImageError) else "refused", str(error)))
    try:
        require_registered(files, sizes, spec.rig)
    except UserError as error:
        faults.append(Finding("sizes", str(error)))
    return faults


def _seen_planes(frame: Frame, files: Pair) -> dict[str, np.ndarray]:
    """Leaves out a rig's padding, whose edge every frame and both modalities would have in common."""
    pixels = frame.pixels
    if frame.view:
        insets = range(0, min(frame.size) // 3, min(frame.size) // 50 + 1)
        inset = next(
            (inset for inset in insets if frame.view.holds(outline(frame.size, inset) + frame.origin).all()), 0
        )
        pixels = pixels[inset : pixels.shape[0] - inset, inset : pixels.shape[1] - inset]
    return grey_planes(pixels, list(files))


def _read_labels(
    spec: DataSpec, label_set: str, file: Path | None, sizes: dict[str, Size], frame: Frame | None, result: Inspection
) -> None:
    collector = Collector(spec.names, spec.aliases, spec.ignore, lambda message: result.add("label", message))
    result.labels[label_set], result.ignored[label_set] = collector.take(), collector.ignored
    if file is None:
        return
    on_thermal = len(result.files) > 1 and is_drawn_on_thermal(file, label_set, result.files)
    size = sizes.get("tir" if on_thermal else next(iter(result.files)), (0, 0))
    try:
        labels = FORMATS[spec.format].read(file, size, collector)
    except UserError as error:
        result.add("label", str(error))
        return
    if all(size):
        if outside := np.count_nonzero(((labels.corners.max(1) <= 0) | (labels.corners.min(1) >= size)).any(1)):
            result.add("outside", f"{file}: {outside:,} of {len(labels):,}, in an image of {size[0]}x{size[1]}")
        distinct = set(zip(labels.classes.tolist(), map(bytes, labels.corners), strict=True))
        if repeated := len(labels) - len(distinct):
            result.add("repeated", f"{file}: {repeated:,} of {len(labels):,}")
    if frame and frame.view:
        labels = labels_in_view(labels, frame.view, on_thermal, collector)
    result.labels[label_set] = labels
    if collector.made_for_another_size:
        result.add("label_size", f"{file}: the image is {size[0]}x{size[1]}")
    if collector.skipped:
        result.add("skipped", f"{file}: " + ", ".join(f"{count:,} {why}" for why, count in collector.skipped.items()))
