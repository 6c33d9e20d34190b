"""Cost against image size, and FI-MambaNet against plain PyTorch with mambapy: `python benchmarks/fimamba.py`."""

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from fimamba_peer import plain_pytorch
from matplotlib.figure import Figure
from timing import describe_hardware
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from remotedet.engine.hardware import select_hardware
from remotedet.engine.optimizer import build_optimizer
from remotedet.modalities import CHANNELS
from remotedet.nn.builder import build_detector
from remotedet.nn.detector import Detector
from remotedet.nn.fimamba.convolutions import Depthwise
from remotedet.nn.fimamba.msa_mamba import StructureAwareSSM
from remotedet.nn.folding import fold_for_inference
from remotedet.nn.model_file import read_model_file
from remotedet.nn.s6 import S6
from remotedet.ops.serpentine import NEIGHBOURS
from remotedet.options import TrainOptions

MODELS = {"fimamba.yaml": ("rgb",), "cfm.yaml": ("rgb", "tir")}
WARM_UP_SIZE = 64
STATE_UPDATE = 3  # multiply-adds: the decay, B and C


class Cost(NamedTuple):
    operations: float  # multiply-adds, in billions
    seconds: float
    gigabytes: float  # the whole process at its peak


def build(name: str) -> Detector:
    """The cost does not depend on the weights."""
    torch.manual_seed(0)
    return build_detector(read_model_file(name).architecture("s", MODELS[name], "cfm", list("abcde")))


def image(name: str, size: int) -> Tensor:
    channels = sum(CHANNELS[modality] for modality in MODELS[name])
    return torch.rand(1, channels, size, size, generator=torch.Generator().manual_seed(0))


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def count_operations(network: Detector, images: Tensor) -> float:
    """PyTorch's counter cannot see into the Numba kernels, so hooks add their work."""
    hidden = []

    def note(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if isinstance(module, Depthwise):
            hidden.append(output.numel() * module.weight[0].numel())
        elif isinstance(module, S6):
            rank, states, _ = module.sizes
            fused = rank + states * len(NEIGHBOURS) if isinstance(module, StructureAwareSSM) else 0
            hidden.append(output.numel() * module.directions * (states * STATE_UPDATE + fused))

    with nn.modules.module.register_module_forward_hook(note), FlopCounterMode(display=False) as counter:
        network(images)
    return (counter.get_total_flops() / 2 + sum(hidden)) / 1e9


@torch.no_grad()
def predict(name: str, sizes: list[int]) -> tuple[list[Cost], np.ndarray]:
    """The sizes rise, so the process's peak so far is that of the latest."""
    hardware = select_hardware(TrainOptions(device="cpu"))
    network, costs = fold_for_inference(build(name), hardware.device, bf16=False), []
    for size in sizes:
        operations = count_operations(network, image(name, size))  # also the warm-up
        seconds, maps = timed(network, image(name, size))
        costs.append(Cost(operations, seconds, peak_gigabytes()))
    return costs, maps[0].numpy()


@torch.no_grad()
def predict_plainly(name: str, size: int) -> tuple[float, float, np.ndarray]:
    network = build(name).eval()
    with plain_pytorch():
        network(image(name, WARM_UP_SIZE))
        seconds, maps = timed(network, image(name, size))
    return seconds, peak_gigabytes(), maps[0].numpy()


def train(name: str, size: int) -> tuple[float, float]:
    options = TrainOptions(**read_model_file(name).recipe, device="cpu")
    network = build(name).to(select_hardware(options).device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = build_optimizer(network, options)

    def step(images: Tensor) -> None:
        optimizer.zero_grad()
        network.head.loss(network(images), torch.tensor([[0, 1, 30, 30, 24, 12, 0.3]]), options).sum().backward()
        optimizer.step()

    step(image(name, WARM_UP_SIZE))
    return timed(step, image(name, size))[0], peak_gigabytes()


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """A process of its own has its own peak memory, and the peer's has none of remotedet's malloc settings."""
    # Importing Ultralytics has limited child processes to one thread.
    with ProcessPoolExecutor(1, get_context("spawn"), torch.set_num_threads, (torch.get_num_threads(),)) as process:
        return process.submit(work, *arguments).result()


def plot(costs: dict[str, list[Cost]], sizes: list[int], path: Path) -> None:
    figure = Figure(figsize=(12, 7), layout="constrained")
    labels = "billions of multiply-adds", "seconds", "peak memory of the process, GB"
    for row, (name, series) in zip(figure.subplots(len(costs), len(labels)), costs.items(), strict=True):
        for axes, label, values in zip(row, labels, zip(*series, strict=True), strict=True):
            axes.plot([size**2 for size in sizes], values, "o-")
            axes.set_xticks([size**2 for size in sizes], [f"{size}²" for size in sizes])
            axes.set(title=name, xlabel="pixels", ylabel=label, xlim=0, ylim=0)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[256, 512, 768, 1024], help="multiples of 32")
    parser.add_argument("--plot", type=Path, default=Path("scaling.png"))
    options = parser.parse_args()
    sizes = sorted(options.sizes)
    print(describe_hardware(), end="\n\n")
    print("| Model, scale s, fp32 | imgsz | Multiply-adds, billions | Seconds | Peak memory, GB |\n" + "|---" * 5 + "|")
    costs, outputs = {}, {}
    for name in MODELS:
        costs[name], outputs[name] = apart(predict, name, sizes)
        for size, cost in zip(sizes, costs[name], strict=True):
            print(
                f"| `{name}` | {size} | {cost.operations:.1f} | {cost.seconds:.2f} | {cost.gigabytes:.2f} |", flush=True
            )
    plot(costs, sizes, options.plot)

    name, size = "fimamba.yaml", sizes[-1]
    seconds, gigabytes = apart(train, name, size)
    print(f"| `{name}`, a training step | {size} | | {seconds:.2f} | {gigabytes:.2f} |", flush=True)
    seconds, gigabytes, plain = apart(predict_plainly, name, size)
    ratio = seconds / costs[name][-1].seconds
    print(f"| `{name}`, plain PyTorch with mambapy | {size} | | {seconds:.2f} ({ratio:.1f}x) | {gigabytes:.2f} |")
    difference = np.abs(plain - outputs[name]).max() / plain.std()
    print(f"\nThe two differ by at most {difference:.1g} of the output's standard deviation. Plots: {options.plot}")


if __name__ == "__main__":
    main()
