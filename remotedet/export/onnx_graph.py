"""Traces a network into an ONNX model of standard operators."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import onnx.inliner
import onnx.parser
import onnxscript.optimizer
import torch
from torch import Tensor, nn
from torch.export import Dim

from remotedet.export.metadata import Metadata
from remotedet.modalities import CHANNELS
from remotedet.nn.detector import Detector
from remotedet.nn.folding import fold_for_inference
from remotedet.ops import scan_onnx
from remotedet.ops.onnx_domain import DOMAIN, OPSET
from remotedet.ops.selection import SURVIVORS_FUNCTION

FUNCTIONS = *scan_onnx.FUNCTIONS, SURVIVORS_FUNCTION
MAX_FOLDED = 1 << 24  # elements of a constant


class DecodedNetwork(nn.Module):
    """What an export computes: one tensor a modality in, every slot's box and scores out."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        folded = fold_for_inference(detector, torch.device("cpu"), bf16=False)
        self.detector = folded.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.eval()

    def forward(self, *streams: Tensor) -> Tensor:
        return self.detector.head.decode_all(self.detector.forward_streams(list(streams)))


def trace_network(network: DecodedNetwork, metadata: Metadata) -> onnx.ModelProto:
    modalities, stride, free = metadata.card.modalities, metadata.stride, None
    batch, (height, width) = 1, metadata.shape or (0, 0)
    if metadata.shape is None:
        batch, height, width = 2, 7 * stride, 9 * stride  # a traced size of 1 would be taken for a constant
        axes = {0: Dim.DYNAMIC, 2: stride * Dim("rows", min=2), 3: stride * Dim("columns", min=2)}
        free = (tuple(axes for _ in modalities),)
    examples = tuple(torch.zeros(batch, CHANNELS[modality], height, width) for modality in modalities)
    model = trace(network, examples, modalities, free)
    if metadata.shape is None:
        for value in model.graph.input:
            for axis, name in ((0, "batch"), (2, "height"), (3, "width")):
                value.type.tensor_type.shape.dim[axis].dim_param = name
        for axis, name in enumerate(("batch", "boxes")):
            model.graph.output[0].type.tensor_type.shape.dim[axis].dim_param = name
    onnx.helper.set_model_props(model, metadata.as_text())
    return model


def trace(module: nn.Module, examples: tuple[Tensor, ...], names: Sequence[str], free: Any = None) -> onnx.ModelProto:
    with _quiet():
        program = torch.onnx.export(
            module,
            examples,
            input_names=names,
            output_names=["output"],
            opset_version=OPSET,
            dynamic_shapes=free,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # With the default limits, the routes and grids of a large image would stay as nodes.
    onnxscript.optimizer.optimize(program.model, input_size_limit=MAX_FOLDED, output_size_limit=MAX_FOLDED)
    model = program.model_proto
    # The tracer's notes hold stack traces, and with them the user's paths.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    model.functions.extend(map(onnx.parser.parse_function, FUNCTIONS))
    model = onnx.inliner.inline_local_functions(model)
    for entry in [entry for entry in model.opset_import if entry.domain == DOMAIN]:
        model.opset_import.remove(entry)
    # OpenVINO cannot compile a Scan whose body has no types.
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


@contextmanager
def _quiet() -> Iterator[None]:
    """The tracer warns about its own internals, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
