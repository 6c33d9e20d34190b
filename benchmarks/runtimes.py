"""Time one 640x512 pair in each runtime, and the forms of the ONNX scan: `python benchmarks/runtimes.py RGB TIR`."""

import argparse
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from predict import untrained_checkpoint
from scan import CFM_SHAPES, make_inputs
from timing import best_times, describe_hardware

from remotedet import RemoteDet
from remotedet.export import onnx_graph
from remotedet.export.onnx_runtime import open_onnx
from remotedet.ops import scan_onnx, selective_scan

NAMES = ["u", "delta", "A", "B", "C", "routes"]


class Scan(torch.nn.Module):
    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return selective_scan(*inputs, softplus=True, merge=True)


def one_step_a_pixel() -> list[str]:
    """The same function with a single chunk, which needs neither the carry nor the second sweep."""
    text = scan_onnx.SCAN_FUNCTION.replace(f"value_int = {scan_onnx.CHUNKS}", "value_int = 1")
    start, end = text.index("    zero = Gather"), text.index("    # Where each visit")
    return [f"{text[:start]}    y = Identity(own_y)\n{text[end:]}", scan_onnx.TAKE_FUNCTION]


def time_scans(repeats: int) -> None:
    totals = dict.fromkeys(["chunks", "one step a pixel"], 0.0)
    for shape in CFM_SHAPES:
        inputs, runs = tuple(tensor.detach() for tensor in make_inputs(shape)), {}
        for form, functions in zip(totals, (scan_onnx.FUNCTIONS, one_step_a_pixel()), strict=True):
            with patch.object(onnx_graph, "FUNCTIONS", functions):
                content = onnx_graph.trace(Scan(), inputs, NAMES).SerializeToString()
            network = open_onnx(content, Path(form))[1](torch.get_num_threads())
            runs[form] = partial(network, {name: value.numpy() for name, value in zip(NAMES, inputs, strict=True)})
            torch.testing.assert_close(torch.from_numpy(runs[form]()), Scan()(*inputs), rtol=1e-3, atol=1e-3)
        for form, seconds in best_times(runs, repeats).items():
            totals[form] += seconds
    print(
        "The three scans in ONNX Runtime:", ", ".join(f"{form} {total * 1e3:.0f} ms" for form, total in totals.items())
    )


def time_runtimes(weights: Path, options: argparse.Namespace) -> None:
    exports = {"ONNX Runtime": {}, "OpenVINO": {"format": "openvino"}}
    if options.weights:
        exports["OpenVINO, INT8"] = {"format": "openvino", "int8": True}
    rows, runs = {}, {}
    for label, settings in {"PyTorch, fp32": None, **exports}.items():
        started = time.perf_counter()
        path = weights if settings is None else RemoteDet(weights).export(verbose=False, **settings)
        exported = time.perf_counter()
        runs[label] = partial(RemoteDet(path).predict, options.rgb, options.tir, amp=False, verbose=False)
        runs[label]()
        size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
        rows[label] = f"{size / 1e6:.1f} | {exported - started:.0f} | {time.perf_counter() - exported:.1f}"
    print("\n| Runtime | File, MB | Export, s | Load and first pair, s | One pair, ms |\n|---|---|---|---|---|")
    for label, seconds in best_times(runs, options.repeats).items():
        print(f"| {label} | {rows[label]} | {seconds * 1e3:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rgb", type=Path)
    parser.add_argument("tir", type=Path)
    parser.add_argument("--weights", help="a trained checkpoint in place of an untrained scale s; adds INT8")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    print(describe_hardware())
    with tempfile.TemporaryDirectory() as folder:
        weights = shutil.copy(options.weights, folder) if options.weights else untrained_checkpoint("s", Path(folder))
        time_runtimes(Path(weights), options)
    time_scans(options.repeats)


if __name__ == "__main__":
    main()
