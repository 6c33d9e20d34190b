"""Oriented boxes and quadrilaterals, as NumPy arrays.

A box is (cx, cy, w, h, angle) with w >= h. The angle is that of the long side, in radians in [-pi/2, pi/2),
clockwise from +x as seen in an image, where y points down. Corners are (N, 4, 2) and run clockwise.
Any real dtype goes in; float64 comes out.
"""

from remotedet.geometry.boxes import boxes_to_corners, canonical_boxes, corners_to_boxes
from remotedet.geometry.merge import merge_tiles
from remotedet.geometry.nms import polygon_nms
from remotedet.geometry.overlap import polygon_iou
from remotedet.geometry.quadrilaterals import order_corners

__all__ = [
    "boxes_to_corners",
    "canonical_boxes",
    "corners_to_boxes",
    "merge_tiles",
    "order_corners",
    "polygon_iou",
    "polygon_nms",
]
