"""Run an export with only onnxruntime, numpy and OpenCV: `python onnx_predict.py best.onnx rgb=a.jpg tir=a_ir.png`.

Give it registered frames with no drift and no black or white fill, and thermal that is not in false colour.
A model that was trained with modality_dropout also takes one of the two alone.
It prints class, confidence, cx, cy, w, h, degrees.
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as onnxruntime is imported

import cv2
import numpy as np
import onnxruntime

CONFIDENCE, IOU = 0.25, 0.4


def has_white_band(image, border):
    return (
        min(image.shape[:2]) > 2 * border > 0
        and np.median([image[: border // 2 + 1], image[-(border // 2) - 1 :]]) > 240
    )


def read_thermal(path):
    image = cv2.imread(path, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if image.ndim == 3 and np.mean(np.ptp(image, axis=2) > 0.06 * np.nanmax(image)) > 0.05:
        sys.exit(f"{path} is in colour. `remotedet predict` reads false-colour palettes; this example does not.")
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image


def stretch_thermal(levels, about):
    window, readings = about["thermal_window"], levels.ravel()
    floors, lowest, highest = [], -np.inf, np.inf
    if levels.dtype in (np.uint8, np.uint16):
        lowest, highest = 0, np.iinfo(levels.dtype).max
    else:
        rules, levels = about["float_window"], levels.astype(float)
        levels[~(np.abs(levels) < rules["no_data_from"])] = -np.inf
        readings = levels[np.isfinite(levels) & (levels != 0) & ~np.isin(np.trunc(levels), rules["no_data_marks"])]
        floors = rules["min_spans"]
    ordered, tail = np.sort(readings) if readings.size else [0], int(window["tail"] * readings.size)
    low, high = float(ordered[tail]), float(ordered[-1 - tail])
    span = max(high - low, next((floor for limit, floor in floors if max(-low, high) <= limit), window["min_span"]))
    start = np.clip((low + high - span) / 2, lowest, highest - span)
    return ((levels - start) * (255 / span)).clip(0, 255).round().astype(np.uint8)


def prepare(image, about):
    """The network's input, and the gain that was applied."""
    gain = min(np.divide(about["imgsz"], image.shape[:2]))
    height, width = (round(side * gain) for side in image.shape[:2])
    image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if gain < 0.5 else cv2.INTER_LINEAR)
    full = about["shape"] or [side + -side % about["stride"] for side in (height, width)]
    padding = (0, full[0] - height), (0, full[1] - width), (0, 0)
    padded = np.pad(np.atleast_3d(image), padding, constant_values=about["pad_value"])
    return padded.transpose(2, 0, 1)[None].astype(np.float32) / 255, gain


def main(model, *sources):
    session = onnxruntime.InferenceSession(model)
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    paths = dict(source.split("=", 1) for source in sources)
    readers = {"rgb": lambda path: cv2.imread(path, cv2.IMREAD_COLOR_RGB), "tir": read_thermal}
    images = {modality: readers[modality](paths[modality]) for modality in about["modalities"] if modality in paths}
    if len(images) < (1 if about.get("modality_dropout") else len(about["modalities"])):
        sys.exit(f"This model needs {' and '.join(about['modalities'])}.")
    if len({image.shape[:2] for image in images.values()}) > 1:
        sys.exit("The two images must be of one size.")
    border = about["border"] * all(has_white_band(image, about["border"]) for image in images.values())
    inputs = {}
    for modality, image in images.items():
        image = image[border : image.shape[0] - border, border : image.shape[1] - border]
        image = stretch_thermal(image, about) if modality == "tir" else image
        inputs[modality], gain = prepare(image, about)
    batch, _, height, width = inputs[modality].shape
    for lost in set(about["modalities"]) - set(inputs):
        inputs[lost] = np.full((batch, 3 if lost == "rgb" else 1, height, width), about["pad_value"] / 255, np.float32)
    rows = session.run(None, inputs)[0][0]  # cx, cy, w, h, radians, then a score for each class
    for number, name in enumerate(about["names"]):
        found = rows[(rows[:, 5:].argmax(1) == number) & (rows[:, 5 + number] > CONFIDENCE)].astype(float)
        boxes = [((x, y), (w, h), np.degrees(angle)) for x, y, w, h, angle in found[:, :5].tolist()]
        for index in cv2.dnn.NMSBoxesRotated(boxes, found[:, 5 + number].tolist(), CONFIDENCE, IOU):
            print(
                name,
                *np.round(
                    [
                        found[index, 5 + number],
                        *found[index, :2] / gain + border,
                        *found[index, 2:4] / gain,
                        boxes[index][2],
                    ],
                    3,
                ),
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
