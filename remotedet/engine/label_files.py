"""Detections as label files that can be corrected and trained on, with the data YAML that reads them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from remotedet.data.labels.collector import class_key
from remotedet.data.registration.rig import load_rig
from remotedet.engine.image_lists import ImageLists
from remotedet.engine.inference import Detections
from remotedet.geometry import boxes_to_corners
from remotedet.options import PredictOptions

_FOLDERS = {"yolo": "labels", "dota": "labelTxt"}
_YOLO_ROW = "%d" + " %.8f" * 8 + "\n"
_DOTA_ROW = "%.3f " * 8 + "%s 0\n"
_HEADING = """\
# Model-labelled: correct the files in {labels}/, then give this file to `remotedet train` as data=.
# To score the training, add a val split of other images.
"""


class LabelFiles:
    def __init__(
        self, folder: Path, names: Sequence[str], options: PredictOptions, images: ImageLists | None = None
    ) -> None:
        self.folder, self.names, self.options = folder, names, options
        self.formats = [name for name, asked in (("yolo", options.save_txt), ("dota", options.save_dota)) if asked]
        self.dota_names = _without_spaces(names)
        self.images = images
        self.border = -1  # the widest that was cropped so far
        for name in self.formats:
            (folder / _FOLDERS[name]).mkdir()

    def add(self, image: str, found: Detections, tile: int | None = None, listed: bool = True) -> str:
        """Returns the name that the image's labels have. `tile` takes the place of the option."""
        originals = found.frame.originals
        self.images = self.images or ImageLists(self.folder, {key: getattr(self.options, key) for key in originals})
        name = self.images.name(image)
        size = next(iter(originals.values())).shape[1::-1]
        corners = pull_inside(boxes_to_corners(found.boxes), size)
        seen = np.ptp(corners, axis=1).min(1) > 0
        for label_format in self.formats:
            text = self._text(label_format, corners[seen], found.classes[seen], size)
            (self.folder / _FOLDERS[label_format] / f"{name}.txt").write_text(text, encoding="utf-8")
        # Listed last, so that an interrupted run leaves no image that would be taken for background.
        if listed and self.images.add(image) and found.frame.offset > self.border:
            self.border = found.frame.offset
            self._write_data_yaml(self.images.files, tile or self.options.tile)
        return name

    def _text(self, label_format: str, corners: np.ndarray, classes: np.ndarray, size: tuple[int, ...]) -> str:
        if label_format == "yolo":
            rows = zip(classes, (corners / size).reshape(-1, 8).tolist(), strict=True)
            return "".join(_YOLO_ROW % (index, *row) for index, row in rows)
        rows = zip(classes, corners.reshape(-1, 8).tolist(), strict=True)
        return "".join(_DOTA_ROW % (*row, self.dota_names[index]) for index, row in rows)

    def _write_data_yaml(self, lists: dict[str, Path], tile: int | None) -> None:
        settings: dict[str, Any] = {"border": self.border}
        if rig := load_rig(self.options.align):
            rig.save(self.folder / "rig.yaml")
            settings["align"] = "rig.yaml"
        if tile:
            settings["recipe"] = {"tile": tile}
        aliases = {word: name for word, name in zip(self.dota_names, self.names, strict=True) if word != name}
        for label_format, file in zip(self.formats, ("data.yaml", "data-dota.yaml"), strict=False):
            labels = _FOLDERS[label_format]
            content = {"format": label_format, "names": list(self.names), "aliases": label_format == "dota" and aliases}
            content |= settings | {"train": {key: path.name for key, path in lists.items()} | {"labels": labels}}
            given = {key: value for key, value in content.items() if value}
            text = yaml.safe_dump(given, sort_keys=False, allow_unicode=True, default_flow_style=None)
            (self.folder / file).write_text(_HEADING.format(labels=labels) + text, encoding="utf-8")


def _without_spaces(names: Sequence[str]) -> list[str]:
    """Other DOTA readers split a row at white space. DOTA's own names have hyphens."""
    taken, words = {class_key(name) for name in names}, []
    for name in names:
        word = re.sub(r"\s+", "-", name)
        while word != name and class_key(word) in taken:
            word += "-"
        taken.add(class_key(word))
        words.append(word)
    return words


def pull_inside(corners: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Slides each corner that is outside the frame along a side of its box. Plain clipping would turn the box."""
    pulled = corners.clip(0, size)
    overshoot, shortest = pulled - corners, np.ones(corners.shape[:2])
    for step in (1, -1):
        side = np.roll(corners, step, axis=1) - corners
        share = np.divide(overshoot, side, out=np.zeros_like(pulled), where=side != 0).max(2)
        slid = corners + share[..., None] * side
        better = (share < shortest) & (np.abs(slid.clip(0, size) - slid).max(2) < 1e-3)
        pulled[better], shortest[better] = slid[better], share[better]
    return pulled.clip(0, size) + 0.0  # no negative zero
