"""The export verb: trace, check, and only then write beside the checkpoint."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from remotedet.data.frames import read_frame
from remotedet.data.images import UnreadableImageError
from remotedet.data.letterbox import fit, pad, round_up
from remotedet.data.spec import DataSpec
from remotedet.engine.checkpoint import Checkpoint
from remotedet.engine.run_folder import replacing
from remotedet.engine.validator import LabelledSplit, load_labelled_split, validate
from remotedet.errors import UserError
from remotedet.export import openvino_model
from remotedet.export.exported import ExportRuntime, Inputs, named_inputs
from remotedet.export.metadata import Metadata
from remotedet.export.onnx_graph import DecodedNetwork, trace_network
from remotedet.export.onnx_runtime import open_onnx
from remotedet.export.verify import check_inputs, verify
from remotedet.log import LOGGER
from remotedet.options import ExportOptions, ValOptions

CALIBRATION_PAIRS = 128


def export(checkpoint: Checkpoint, path: Path, options: ExportOptions, spec: DataSpec | None) -> Path:
    """`spec` is the data for INT8."""
    if options.format == "openvino":
        openvino_model.require("nncf" if options.int8 else "openvino")
    network, threads = DecodedNetwork(checkpoint.build()), torch.get_num_threads()
    metadata = _describe(checkpoint, network.detector.stride, options)
    card = metadata.card
    splits = spec and [load_labelled_split(spec, name, card.modalities, card.gt) for name in ("train", "val")]
    LOGGER.info(f"Exporting {path} ...")
    content = trace_network(network, metadata).SerializeToString()
    if options.format == "onnx":
        target = path.with_suffix(".onnx")
        exported = open_onnx(content, target)[1](threads)
    else:
        target = path.with_name(f"{path.stem}{'_int8' * options.int8}_openvino_model")
        model = openvino_model.convert(content)
        exported = openvino_model.compile_network(model, threads)
    for inputs in check_inputs(metadata):
        verify(exported, network, inputs)

    if options.format == "onnx":
        with replacing(target) as file:
            file.write(content)
    else:
        _write_openvino(_to_int8(model, metadata, *splits) if splits else model, metadata, target)
    size = "any size" if metadata.shape is None else "{}x{}".format(*metadata.shape[::-1])
    LOGGER.info(f"Wrote {target}, for inputs of {size}. In fp32 it matches PyTorch.")
    return target


def _describe(checkpoint: Checkpoint, stride: int, options: ExportOptions) -> Metadata:
    card = replace(checkpoint.card, imgsz=options.imgsz or checkpoint.card.imgsz)
    if options.dynamic:
        return Metadata(card, stride, None)
    # The scan is global, so by default frames get just the padding that they had in training.
    height, width = (round_up(side, stride) for side in options.imgsz or checkpoint.canvas)
    return Metadata(
        replace(card, imgsz=(min(card.imgsz[0], height), min(card.imgsz[1], width))), stride, (height, width)
    )


def _to_int8(model: Any, metadata: Metadata, train: LabelledSplit, val: LabelledSplit) -> Any:
    quantised, threads = openvino_model.quantise(model, _calibration_inputs(train, metadata)), torch.get_num_threads()
    before, after = (
        validate(
            ExportRuntime("OpenVINO", metadata, threads, openvino_model.compile_network(each, threads)),
            val,
            ValOptions(),
        ).map50
        for each in (model, quantised)
    )
    LOGGER.info(
        f"mAP50 on val (polygon IoU, area rule): {before:.4f} in fp32, {after:.4f} in INT8 ({after - before:+.4f})"
    )
    return quantised


def _calibration_inputs(split: LabelledSplit, metadata: Metadata) -> list[Inputs]:
    card, inputs = metadata.card, []
    for index in np.random.default_rng(0).permutation(len(split.samples))[:CALIBRATION_PAIRS]:
        try:
            pixels, _ = fit(read_frame(split.samples[index].files, split.spec.border or card.border).pixels, card.imgsz)
        except UnreadableImageError as error:
            LOGGER.warning(f"{error} Calibration skips it.")
        else:
            inputs.append(named_inputs([pad(pixels, metadata.stride, metadata.shape)], card.modalities))
    if not inputs:
        raise UserError("None of the training images can be read.")
    return inputs


def _write_openvino(model: Any, metadata: Metadata, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        openvino_model.save_openvino(model, metadata.as_text(), Path(scratch))
        target.mkdir(exist_ok=True)
        for file in sorted(Path(scratch).iterdir()):
            file.replace(target / file.name)
