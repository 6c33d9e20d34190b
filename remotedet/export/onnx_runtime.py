"""Runs an ONNX model in ONNX Runtime."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import onnxruntime
import torch

from remotedet.errors import UserError
from remotedet.export.exported import Network


def open_onnx(content: bytes, path: Path) -> tuple[dict[str, str], Callable[[int], Network]]:
    """The model's metadata, and a function that readies it for a number of threads."""
    onnxruntime.disable_telemetry_events()  # in case it was imported before remotedet could set its variable

    @lru_cache(maxsize=1)
    def session(threads: int) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors come as exceptions
        options.add_session_config_entry("session.force_spinning_stop", "1")  # frees the cores between runs
        try:
            return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base
            raise UserError(f"{path} is not an ONNX model that ONNX Runtime can load: {error}") from error

    def load(threads: int) -> Network:
        ready = session(threads)
        return lambda inputs: ready.run(None, inputs)[0]

    return session(torch.get_num_threads()).get_modelmeta().custom_metadata_map, load
