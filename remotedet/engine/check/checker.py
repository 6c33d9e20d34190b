"""`remotedet check`: everything that would stop a run on a data set or spoil its scores, found in one pass."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from remotedet.data.check.findings import FAULTS, NOTES, Finding
from remotedet.data.check.inspection import Inspection, inspect_pair
from remotedet.data.spec import DataSpec, load_data_spec
from remotedet.engine.check import contact_sheet
from remotedet.engine.check.inventory import Inventory
from remotedet.engine.check.reading_pool import ReadingPool
from remotedet.engine.check.report import LabelCounts, Offset, Report, SplitSummary
from remotedet.engine.check.shared_frames import shared_frames
from remotedet.engine.pictures import save_picture
from remotedet.engine.run_folder import create_run_folder
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.options import CheckOptions, parse_options

OFFSET_PAIRS = 40  # of each split
NOTABLE_OFFSET = 0.005  # of the frame's long side
MIN_NOTABLE_OFFSET = 2.0  # pixels


def check_or_fail(**given: Any) -> None:
    report = check(**given)
    if not report.ok:
        raise UserError(f"The data has {report.verdict}. All are listed in {report.folder / 'report.txt'}.")


def check(**given: Any) -> Report:
    options = parse_options(CheckOptions, given)
    if not options.data:
        raise UserError("check needs data=, the data YAML.")
    spec = load_data_spec(options.data, options.path).with_align(options.align)
    spec = spec.with_align(spec.rig)  # read once, and a bad rig is not every pair's fault
    inventory = Inventory(spec, options.split, options.gt)
    pool = ReadingPool.create(options.threads, options.verbose).with_room_for(inventory.images())
    folder = create_run_folder("check", options)

    findings, inspections, summaries = list(inventory.findings), {}, {}
    for split, entries in inventory.splits.items():
        items = pool.map(lambda entry: inspect_pair(spec, *entry), entries, split)
        findings += [finding for item in items for finding in item.findings]
        inspections[split] = whole = [item for item in items if len(item.files) == len(spec.modalities(split))]
        counts = {label_set: _count_labels(spec, whole, label_set) for label_set in items[0].labels}
        readable = [item for item in whole if item.size]
        offset = _measure_offset(spec, readable, pool, split) if readable and len(readable[0].files) > 1 else None
        summaries[split] = SplitSummary(spec.modalities(split), len(whole), len(items) - len(whole), counts, offset)
        findings += _summary_notes(spec, split, summaries[split], readable)
        if options.plots and readable:
            _save_sheet(spec, readable, options.gt, pool, folder / (re.sub(r"[^\w.-]", "_", split) + ".jpg"))
    findings += shared_frames(spec, inspections, pool)

    findings = list(dict.fromkeys(findings))  # splits may have files in common
    faults, notes = ([finding for finding in findings if finding.kind in kinds] for kinds in (FAULTS, NOTES))
    report = Report(spec.root, folder, summaries, faults, notes)
    report.save()
    if options.verbose:
        LOGGER.info(f"{report.text(short=True)}\n{report.verdict}. Saved to {folder}")
    return report


def _count_labels(spec: DataSpec, items: Sequence[Inspection], label_set: str) -> LabelCounts:
    labels = [item.labels[label_set] for item in items]
    counts = np.bincount(np.concatenate([each.classes for each in labels]), minlength=len(spec.names))
    return LabelCounts(
        boxes=dict(zip(spec.names, counts.tolist(), strict=True)),
        backgrounds=sum(not len(each) for each in labels),
        difficult=sum(int(each.difficult.sum()) for each in labels),
        ignored=dict(sorted(sum((item.ignored[label_set] for item in items), Counter[str]()).items())),
    )


def _measure_offset(spec: DataSpec, items: Sequence[Inspection], pool: ReadingPool, split: str) -> Offset:
    tried = pool.map(lambda item: item.offset(spec), _spread(items, OFFSET_PAIRS), f"{split} offset")
    if not (offsets := [offset for offset in tried if offset]):
        return Offset(len(tried), 0)
    across, down = (np.median(offsets, 0).round(1) + 0).tolist()  # + 0 drops the sign of a zero
    return Offset(len(tried), len(offsets), (across, down), round(float(np.linalg.norm(offsets, axis=1).max()), 1))


def _summary_notes(spec: DataSpec, split: str, summary: SplitSummary, items: list[Inspection]) -> Iterator[Finding]:
    if summary.offset and summary.offset.median:
        distance = np.hypot(*summary.offset.median)
        if distance > max(NOTABLE_OFFSET * max(items[0].size or ()), MIN_NOTABLE_OFFSET):
            advice = "`remotedet align` measures the cameras, and align= applies the result."
            yield Finding("offset", f"In '{split}', by {distance:.1f} px. {advice}")
    if split == "train" and summary.labels:
        empty = [name for name in spec.names if not any(counts.boxes[name] for counts in summary.labels.values())]
        yield from (Finding("empty_class", name) for name in empty)


def _save_sheet(spec: DataSpec, items: list[Inspection], gt: str | None, pool: ReadingPool, path: Path) -> None:
    labelled = [item for item in items if any(item.labels.values())]
    shown = _spread(labelled or items, contact_sheet.FRAMES)
    cells = pool.map(lambda item: contact_sheet.draw_cell(spec, item, gt), shown, path.name)
    save_picture(path, contact_sheet.lay_out(cells, len(shown[0].files)))


def _spread(items: Sequence[Inspection], count: int) -> list[Inspection]:
    """Evenly over the split, whose neighbours often come from one flight."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]
