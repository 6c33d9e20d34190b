"""Which back end runs the scan: the order of preference, the check on first use, and the caller's choice."""

import contextlib
import functools
import importlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import torch
from torch import Tensor

from remotedet.errors import UserError
from remotedet.log import LOGGER

# Best first. Each is a module `scan_<name>` with `checkpoint_shape`, `forward` and `backward`.
BACKENDS = ("triton", "mamba", "numba", "torch")
# The compiled back ends serve one kind of device each, and floats of up to 32 bits.
DEVICE_TYPES = {"triton": "cuda", "mamba": "cuda", "numba": "cpu"}
_LIBRARIES = {"triton": "Triton", "mamba": "mamba-ssm", "numba": "Numba", "torch": "plain PyTorch"}
_CHECKED = ("triton", "mamba")


class _Choice(threading.local):
    def __init__(self) -> None:
        self.name = "auto"


_choice = _Choice()


def choose_backend(device: torch.device, requested: str = "auto") -> str:
    """The best back end that works on this device, or the requested one if it does."""
    _check_name(requested)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    if requested == "auto":
        return _best(device)
    if not suits(requested, device):
        raise UserError(f"scan={requested} needs a {DEVICE_TYPES[requested].upper()} device, not {device}.")
    if fault := _fault(requested, device):
        raise UserError(f"scan={requested} cannot run: {fault}. Use scan=auto to take the best that can.")
    return requested


@contextlib.contextmanager
def using_backend(name: str) -> Iterator[None]:
    """Make this thread's scans use a back end, for the tensors that it suits."""
    _check_name(name)
    before, _choice.name = _choice.name, name
    try:
        yield
    finally:
        _choice.name = before


def backend_for(u: Tensor) -> str:
    if _choice.name != "auto" and suits(_choice.name, u.device, u.dtype):
        return _choice.name
    return "torch" if u.dtype == torch.float64 else _best_as_constant(u.device)


def suits(backend: str, device: torch.device, dtype: torch.dtype = torch.float32) -> bool:
    return backend not in DEVICE_TYPES or (DEVICE_TYPES[backend] == device.type and dtype != torch.float64)


@functools.cache
def load(backend: str) -> ModuleType:
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
    return importlib.import_module(f"remotedet.ops.scan_{backend}")


def _check_name(name: str) -> None:
    if name != "auto" and name not in BACKENDS:
        raise UserError(f"scan must be one of auto, {', '.join(BACKENDS)}, not {name!r}.")


def _best_as_constant(device: torch.device) -> str:
    return _best(device)


# What torch.compiler.assume_constant_result does, less its import of the compiler: a third of a command's start.
_best_as_constant._dynamo_marked_constant = True  # type: ignore[attr-defined]


@functools.cache
def _best(device: torch.device) -> str:
    faults = []
    for backend in BACKENDS:
        if suits(backend, device):
            if not (fault := _fault(backend, device)):
                break
            faults.append(fault)
    if faults:
        cost = "much slower" if backend == "torch" else "slower"
        LOGGER.warning(f"{' and '.join(faults)}, so the scan runs in {_LIBRARIES[backend]}, which is {cost}.")
    return backend


@functools.cache
def _fault(backend: str, device: torch.device) -> str | None:
    try:
        module = load(backend)
        if backend in _CHECKED:
            # A new thread has none of the caller's modes: inference, autocast, tracing or a default device.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(_compare_with_portable, module, device).result()
    except Exception as error:  # A broken install raises more than ImportError.
        reason = str(error).strip().splitlines() or [type(error).__name__]
        return f"{_LIBRARIES[backend]} is not usable ({reason[-1]})"
    return None


def _compare_with_portable(module: ModuleType, device: torch.device) -> None:
    batch, count, length, channels, states = sizes = 1, 2, 35, 48, 16
    generator = torch.Generator().manual_seed(0)
    draw = functools.partial(torch.randn, generator=generator, dtype=torch.float32, device="cpu")
    u, grad_y = draw(2, batch, length, channels).to(device)
    delta, A = draw(batch, count, length, channels).to(device) - 2, -draw(count, channels, states).to(device).exp()
    B, C = draw(batch, count, length, 2 * states).to(device).chunk(2, 3)
    inputs = (u, delta, A, B, C, draw(count, length).argsort(1).to(device), True)

    def run(backend: ModuleType) -> tuple[Tensor, ...]:
        y, checkpoints = torch.empty_like(u), u.new_empty(backend.checkpoint_shape(*sizes))
        backend.forward(*inputs, y, checkpoints)
        return y, *backend.backward(*inputs, checkpoints, grad_y)

    names = ("result", *(f"gradient of {name}" for name in ("u", "delta", "A", "B", "C")))
    for name, result, wanted in zip(names, run(module), run(load("torch")), strict=True):
        if not (result - wanted).abs().max() <= 1e-3 * wanted.abs().max():
            raise ArithmeticError(f"its {name} differs from plain PyTorch's")
