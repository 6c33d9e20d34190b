"""A split of a data set as a list of samples, with no image decoded."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from remotedet.data.frames import require_registered
from remotedet.data.images import UnreadableImageError, read_size
from remotedet.data.labels.collector import Collector, Labels
from remotedet.data.labels.formats import FORMATS
from remotedet.data.labels.fusion import fuse_labels
from remotedet.data.listing import name_some
from remotedet.data.registration.common_view import CommonView
from remotedet.data.registration.homography import Size
from remotedet.data.registration.labels import is_drawn_on_thermal, labels_in_view
from remotedet.data.registration.rig import Rig
from remotedet.data.spec import SINGLE_LABEL_SET, DataSpec
from remotedet.data.split_files import Pair, find_labels, find_pairs, require_folders
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.modalities import MODALITIES

__all__ = ["Labels", "Sample", "label_set", "load_split", "load_unlabelled"]


@dataclass(frozen=True)
class Sample:
    name: str
    files: dict[str, Path]
    size: tuple[int, int]  # width and height as displayed; (0, 0) if no header can be read
    labels: Labels  # like `size`, those of the first file


def label_set(spec: DataSpec, split: str, gt: str) -> str:
    """The labels that `gt` selects: "rgb", "tir", "fusion", or "shared" where one set serves every modality."""
    if gt not in (*MODALITIES, "fusion"):
        raise UserError(f"gt must be tir, rgb or fusion, not '{gt}'.")
    layout = spec.split(split)
    if layout.ultralytics_layout:
        return SINGLE_LABEL_SET
    if not layout.labels:
        raise UserError(f"{spec.file}: the '{split}' split has no 'labels', so it can only be predicted on.")
    return gt if len(layout.labels) > 1 else next(iter(layout.labels))


def load_unlabelled(spec: DataSpec, split: str, modalities: Sequence[str]) -> dict[str, Pair]:
    """Each pair's files, by name."""
    modalities = _checked_modalities(spec, split, modalities)
    require_folders(spec, split, [path for modality in modalities for path in spec.split(split).images[modality]])
    return find_pairs(spec, split, modalities)


def _checked_modalities(spec: DataSpec, split: str, modalities: Sequence[str]) -> tuple[str, ...]:
    layout = spec.split(split)
    if not modalities or not set(modalities) <= set(layout.images):
        raise UserError(
            f"{spec.file}: the '{split}' split has {' and '.join(layout.images)} images only, "
            f"but the model takes {' and '.join(modalities)}."
        )
    return tuple(modality for modality in MODALITIES if modality in modalities)


def load_split(spec: DataSpec, split: str, modalities: Sequence[str], gt: str) -> list[Sample]:
    """With a rig, a sample also has the other camera's file if the labels may be drawn on it."""
    layout, modalities = spec.split(split), _checked_modalities(spec, split, modalities)
    used, rig = label_set(spec, split, gt), spec.rig
    sets = MODALITIES if used == "fusion" else (used,)
    if rig and modalities != sets:
        if absent := set(sets).intersection(MODALITIES).difference(layout.images):
            raise UserError(f"{spec.file}: with a rig, the {absent.pop()} labels of '{split}' need their own images.")
        modalities = spec.modalities(split)
    folders = [layout.images[modality] for modality in modalities] + [layout.labels.get(name, ()) for name in sets]
    require_folders(spec, split, [path for paths in folders for path in paths])

    pairs, rig = find_pairs(spec, split, modalities), rig if len(modalities) > 1 else None
    label_files = zip(*(find_labels(spec, split, name, list(pairs.values())) for name in sets), strict=True)
    collector, read = Collector(spec.names, spec.aliases, spec.ignore), FORMATS[spec.format].read
    samples = []
    for (name, pair), files in zip(pairs.items(), label_files, strict=True):
        sizes, labels = _pair_sizes(pair, rig), []
        size = next(iter(sizes.values()))
        view = CommonView(rig, sizes) if rig and size[0] else None
        for set_name, file in zip(sets, files, strict=True):
            on_thermal = bool(view and file and is_drawn_on_thermal(file, set_name, pair))
            found = read(file, sizes["tir"] if on_thermal else size, collector) if file else collector.take()
            labels.append(labels_in_view(found, view, on_thermal, collector) if view else found)
        samples.append(Sample(name, pair, size, fuse_labels(*labels) if used == "fusion" else labels[0]))

    if collector.made_for_another_size:
        LOGGER.warning(
            "These labels state another <size> than their image has, so their boxes may be misplaced: "
            f"{name_some(collector.made_for_another_size)}."
        )
    LOGGER.info(_summary(split, used, samples, collector))
    return samples


def _pair_sizes(pair: Pair, rig: Rig | None) -> dict[str, Size]:
    sizes = {}
    for modality, file in pair.items():
        # Whoever decodes the file names it; its labels must stay, to count as missed.
        with contextlib.suppress(UnreadableImageError):
            sizes[modality] = read_size(file)
    require_registered(pair, sizes, rig)
    if rig and rig.sizes:
        return dict(zip(MODALITIES, rig.sizes, strict=True))
    return dict.fromkeys(pair, next(iter(sizes.values()), (0, 0))) | sizes


def _summary(split: str, used: str, samples: list[Sample], collector: Collector) -> str:
    counts = np.bincount(np.concatenate([sample.labels.classes for sample in samples]), minlength=len(collector.names))
    per_class = ", ".join(f"{name} {count:,}" for name, count in zip(collector.names, counts, strict=True))
    unit = "pairs" if len(samples[0].files) > 1 else f"{next(iter(samples[0].files))} images"
    source = "" if used == SINGLE_LABEL_SET else f" from the {used} labels"
    parts = [f"{split}: {len(samples):,} {unit}, {counts.sum():,} boxes{source} ({per_class})"]
    if difficult := sum(np.count_nonzero(sample.labels.difficult) for sample in samples):
        parts.append(f"{difficult:,} difficult")
    if empty := sum(not len(sample.labels) for sample in samples):
        parts.append(f"{empty:,} {unit} with no box")
    if collector.ignored:
        parts.append("ignored " + ", ".join(f"'{name}' {count:,}" for name, count in sorted(collector.ignored.items())))
    if collector.skipped:
        parts.append("skipped " + ", ".join(f"{count:,} {why}" for why, count in sorted(collector.skipped.items())))
    return "; ".join(parts)
