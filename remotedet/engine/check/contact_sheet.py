"""Some frames of a split as the model sees them, with their labels on every modality."""

from collections.abc import Sequence

import cv2
import numpy as np

from remotedet.data.check.inspection import Inspection
from remotedet.data.labels.collector import Labels
from remotedet.data.labels.fusion import fuse_labels
from remotedet.data.letterbox import fitted_size, resize
from remotedet.data.spec import DataSpec
from remotedet.engine.pictures import side_by_side
from remotedet.geometry import corners_to_boxes
from remotedet.modalities import channel_slices

FRAMES = 12
_PANEL_SIDE = 640
_PANELS_A_ROW = 4
_TITLE_HEIGHT, _GAP = 26, 8
_FAR = 10_000  # pixels; a mistyped corner would overflow when drawn


def draw_cell(spec: DataSpec, item: Inspection, gt: str | None) -> np.ndarray:
    frame = item.frame(spec)
    size = fitted_size(*frame.size, (_PANEL_SIDE, _PANEL_SIDE))
    pixels, panels = resize(frame.pixels, size)[0], []
    for modality, channels in channel_slices(list(item.files)).items():
        panel, boxes, classes = pixels[..., channels][..., ::-1], np.empty((0, 5)), np.empty(0, int)
        if labels := _labels_for(item, modality, gt):
            corners = (labels.corners - frame.origin) * np.divide(size, frame.size)
            boxes, classes = corners_to_boxes(corners.clip(-_FAR, _FAR)), labels.classes
        # One caption for each class explains its colour, and leaves a car park visible.
        captioned = set(np.unique(classes, return_index=True)[1].tolist())
        captions = [spec.names[number] if index in captioned else "" for index, number in enumerate(classes)]
        panels.append(side_by_side([panel], boxes, classes, captions))
    cell = cv2.copyMakeBorder(np.hstack(panels), _TITLE_HEIGHT, 0, 0, 0, cv2.BORDER_CONSTANT)
    title = item.file.name.encode(errors="replace").decode()
    cv2.putText(cell, title, (4, _TITLE_HEIGHT - 8), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1, cv2.LINE_AA)
    return cell


def _labels_for(item: Inspection, modality: str, gt: str | None) -> Labels | None:
    if len(item.labels) < 2:
        return next(iter(item.labels.values()), None)
    return fuse_labels(item.labels["rgb"], item.labels["tir"]) if gt == "fusion" else item.labels[modality]


def lay_out(cells: Sequence[np.ndarray], modalities: int) -> np.ndarray:
    columns = min(_PANELS_A_ROW // modalities, len(cells))
    height, width = np.max([cell.shape[:2] for cell in cells], 0) + _GAP
    sheet = np.zeros((-(-len(cells) // columns) * height, columns * width, 3), np.uint8)
    for index, cell in enumerate(cells):
        top, left = index // columns * height, index % columns * width
        sheet[top : top + cell.shape[0], left : left + cell.shape[1]] = cell
    return sheet
