"""What the XML label formats share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

import numpy as np

from remotedet.data.labels.collector import BadObject, Collector, Labels, number, refuse_large_file, refuse_many_boxes
from remotedet.errors import UserError
from remotedet.geometry import boxes_to_corners

_DIFFICULT = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "2": True, "true": True}


class XmlFormat(NamedTuple):
    name: str
    root_tag: str
    object_tag: str
    size_tags: tuple[str, str]
    add_object: Callable[[Element, Collector], None]

    def read(self, path: Path, size: tuple[int, int], collector: Collector) -> Labels:
        root = _parse(path)
        if root.tag != self.root_tag:
            raise UserError(f"{path}: {self.name} XML starts with <{self.root_tag}>, not <{root.tag}>.")
        items = list(root.iter(self.object_tag))
        refuse_many_boxes(path, len(items))
        lines: list[int] = []
        for index, item in enumerate(items):
            try:
                self.add_object(item, collector)
            except BadObject as cause:
                lines = lines or _lines_of(self.object_tag, path)
                collector.on_fault(f"{path}, line {lines[index]}: {cause}")
        texts = [root.findtext(tag, "").strip() for tag in self.size_tags]
        stated = tuple(int(text) if text.isdecimal() else 0 for text in texts)
        if all(stated) and all(size) and stated != size:
            collector.made_for_another_size.append(path)
        return collector.take()


def _parse(path: Path) -> Element:
    refuse_large_file(path)
    try:
        return ElementTree.fromstring(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    except ElementTree.ParseError as error:
        raise UserError(f"{path}, line {error.position[0]}: not valid XML: {expat.ErrorString(error.code)}.") from None
    except (ValueError, LookupError) as error:
        raise UserError(f"{path}, line 1: {error}. Save it as UTF-8.") from None


def _lines_of(wanted: str, path: Path) -> list[int]:
    """ElementTree keeps no line numbers, so a faulty file is parsed again."""
    lines: list[int] = []
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda tag, _: lines.append(parser.CurrentLineNumber) if tag == wanted else None
    parser.Parse(path.read_bytes(), True)
    return lines


def is_difficult(item: Element) -> bool:
    difficult = item.findtext("difficult", "").strip().lower()
    if difficult not in _DIFFICULT:
        raise BadObject(f"<difficult> must be 0, 1 or 2, not '{difficult}'.")
    return _DIFFICULT[difficult]


def numbers(shape: Element, tags: tuple[str, ...]) -> list[float]:
    texts = [shape.findtext(tag, "") for tag in tags]
    if "" in texts:
        raise BadObject(f"the <{shape.tag}> has no <{tags[texts.index('')]}>.")
    return [number(text) for text in texts]


def rotated_box(shape: Element, tags: tuple[str, ...]) -> list[float]:
    """The corners, from the tags of the centre, the sides and an angle in radians."""
    box = numbers(shape, tags)
    if abs(box[4]) > 2 * math.pi + 0.01:
        raise BadObject(f"the angle {box[4]:g} looks like degrees; <{shape.tag}> takes radians.")
    return rotated_corners(box)


def rotated_corners(box: list[float]) -> list[float]:
    if min(box[2:4]) < 0:
        raise BadObject("the width or the height is negative.")
    return boxes_to_corners(np.array([box])).ravel().tolist()
