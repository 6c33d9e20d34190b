"""Run an export with only onnxruntime, numpy and OpenCV: `python onnx_predict.py best.onnx rgb=a.jpg tir=a_ir.png`.

Give it registered frames with no white border and no no-data fill. It prints class, confidence, cx, cy, w, h, degrees.
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as onnxruntime is imported

import cv2
import numpy as np
import onnxruntime

CONFIDENCE, IOU = 0.25, 0.4


def read_thermal(path, window):
    levels = cv2.imread(path, cv2.IMREAD_ANYDEPTH)
    ordered, tail = np.sort(levels, None), int(window["tail"] * levels.size)
    low, high = float(ordered[tail]), float(ordered[-1 - tail])
    span = max(high - low, window["min_span"])
    start = np.clip((low + high - span) / 2, 0, np.iinfo(levels.dtype).max - span)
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
    inputs = {}
    for modality, path in (source.split("=", 1) for source in sources):
        image = read_thermal(path, about["thermal_window"]) if modality == "tir" else cv2.imread(path)[..., ::-1]
        inputs[modality], gain = prepare(image, about)
    rows = session.run(None, inputs)[0][0]  # cx, cy, w, h, radians, then a score for each class
    for number, name in enumerate(about["names"]):
        found = rows[(rows[:, 5:].argmax(1) == number) & (rows[:, 5 + number] > CONFIDENCE)].astype(float)
        boxes = [((x, y), (w, h), np.degrees(angle)) for x, y, w, h, angle in found[:, :5].tolist()]
        for index in cv2.dnn.NMSBoxesRotated(boxes, found[:, 5 + number].tolist(), CONFIDENCE, IOU):
            print(name, *np.round([found[index, 5 + number], *found[index, :4] / gain, boxes[index][2]], 3))


if __name__ == "__main__":
    main(*sys.argv[1:])
