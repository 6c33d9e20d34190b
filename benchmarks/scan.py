"""Time the selective scan against mambapy's, called as the model calls it: `python benchmarks/scan.py`."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from mambapy_scan import mambapy_scan
from timing import best_times, describe_hardware
from torch import Tensor

from remotedet.ops import selective_scan

Scan = Callable[..., Tensor]


class Shape(NamedTuple):
    batch: int
    routes: int
    height: int
    width: int
    channels: int
    states: int = 16

    def __str__(self) -> str:
        return f"{self.batch}, {self.routes}, {self.height * self.width}, {self.channels}, {self.states}"


CFM_SHAPES = [Shape(1, 4, 64, 80, 128), Shape(1, 4, 32, 40, 256), Shape(1, 4, 16, 20, 512)]
OTHER_SHAPES = [Shape(4, 4, 26, 26, 128), Shape(1, 2, 64, 64, 192), Shape(2, 4, 37, 29, 90)]


def make_inputs(shape: Shape) -> list[Tensor]:
    batch, count, height, width, channels, states = shape
    length = height * width
    rows = torch.arange(length)
    columns = rows.view(height, width).t().flatten()
    return [
        torch.randn(batch, length, channels).requires_grad_(),
        torch.randn(batch, count, length, channels).sub(4).requires_grad_(),  # steps near 0.02, as Mamba starts
        torch.arange(-1.0, -1 - states, -1).repeat(count, channels, 1).requires_grad_(),
        torch.randn(batch, count, length, states).requires_grad_(),
        torch.randn(batch, count, length, states).requires_grad_(),
        torch.stack([rows, rows.flip(0), columns, columns.flip(0)][:count]),
    ]


@torch.no_grad()
def forward(scan: Scan, inputs: list[Tensor]) -> Tensor:
    return scan(*inputs, softplus=True, merge=True)


def forward_and_backward(scan: Scan, inputs: list[Tensor]) -> tuple[Tensor, ...]:
    return torch.autograd.grad(scan(*inputs, softplus=True, merge=True), inputs[:5], inputs[0].detach())


def measure(shape: Shape, scan: Scan, repeats: int) -> list[float]:
    """Our time and mambapy's going forward, then both again with the backward pass."""
    inputs = make_inputs(shape)
    torch.testing.assert_close(forward(scan, inputs), forward(mambapy_scan, inputs), rtol=1e-4, atol=1e-4)
    times: list[float] = []
    for work in (forward, forward_and_backward):
        candidates = {"ours": partial(work, scan, inputs), "mambapy": partial(work, mambapy_scan, inputs)}
        times += best_times(candidates, repeats).values()
    return times


def print_row(label: object, times: list[float]) -> None:
    cells = [f"{ours * 1e3:.2f} | {peer * 1e3:.0f} | {peer / ours:.0f}x" for ours, peer in (times[:2], times[2:])]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--backend", choices=["numba", "torch"])
    options = parser.parse_args()
    scan = partial(selective_scan, backend=options.backend)
    torch.manual_seed(0)

    print(describe_hardware(), end="\n\n")
    print("| batch, K, L, D, N | Forward, ms | mambapy | Speed-up | With backward, ms | mambapy | Speed-up |")
    print("|---" * 7 + "|")
    rows = []
    for shape in CFM_SHAPES:
        rows.append(measure(shape, scan, options.repeats))
        print_row(shape, rows[-1])
    print_row("Those three: a 640x512 pair", [sum(column) for column in zip(*rows, strict=True)])
    for shape in OTHER_SHAPES:
        print_row(shape, measure(shape, scan, options.repeats))


if __name__ == "__main__":
    main()
