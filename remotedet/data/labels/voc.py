"""VOC-style XML with `polygon` (DroneVehicle), `robndbox` (roLabelImg) or `bndbox` objects."""

import math
from xml.etree.ElementTree import Element

from remotedet.data.labels.collector import BadObject, Collector, number, upright_corners
from remotedet.data.labels.xml_file import XmlFormat, is_difficult, numbers, rotated_box, rotated_corners

_POLYGON = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")


def _add_object(item: Element, collector: Collector) -> None:
    corners = _corners(item)
    if corners is None:
        collector.skipped["with no box" if item.find("point") is None else "marked by a point"] += 1
        return
    name = item.findtext("name", "").strip()
    if not name:
        raise BadObject("the object has no <name>.")
    difficult = is_difficult(item)
    collector.add(corners, collector.class_named(name), difficult)


def _corners(item: Element) -> list[float] | None:
    """The most exact of the object's shapes."""
    if (shape := item.find("polygon")) is not None:
        if shape.find("x5") is not None:
            raise BadObject("the <polygon> has more than four corners.")
        return numbers(shape, _POLYGON)
    if (shape := item.find("robndbox")) is not None:
        return rotated_box(shape, ("cx", "cy", "w", "h", "angle"))
    if (shape := item.find("bndbox")) is not None:
        left, top, right, bottom = numbers(shape, ("xmin", "ymin", "xmax", "ymax"))
        # CVAT exports a rotated box as an upright one with this attribute, in degrees.
        if degrees := number(item.findtext("attributes/attribute[name='rotation']/value") or "0"):
            centre = [(left + right) / 2, (top + bottom) / 2]
            return rotated_corners([*centre, right - left, bottom - top, math.radians(degrees)])
        return upright_corners(left, top, right, bottom)
    return None


read_voc = XmlFormat("VOC-style", "annotation", "object", ("size/width", "size/height"), _add_object).read
