"""The export verb: trace, check, and only then write beside the checkpoint."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from remotedet.data.frames import Frame
from remotedet.data.letterbox import round_up
from remotedet.data.spec import DataSpec
from remotedet.data.tiling import Tile
from remotedet.engine.checkpoint import Checkpoint
from remotedet.engine.inference import read_pair
from remotedet.engine.network_pass import prepare_frame, prepare_tile
from remotedet.engine.run_folder import replacing
from remotedet.engine.runtime import ModelCard
from remotedet.engine.trained_rig import with_settled_rig
from remotedet.engine.validator import LabelledSplit, load_labelled_split, match_classes, validate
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
    splits = spec and _int8_splits(with_settled_rig(spec, None, checkpoint.card), metadata.card)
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
    card = replace(checkpoint, rig=None).card  # an export knows nothing of the data that it was trained on
    card = replace(card, imgsz=options.imgsz or card.imgsz)
    if card.tiles.tile and (side := min(card.imgsz)) != card.tiles.tile:
        # Other tiles at the same zoom, so that objects keep the size that they had in training.
        card = replace(card, tiles=replace(card.tiles, tile=side, overlap=None))
    if options.dynamic:
        return Metadata(card, stride, None)
    # The scan is global, so by default frames get just the padding that they had in training.
    usual = card.imgsz if card.tiles.tile else checkpoint.canvas
    height, width = (round_up(side, stride) for side in options.imgsz or usual)
    return Metadata(
        replace(card, imgsz=(min(card.imgsz[0], height), min(card.imgsz[1], width))), stride, (height, width)
    )


def _int8_splits(spec: DataSpec, card: ModelCard) -> tuple[LabelledSplit, LabelledSplit]:
    """What to calibrate on, and what to score."""
    match_classes(card.names, spec)
    train = load_labelled_split(spec, "train", card.modalities, card.gt)
    return train, load_labelled_split(spec, "val", card.modalities, card.gt) if "val" in spec.splits else train


def _to_int8(model: Any, metadata: Metadata, train: LabelledSplit, scored: LabelledSplit) -> Any:
    def runtime_of(each: Any) -> ExportRuntime:
        threads = torch.get_num_threads()
        return ExportRuntime("OpenVINO", metadata, threads, openvino_model.compile_network(each, threads))

    exact = runtime_of(model)
    before = validate(exact, scored, ValOptions()).map50
    quantised = openvino_model.quantise(model, _calibration_inputs(train, exact))
    after = validate(runtime_of(quantised), scored, ValOptions()).map50
    change = f"{before:.4f} in fp32, {after:.4f} in INT8 ({after - before:+.4f})"
    LOGGER.info(f"mAP50 on {scored.name} (polygon IoU, area rule): {change}")
    return quantised


def _calibration_inputs(split: LabelledSplit, runtime: ExportRuntime) -> list[Inputs]:
    card, tiling, random, inputs = runtime.card, runtime.tiling(ValOptions()), np.random.default_rng(0), []
    samples = [split.samples[index] for index in random.permutation(len(split.samples))[:CALIBRATION_PAIRS]]
    bound = None if tiling else card.imgsz
    for sample in samples:
        frame = read_pair(runtime, split.spec.border, dict(sample.files), rig=split.spec.rig, imgsz=bound)
        if not isinstance(frame, Frame):
            LOGGER.warning(f"{frame} Calibration skips it.")
            continue
        if tiling:
            tiles, crop = tiling.tiles(frame.size), partial(Tile.crop, scene=frame.pixels)
            chosen = random.permutation(len(tiles))[: CALIBRATION_PAIRS // len(samples)]
            items = [prepare_tile(runtime, tiling, crop, tiles[index]) for index in chosen]
        else:
            items = [prepare_frame(runtime, card.imgsz, frame)]
        inputs += [named_inputs([item.pixels], card.modalities) for item in items]
    if not inputs:
        raise UserError("None of the training images can be read.")
    return inputs


def _write_openvino(model: Any, metadata: Metadata, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        openvino_model.save_openvino(model, metadata.as_text(), Path(scratch))
        target.mkdir(exist_ok=True)
        # The graph goes first and comes back last, so that a kill never leaves it on another export's weights.
        (target / openvino_model.MODEL_NAME).unlink(missing_ok=True)
        for file in sorted(Path(scratch).iterdir()):
            file.replace(target / file.name)
