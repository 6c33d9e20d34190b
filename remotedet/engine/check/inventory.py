"""The files of a data set by their names alone, and what is missing or left over."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from remotedet.data.check.findings import Finding
from remotedet.data.spec import SINGLE_LABEL_SET, DataSpec
from remotedet.data.split_files import Pair, has_labels, is_there, match_images, match_labels, require_folders
from remotedet.errors import UserError

Entry = tuple[Pair, dict[str, Path | None]]  # a pair or an orphan, and its file in each label set

_NEEDED_TO_TRAIN = ("train", "val")


class Inventory:
    def __init__(self, spec: DataSpec, chosen: Sequence[str], gt: str | None) -> None:
        """With no splits `chosen`, those that training does not need may be absent."""
        self.splits: dict[str, list[Entry]] = {}
        self.findings: list[Finding] = []
        self._spec, self._gt = spec, gt
        self._unused: list[Path] = []
        is_trainable = not spec.splits.keys().isdisjoint(_NEEDED_TO_TRAIN)
        for split in chosen or spec.splits:
            sources = [path for paths in spec.split(split).images.values() for path in paths]
            if is_trainable and not chosen and split not in _NEEDED_TO_TRAIN and not any(map(is_there, sources)):
                self.findings.append(Finding("absent", f"{split}: {sources[0]} does not exist."))
                continue
            try:
                require_folders(spec, split, sources)
                self.splits[split] = self._entries(split)
            except UserError as error:
                self._fault(str(error))
        # Splits may share a label folder.
        used = {file for entries in self.splits.values() for _, labels in entries for file in labels.values()}
        self.findings += [Finding("stray_label", str(file)) for file in self._unused if file not in used]

    def images(self) -> Iterator[Path]:
        return (file for entries in self.splits.values() for pair, _ in entries for file in pair.values())

    def _fault(self, message: str) -> None:
        self.findings.append(Finding("files", message))

    def _entries(self, split: str) -> list[Entry]:
        pairs, orphans = match_images(self._spec, split, self._spec.modalities(split), self._fault)
        self.findings += [Finding("orphan", str(file)) for orphan in orphans for file in orphan.values()]
        # An orphan's labels are read too, so that mending one fault does not bring up another.
        frames = [*pairs.values(), *orphans]
        entries: list[Entry] = [(frame, {}) for frame in frames]
        for label_set in self._label_sets(split):
            try:
                require_folders(self._spec, split, self._spec.split(split).labels.get(label_set, ()))
                found, unused, folders = match_labels(self._spec, split, label_set, frames, self._fault)
            except UserError as error:
                self._fault(str(error))
                continue
            self._unused += unused
            where = f" (none in {folders[0]})" if label_set != SINGLE_LABEL_SET else ""
            for index, ((frame, labels), file) in enumerate(zip(entries, found, strict=True)):
                labels[label_set] = file
                if file is None and index < len(pairs):
                    self.findings.append(Finding("unlabelled", f"{next(iter(frame.values()))}{where}"))
        return entries

    def _label_sets(self, split: str) -> list[str]:
        if not has_labels(self._spec, split):
            if split == "train":
                self._fault(f"{self._spec.file}: the 'train' split has no 'labels'.")
            return []
        sets = list(self._spec.split(split).labels) or [SINGLE_LABEL_SET]
        return [self._gt] if self._gt in sets else sets
