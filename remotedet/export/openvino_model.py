"""Converts an ONNX model for OpenVINO, quantises it, and runs it."""

import io
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from remotedet.errors import UserError
from remotedet.export.exported import Inputs, Network
from remotedet.extras import require_extra

MODEL_NAME = "model.xml"
SECTION = "remotedet"  # of the model's runtime information


def require(package: str) -> Any:
    # OpenVINO and NNCF report their use unless this import fails; their own switch writes to the user's home.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return require_extra(package, "openvino")


def convert(onnx_content: bytes) -> Any:
    return require("openvino").Core().read_model(io.BytesIO(onnx_content))


def quantise(model: Any, samples: Sequence[Inputs]) -> Any:
    """Only convolutions go to INT8: the linear layers, the scan and the head need their precision."""
    nncf = require("nncf")
    nncf.set_log_level(logging.ERROR)
    return nncf.quantize(
        model,
        nncf.Dataset(samples),
        subset_size=len(samples),
        preset=nncf.QuantizationPreset.MIXED,
        ignored_scope=nncf.Scope(
            types=[
                "MatMul",
                "Multiply",
                "Add",
                "Subtract",
                "Sigmoid",
                "MVN",
                "ReduceSum",
                "Power",
                "Maximum",
                "Minimum",
                "Divide",
            ],
            validate=False,
        ),
    )


def save_openvino(model: Any, metadata: Mapping[str, str], folder: Path) -> None:
    for key, value in metadata.items():
        model.set_rt_info(value, [SECTION, key])
    require("openvino").save_model(model, folder / MODEL_NAME, compress_to_fp16=False)


def compile_network(model: Any, threads: int) -> Network:
    # Left to itself, OpenVINO would drop to bf16 or fp16 on some processors, the scan's state included.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = require("openvino").Core().compile_model(model, "CPU", settings)
    return lambda inputs: compiled(inputs)[0]


def open_openvino(path: Path) -> tuple[dict[str, str], Callable[[int], Network]]:
    """The model's metadata, and a function that readies it for a number of threads."""
    file = path / MODEL_NAME if path.is_dir() else path
    if not file.is_file():
        raise UserError(
            f"{path} is a folder with no {MODEL_NAME}. Give a checkpoint, an .onnx file or an OpenVINO export."
        )
    try:
        model = require("openvino").Core().read_model(file)
    except RuntimeError as error:
        raise UserError(f"{file} is not a model that OpenVINO can load: {error}") from error
    section = model.get_rt_info(SECTION).astype(dict) if model.has_rt_info(SECTION) else {}
    return {key: value.astype(str) for key, value in section.items()}, lambda threads: compile_network(model, threads)
