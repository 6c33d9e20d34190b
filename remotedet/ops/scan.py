"""The scan's interface: its checks, and its registration as a PyTorch operator."""

from typing import Any

import torch
from torch import Tensor

from remotedet.ops.backends import DEVICE_TYPES, backend_for, load, suits
from remotedet.ops.scan_onnx import scan_for_onnx

# Anywhere else, raising an error for a bad route would mean waiting for the device.
_SYNCHRONOUS_DEVICES = ("cpu",)


def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    routes: Tensor,
    *,
    softplus: bool = False,
    merge: bool = False,
    backend: str | None = None,
) -> Tensor:
    """Run `h = exp(delta * A) * h + delta * B * u`, `y = C . h` along each of K routes over L pixels.

    `u` is (batch, L, D), `delta` (batch, K, L, D) and positive, `A` (K, D, N) and negative, `B` and `C`
    (batch, K, L, N). Each row of `routes` (K, L) names every pixel once, in the order of the visits.
    Inputs and the result, (batch, K, L, D), are in pixel order.

    `softplus` takes `delta` before its softplus. `merge` sums the routes, giving (batch, L, D).
    The state and the result are float32, or float64 if `u` is, whatever autocast says.
    A bad route raises ValueError on the CPU. On a GPU, it makes the whole result NaN.
    """
    inputs = (u, delta, A, B, C)
    if not torch.compiler.is_dynamo_compiling() and torch.onnx.is_in_onnx_export():
        return scan_for_onnx(*inputs, routes, softplus, merge)
    training = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    backend = backend or backend_for(u)
    return torch.ops.remotedet.selective_scan(*inputs, routes, softplus, merge, backend, training)[0]


def _check_layout(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, routes: Tensor, backend: str) -> None:
    if u.ndim != 3 or A.ndim != 3:
        raise ValueError(f"u must be (batch, L, D) and A (K, D, N), not {tuple(u.shape)} and {tuple(A.shape)}")
    (batch, length, channels), (count, _, states) = u.shape, A.shape
    for name, tensor, axes, shape in (
        ("u", u, "batch, L, D", u.shape),
        ("delta", delta, "batch, K, L, D", (batch, count, length, channels)),
        ("A", A, "K, D, N", (count, channels, states)),
        ("B", B, "batch, K, L, N", (batch, count, length, states)),
        ("C", C, "batch, K, L, N", (batch, count, length, states)),
        ("routes", routes, "K, L", (count, length)),
    ):
        if tensor.shape != shape:
            raise ValueError(f"{name} must be ({axes}) = {tuple(shape)}, not {tuple(tensor.shape)}")
        if tensor.device != u.device:
            raise ValueError(f"{name} is on {tensor.device} but u is on {u.device}")
        if name != "routes" and not tensor.is_floating_point():
            raise ValueError(f"{name} must be floating point, not {tensor.dtype}")
    if routes.is_floating_point() or routes.is_complex() or routes.dtype == torch.bool:
        raise ValueError(f"routes must be integers, not {routes.dtype}")
    if not suits(backend, u.device, u.dtype):
        limits = f"up to 32-bit floats on {DEVICE_TYPES[backend]}"
        raise ValueError(f"the {backend} back end takes {limits}, not {u.dtype} on {u.device}")


def _checked_routes(routes: Tensor, backend: str) -> tuple[Tensor, Tensor | None]:
    """Routes that are safe to index memory with, and whether they replace bad ones, if only the device knows."""
    routes = routes.long().contiguous()
    if backend == "triton":  # Its kernels do all this themselves, in launches that they need anyway.
        return routes, None
    count, length = routes.shape
    # Indices out of range land in a spare column at either end, which leaves some pixel unvisited.
    visited = routes.new_zeros(count, length + 2, dtype=torch.bool)
    visited.scatter_(1, routes.clamp(-1, length).add_(1), True)
    bad = visited[:, 1:-1].count_nonzero() != count * length
    if routes.device.type not in _SYNCHRONOUS_DEVICES:
        return torch.where(bad, torch.arange(length, device=routes.device), routes), bad
    if bad:
        raise ValueError(f"each route must name every pixel from 0 to {length - 1} exactly once")
    return routes, None


def _nan_if(bad: Tensor | None, result: Tensor) -> Tensor:
    return result if bad is None else result.masked_fill_(bad, torch.nan)


def _empty_outputs(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    routes: Tensor,
    softplus: bool,
    merge: bool,
    backend: str,
    training: bool,
) -> tuple[Tensor, Tensor]:
    _check_layout(u, delta, A, B, C, routes, backend)
    dtype = torch.promote_types(u.dtype, torch.float32)
    checkpoint_shape = load(backend).checkpoint_shape(*delta.shape, A.shape[2]) if training else (0,)
    return u.new_empty(u.shape if merge else delta.shape, dtype=dtype), u.new_empty(checkpoint_shape, dtype=dtype)


def _forward(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    routes: Tensor,
    softplus: bool,
    merge: bool,
    backend: str,
    training: bool,
) -> tuple[Tensor, Tensor]:
    y, checkpoints = _empty_outputs(u, delta, A, B, C, routes, softplus, merge, backend, training)
    routes, bad = _checked_routes(routes, backend)
    if delta.numel() == 0 or A.numel() == 0:
        return y.zero_(), checkpoints
    load(backend).forward(u, delta, A, B, C, routes, softplus, y, checkpoints if training else None)
    return _nan_if(bad, y), checkpoints


def _empty_gradients(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (u, delta, A, B, C))


def _backward(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    routes: Tensor,
    checkpoints: Tensor,
    grad_y: Tensor,
    softplus: bool,
    backend: str,
) -> tuple[Tensor, ...]:
    inputs = (u, delta, A, B, C)
    _check_layout(*inputs, routes, backend)
    if checkpoints.shape != load(backend).checkpoint_shape(*delta.shape, A.shape[2]):
        raise ValueError("the scan's backward pass needs the checkpoints of a forward pass with training=True")
    if grad_y.shape not in (u.shape, delta.shape):
        raise ValueError(f"grad_y must be shaped like the scan's result, not {tuple(grad_y.shape)}")
    if delta.numel() == 0 or A.numel() == 0:
        return tuple(gradient.zero_() for gradient in _empty_gradients(*inputs))
    routes, bad = _checked_routes(routes, backend)
    gradients = zip(load(backend).backward(*inputs, routes, softplus, checkpoints, grad_y), inputs, strict=True)
    return tuple(_nan_if(bad, gradient.to(tensor.dtype).contiguous()) for gradient, tensor in gradients)


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.softplus, _, ctx.backend, _ = inputs
    ctx.save_for_backward(*tensors, output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)  # Otherwise autograd fills a gradient for the checkpoints with zeros.


def _differentiate(ctx: Any, grad_y: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    if grad_y is None:
        return (None,) * 10
    gradients = torch.ops.remotedet.selective_scan_backward(*ctx.saved_tensors, grad_y, ctx.softplus, ctx.backend)
    return *gradients, None, None, None, None, None


def _refuse_second_derivative(*_: Any) -> None:
    raise NotImplementedError("the selective scan has no second derivative")


_INPUTS = "Tensor u, Tensor delta, Tensor A, Tensor B, Tensor C, Tensor routes"

torch.library.define(
    "remotedet::selective_scan",
    f"({_INPUTS}, bool softplus, bool merge, str backend, bool training) -> (Tensor, Tensor)",
)
torch.library.impl("remotedet::selective_scan", "default", _forward)
torch.library.register_fake("remotedet::selective_scan", _empty_outputs)
torch.library.register_autograd("remotedet::selective_scan", _differentiate, setup_context=_save_for_backward)

torch.library.define(
    "remotedet::selective_scan_backward",
    f"({_INPUTS}, Tensor checkpoints, Tensor grad_y, bool softplus, str backend)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
)
torch.library.impl("remotedet::selective_scan_backward", "default", _backward)
torch.library.register_fake("remotedet::selective_scan_backward", _empty_gradients)
torch.library.register_autograd("remotedet::selective_scan_backward", _refuse_second_derivative)
