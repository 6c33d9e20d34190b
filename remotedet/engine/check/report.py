"""The result of `check`, as data and as text."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from remotedet.data.check.findings import FAULTS, NOTES, Finding
from remotedet.data.spec import SINGLE_LABEL_SET

SHOWN_FAULTS, SHOWN_NOTES = 5, 2  # of each kind, on the console


@dataclass(frozen=True)
class Offset:
    """How far right and down things lie in the thermal image, in pixels of the frame that the model sees."""

    tried: int  # pairs
    measured: int
    median: tuple[float, float] | None = None
    largest: float | None = None  # distance

    def __str__(self) -> str:
        if self.median is None:
            return f"not measurable in the {_count(self.tried, 'pair')} tried"
        return (
            f"median dx {self.median[0]:+.1f}, dy {self.median[1]:+.1f} px; largest {self.largest:.1f} px "
            f"(measurable in {self.measured} of {_count(self.tried, 'pair')} tried)"
        )


@dataclass(frozen=True)
class LabelCounts:
    boxes: dict[str, int]  # by class
    backgrounds: int  # frames with no box
    difficult: int
    ignored: dict[str, int]

    def __str__(self) -> str:
        parts = [f"{_count(sum(self.boxes.values()), 'box')} ({_tally(self.boxes)})"]
        parts += [f"{self.difficult:,} difficult"] * bool(self.difficult)
        parts += [f"{_count(self.backgrounds, 'frame')} with no box"] * bool(self.backgrounds)
        parts += [f"ignored {_tally(self.ignored)}"] * bool(self.ignored)
        return "; ".join(parts)


@dataclass(frozen=True)
class SplitSummary:
    modalities: tuple[str, ...]
    frames: int  # pairs, or images if there is one modality
    orphans: int
    labels: dict[str, LabelCounts]  # by label set
    offset: Offset | None


@dataclass(frozen=True)
class Report:
    root: Path  # of the data
    folder: Path  # of the run
    splits: dict[str, SplitSummary]
    faults: list[Finding] = field(repr=False)
    notes: list[Finding] = field(repr=False)

    @property
    def ok(self) -> bool:
        return not self.faults

    @property
    def verdict(self) -> str:
        return f"{_count(len(self.faults), 'fault')} and {_count(len(self.notes), 'note')}"

    def text(self, short: bool = False) -> str:
        """The short form has a few findings of each kind, with paths from the data's root."""
        lines = [f"Data in {self.root}"]
        for name, split in self.splits.items():
            unit = "pair" if len(split.modalities) > 1 else f"{split.modalities[0]} image"
            orphans = f", {_count(split.orphans, 'orphan')}" if split.orphans else ""
            lines.append(f"{name}: {_count(split.frames, unit)}{orphans}{'' if split.labels else ', no labels'}")
            for label_set, counts in split.labels.items():
                lines.append(f"  {'' if label_set == SINGLE_LABEL_SET else label_set + ' '}labels: {counts}")
            if split.offset:
                lines.append(f"  thermal offset: {split.offset}")
        findings = [
            *_by_kind("FAULT", FAULTS, self.faults, SHOWN_FAULTS if short else None),
            *_by_kind("note", NOTES, self.notes, SHOWN_NOTES if short else None),
        ]
        if short and self.root.name:
            findings = [line.replace(f"{self.root}{os.sep}", "") for line in findings]
        return "\n".join(lines + findings)

    def save(self) -> None:
        text = f"{self.text()}\n{self.verdict}\n"
        (self.folder / "report.txt").write_text(text, encoding="utf-8", errors="backslashreplace")
        (self.folder / "report.json").write_text(json.dumps(asdict(self), indent=1, default=str), encoding="utf-8")


def _by_kind(level: str, headings: dict[str, str], findings: list[Finding], shown: int | None) -> Iterator[str]:
    for kind, heading in headings.items():
        if messages := [finding.message for finding in findings if finding.kind == kind]:
            yield f"{level}: {heading}: {len(messages):,}"
            yield from ("  " + message.replace("\n", "\n    ") for message in messages[:shown])
            if shown and len(messages) > shown:
                yield f"  and {len(messages) - shown:,} more"


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _count(number: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("x") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"
