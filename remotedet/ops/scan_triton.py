"""The scan on a GPU: sizes and launches the Triton kernels. Nothing here waits for the device or tunes itself."""

import math
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from remotedet.ops.scan_triton_gradients import collect, differentiate
from remotedet.ops.scan_triton_sweeps import CHECK_WIDTH, CHUNK, LINK_WIDTH, WARP, emit, link, summarise

# Routes are cut until a launch has about this many warps: 31 for each of an H100's multiprocessors.
WARPS = 4096
MAX_SHORT_OFFSET = 2**31 - 1

Rows = tuple[Tensor, int, int, int]


def checkpoint_shape(batch: int, routes: int, length: int, channels: int, states: int) -> tuple[int, ...]:
    return batch, routes, _parts(length, CHUNK.value), states, channels


def forward(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    routes: Tensor,
    softplus: bool,
    y: Tensor,
    checkpoints: Tensor | None,
) -> None:
    scan = _Scan(u, delta, A, B, C, routes, softplus, y)
    with torch.cuda.device_of(u):
        entering = scan.entering_states(scan.u, scan.B, reverse=False)
        output = scan.summands(y) if y.ndim == 3 else y
        emit[scan.grid(scan.block)](
            *scan.inputs,
            routes,
            scan.visit_of,
            entering,
            _rows(output),
            checkpoints,
            *scan.sizes,
            **scan.sweep_options,
            ATOMIC=output.ndim == 3,
        )
        if output is not y:
            torch.sum(output, 1, out=y)


def backward(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    routes: Tensor,
    softplus: bool,
    checkpoints: Tensor,
    grad_y: Tensor,
) -> tuple[Tensor, ...]:
    scan = _Scan(u, delta, A, B, C, routes, softplus, grad_y)
    batch, count, chunks, states, channels = checkpoints.shape
    blocks = _parts(channels, WARP.value)
    with torch.cuda.device_of(u):
        grad_states = scan.entering_states(scan.y, scan.C, reverse=True)
        grad_u, grad_A = scan.summands(scan.floats(*u.shape)), torch.empty_like(grad_states)
        grad_delta, grad_B, grad_C = (tensor.new_empty(tensor.shape) for tensor in (delta, B, C))
        shares = scan.floats(batch, count, chunks, blocks, states, WARP.value)
        differentiate[scan.grid(WARP.value)](
            *scan.inputs,
            scan.y,
            routes,
            scan.visit_of,
            checkpoints.float().contiguous(),
            grad_states,
            _rows(grad_u),
            grad_delta,
            grad_A,
            shares,
            *scan.sizes,
            STATES=states,
            OFFSET=scan.offset,
            SOFTPLUS=softplus,
            ATOMIC=grad_u.ndim == 3,
            num_warps=1,
            maxnreg=255,
        )
        collect[batch * count * chunks,](
            shares, routes, scan.visit_of, grad_B, grad_C, *routes.shape, blocks, states, scan.padded, num_warps=1
        )
    return grad_u if grad_u.ndim == 3 else grad_u.sum(1), grad_delta, grad_A.sum((0, 2)).mT, grad_B, grad_C


class _Scan:
    """One call's inputs as the kernels take them, and how its work is cut up."""

    def __init__(
        self, u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, routes: Tensor, softplus: bool, y: Tensor
    ) -> None:
        """`y` is the result or its gradient."""
        self.y = _rows(y)
        self.u, self.delta, self.A, self.B, self.C = _rows(u), _rows(delta), A.contiguous(), _rows(B), _rows(C)
        self.inputs, self.routes = (self.u, self.delta, self.A, self.B, self.C), routes
        self.batch, self.count, self.length, self.channels = delta.shape
        self.states = A.shape[2]
        self.padded = 1 << (self.states - 1).bit_length()
        self.visit_of = u.new_empty(routes.numel() + 1, dtype=torch.int32)
        widest = max(self.channels, *(rows[3] for rows in (self.u, self.delta, self.B, self.C, self.y)))
        self.offset = tl.int32 if self.length * widest <= MAX_SHORT_OFFSET else tl.int64
        # With few states, the addresses cost as much as the arithmetic, so a thread takes two channels.
        self.block = WARP.value * (2 if self.states <= 4 and self.channels > WARP.value else 1)
        wanted = _parts(WARPS, self.batch * self.count * _parts(self.channels, self.block))
        span = _parts(self.length, wanted * CHUNK.value) * CHUNK.value
        self.segments = _parts(self.length, span)
        self.sizes = (self.count, self.length, self.channels, span, self.segments)
        self.sweep_options: dict[str, Any] = {
            "STATES": self.states,
            "PADDED": self.padded,
            "BLOCK": self.block,
            # Visits whose loads are in flight together: as many as the registers hold.
            "GROUP": min(8, max(1, 128 // (self.padded * B.element_size()))),
            "ALIGN": math.gcd(_alignment(self.B), _alignment(self.C)),
            "OFFSET": self.offset,
            "SOFTPLUS": softplus,
            "num_warps": 1,
            # Told nothing, ptxas saves registers by moving each load to its use, and the loads then wait in turn.
            "maxnreg": 128 if self.padded <= 16 else 255,
        }

    def floats(self, *shape: int) -> Tensor:
        return self.A.new_empty(shape, dtype=torch.float32)

    def grid(self, block: int) -> tuple[int, int]:
        return self.batch * self.count * _parts(self.channels, block), self.segments

    def summands(self, total: Tensor) -> Tensor:
        """Where the routes write what is to be summed: `total` itself, unless the order of the sum must be fixed."""
        if torch.are_deterministic_algorithms_enabled():
            return self.floats(self.batch, self.count, self.length, self.channels)
        return total.zero_()

    def entering_states(self, source: Rows, weights: Rows, reverse: bool) -> Tensor:
        """The state that enters each segment, or in reverse its gradient. Also checks the routes."""
        added = self.floats(self.batch, self.count, self.segments, self.states, self.channels)
        elapsed = self.floats(self.batch, self.count, self.segments, self.channels)
        shared = (self.routes, self.visit_of, added, elapsed)
        summarise[self.grid(self.block)](
            source, self.delta, self.A, weights, *shared, *self.sizes, **self.sweep_options, REVERSE=reverse
        )
        linking = self.batch * self.count * _parts(self.states * self.channels, LINK_WIDTH.value)
        checking = _parts(self.routes.numel(), CHECK_WIDTH.value)
        link[max(linking, checking),](
            self.A, *shared, self.count, self.length, self.channels, self.segments, self.batch, self.states, reverse
        )
        return added


def _parts(size: int, part: int) -> int:
    return (size + part - 1) // part


def _rows(tensor: Tensor) -> Rows:
    """Any view with a contiguous last axis is read in place. One with no axis of routes serves them all."""
    if tensor.stride(-1) != 1 and tensor.shape[-1] > 1:
        tensor = tensor.contiguous()
    strides = tensor.stride()
    return tensor, strides[0], strides[1] if tensor.ndim == 4 else 0, strides[-2]


def _alignment(rows: Rows) -> int:
    """In bytes, of every row."""
    tensor, *strides = rows
    return math.gcd(16, tensor.data_ptr(), math.gcd(*strides) * tensor.element_size())
