"""Frames that two splits have in common."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from remotedet.data.check.copies import is_copy, look_alikes
from remotedet.data.check.findings import Finding
from remotedet.data.check.inspection import Inspection
from remotedet.data.spec import DataSpec
from remotedet.engine.check.reading_pool import ReadingPool

Matches = dict[Path, tuple[Path, Path]]  # by the first file of a frame: the file that is a copy, and its original


def shared_frames(spec: DataSpec, splits: Mapping[str, Sequence[Inspection]], pool: ReadingPool) -> Iterator[Finding]:
    readable = {name: [item for item in items if item.size] for name, items in splits.items()}
    names = sorted((name for name in splits if readable[name]), key=lambda name: name != "train")
    for first, second in combinations(names, 2):
        modalities = [modality for modality in spec.modalities(first) if modality in spec.modalities(second)]
        if not modalities:
            continue
        known, others = readable[first], readable[second]
        # A YAML that names the same files twice is a choice, as when a model is overfitted on purpose.
        if {item.files[modalities[0]] for item in others} == {item.files[modalities[0]] for item in known}:
            yield Finding("same_split", f"'{second}' has the same images as '{first}', so it is not held out.")
            continue
        identical = _identical(known, others, modalities)
        rest = [item for item in others if item.file not in identical]
        copies = _copies(spec, known, rest, modalities, pool, f"{second} against {first}")
        for matches, relation in ((identical, "is identical to"), (copies, "is a copy of")):
            for file, original in matches.values():
                message = f"{file} in '{second}' {relation} {original} in '{first}'."
                yield Finding("leak" if first == "train" else "shared", message)


def _identical(known: list[Inspection], others: list[Inspection], modalities: list[str]) -> Matches:
    """A flat frame, such as a stand-in for a lost one, gives nothing away."""
    by_bytes = {
        tuple(item.digests[modality] for modality in modalities): item
        for item in known
        if any(item.thumbnails[modality].any() for modality in modalities)
    }
    found = ((item, by_bytes.get(tuple(item.digests[modality] for modality in modalities))) for item in others)
    return {item.file: (item.files[modalities[0]], twin.files[modalities[0]]) for item, twin in found if twin}


def _copies(
    spec: DataSpec,
    known: list[Inspection],
    others: list[Inspection],
    modalities: list[str],
    pool: ReadingPool,
    description: str,
) -> Matches:
    """One modality is enough, since the other may be too dark to tell."""
    candidates: dict[int, set[int]] = defaultdict(set)
    for modality in modalities:
        thumbnails = (np.array([item.thumbnails[modality] for item in items]) for items in (known, others))
        for twin, index in look_alikes(*thumbnails):
            candidates[index].add(twin)

    def confirm(index: int) -> Matches:
        item = others[index]
        planes = item.planes(spec)
        for twin in (known[number] for number in sorted(candidates[index])):
            twin_planes = twin.planes(spec)
            for modality in modalities:
                if is_copy(planes[modality], twin_planes[modality]):
                    return {item.file: (item.files[modality], twin.files[modality])}
        return {}

    return {key: files for match in pool.map(confirm, sorted(candidates), description) for key, files in match.items()}
