"""VOC-style XML with `polygon` (DroneVehicle), `robndbox` (roLabelImg) or `bndbox` objects."""

import math
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

import numpy as np

from remotedet.data.labels.collector import BadObject, Collector, Labels, number, upright_corners
from remotedet.errors import UserError
from remotedet.geometry import boxes_to_corners

_POLYGON = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
_DIFFICULT = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "2": True, "true": True}


def read_voc(path: Path, size: tuple[int, int], collector: Collector) -> Labels:
    root = _parse(path)
    for index, item in enumerate(root.iter("object")):
        try:
            _add_object(item, collector)
        except BadObject as cause:
            raise UserError(f"{path}, line {_object_lines(path)[index]}: {cause}") from None
    stated = _stated_size(root)
    if all(stated) and all(size) and stated != size:
        collector.made_for_another_size.append(path)
    return collector.take()


def _parse(path: Path) -> Element:
    try:
        root = ElementTree.fromstring(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    except ElementTree.ParseError as error:
        raise UserError(f"{path}, line {error.position[0]}: not valid XML: {expat.ErrorString(error.code)}.") from None
    except (ValueError, LookupError) as error:
        raise UserError(f"{path}, line 1: {error}. Save it as UTF-8.") from None
    if root.tag != "annotation":
        raise UserError(f"{path}: VOC-style XML starts with <annotation>, not <{root.tag}>.")
    return root


def _object_lines(path: Path) -> list[int]:
    """ElementTree keeps no line numbers, so a faulty file is parsed again."""
    lines: list[int] = []
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda tag, _: lines.append(parser.CurrentLineNumber) if tag == "object" else None
    parser.Parse(path.read_bytes(), True)
    return lines


def _stated_size(root: Element) -> tuple[int, ...]:
    size = root.find("size")
    texts = ["" if size is None else size.findtext(side, "").strip() for side in ("width", "height")]
    return tuple(int(text) if text.isdecimal() else 0 for text in texts)


def _add_object(item: Element, collector: Collector) -> None:
    corners = _corners(item)
    if corners is None:
        collector.skipped["with no box" if item.find("point") is None else "marked by a point"] += 1
        return
    name = item.findtext("name", "").strip()
    if not name:
        raise BadObject("the object has no <name>.")
    difficult = item.findtext("difficult", "").strip().lower()
    if difficult not in _DIFFICULT:
        raise BadObject(f"<difficult> must be 0, 1 or 2, not '{difficult}'.")
    collector.add(corners, collector.class_named(name), _DIFFICULT[difficult])


def _corners(item: Element) -> list[float] | None:
    """The most exact of the object's shapes."""
    if (shape := item.find("polygon")) is not None:
        if shape.find("x5") is not None:
            raise BadObject("the <polygon> has more than four corners.")
        return _numbers(shape, _POLYGON)
    if (shape := item.find("robndbox")) is not None:
        box = _numbers(shape, ("cx", "cy", "w", "h", "angle"))
        if abs(box[4]) > 2 * math.pi + 0.01:
            raise BadObject(f"the angle {box[4]:g} looks like degrees; <robndbox> takes radians.")
        return _rotated_corners(box)
    if (shape := item.find("bndbox")) is not None:
        left, top, right, bottom = _numbers(shape, ("xmin", "ymin", "xmax", "ymax"))
        # CVAT exports a rotated box as an upright one with this attribute, in degrees.
        if degrees := number(item.findtext("attributes/attribute[name='rotation']/value") or "0"):
            centre = [(left + right) / 2, (top + bottom) / 2]
            return _rotated_corners([*centre, right - left, bottom - top, math.radians(degrees)])
        return upright_corners(left, top, right, bottom)
    return None


def _rotated_corners(box: list[float]) -> list[float]:
    if min(box[2:4]) < 0:
        raise BadObject("the width or the height is negative.")
    return boxes_to_corners(np.array([box])).ravel().tolist()


def _numbers(shape: Element, tags: tuple[str, ...]) -> list[float]:
    texts = [shape.findtext(tag, "") for tag in tags]
    if "" in texts:
        raise BadObject(f"the <{shape.tag}> has no <{tags[texts.index('')]}>.")
    return [number(text) for text in texts]
