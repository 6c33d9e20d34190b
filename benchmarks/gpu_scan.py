"""The sections of `gpu.py` on the scan alone."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from gpu_timing import seconds_a_call
from scan import CFM_SHAPES, Scan, Shape
from torch import Tensor

from remotedet.errors import UserError
from remotedet.nn.fusion import raster_routes
from remotedet.ops import backends, choose_backend, selective_scan

TINY = Shape(1, 4, 2, 3, 4, 2)
FUSED = {"softplus": True, "merge": True}


def make_inputs(shape: Shape, dtype: torch.dtype, device: str) -> list[Tensor]:
    """Laid out as the fusion block has them: B and C are views of one projection."""
    batch, count, height, width, channels, states = shape
    length, draw = height * width, partial(torch.randn, dtype=dtype, device=device)
    _, B, C = draw(batch, length, count, 8 + 2 * states).transpose(1, 2).split([8, states, states], 3)
    A = -torch.arange(1.0, states + 1, device=device).repeat(count, channels, 1)
    raster = raster_routes(height, width, min(count, 4), torch.device(device))
    routes = torch.cat([raster, torch.rand(count - len(raster), length, device=device).argsort(1)])
    return [draw(batch, length, channels), draw(batch, count, length, channels) - 4, A, B, C, routes]


def with_gradients(scan: Scan, inputs: list[Tensor], grad_y: Tensor) -> tuple[Tensor, ...]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs[:5]]
    y = scan(*leaves, *inputs[5:])
    return y.detach(), *torch.autograd.grad(y, leaves, grad_y)


def relative_error(result: Tensor, wanted: Tensor) -> float:
    return ((result.double() - wanted).abs().max() / wanted.abs().max()).nan_to_num(torch.inf).item()


def kernels(_: Path, rehearse: bool) -> None:
    device, scan = "cpu" if rehearse else "cuda", partial(selective_scan, backend="triton")
    outcomes = []

    def report(check: str, passed: bool) -> None:
        outcomes.append(passed)
        print(f"| {check} | {'ok' if passed else 'FAILED'} |")

    print("| Check (batch, K, L, D, N) | Result |\n|---|---|")
    if rehearse:
        backends.DEVICE_TYPES["triton"] = "cpu"
        cases = [(TINY._replace(routes=2), torch.float32, True)]
    else:
        report("Triton passes its check on first use", choose_backend(torch.device(device)) == "triton")
        cases = [(shape, torch.bfloat16, True) for shape in (*CFM_SHAPES, CFM_SHAPES[2]._replace(batch=16))]
        cases += [(Shape(3, 4, 37, 29, 90, 4), torch.float32, True), (Shape(1, 8, 256, 256, 64, 1), torch.half, False)]
    for shape, dtype, merge in cases:
        inputs = make_inputs(shape, dtype, device)
        grad_y = torch.randn(inputs[0 if merge else 1].shape, device=device)
        results = with_gradients(partial(scan, softplus=True, merge=merge), inputs, grad_y)
        portable = partial(selective_scan, softplus=True, merge=merge, backend="torch")
        wanted = with_gradients(portable, [*(x.double() for x in inputs[:5]), inputs[5]], grad_y.double())
        errors = list(map(relative_error, results, wanted))
        passed = all(error <= max(1e-4, torch.finfo(x.dtype).eps) for error, x in zip(errors, results, strict=True))
        report(f"{shape}, {dtype}: off float64 by {errors[0]:.0e}, gradients by {max(errors[1:]):.0e}", passed)

    shape, dtype, _merge = cases[0]
    inputs, fused = make_inputs(shape, dtype, device), partial(scan, **FUSED)
    grad_y = torch.randn(inputs[0].shape, device=device)
    step = partial(with_gradients, fused, inputs, grad_y)
    y = step()[0]
    compiled = torch.compile(fused, fullgraph=True, backend="aot_eager")
    report("Compiles as one graph", relative_error(compiled(*inputs), y) < 1e-5)
    spoilt = inputs[5].clone()
    spoilt[0, 0] = 2**30
    report("A bad route gives NaN", bool(fused(*inputs[:5], spoilt).isnan().all()))
    if not rehearse:
        torch.cuda.set_sync_debug_mode("error")
        unsynchronised = step()[0]
        torch.cuda.set_sync_debug_mode("default")
        report("Never waits for the GPU", relative_error(unsynchronised, y) < 1e-5)
        copies = 2**31 // inputs[1].numel() + 2
        if torch.cuda.mem_get_info()[0] > 16e9:
            many = [x if x is inputs[2] else x.repeat_interleave(copies, 0) for x in inputs[:5]]
            report("More than 2^31 elements", relative_error(fused(*many, inputs[5])[-1:], y) < 1e-4)
    torch.use_deterministic_algorithms(True)
    first = step()  # A race would show here.
    repeats = (all(map(torch.equal, step(), first)) for _ in range(1 if rehearse else 50))
    report("Repeats to the bit in deterministic mode", all(repeats) and relative_error(first[0], y) < 1e-5)
    sys.exit(not all(outcomes))


def candidates(shape: Shape, inputs: list[Tensor], ours: str, peer: bool) -> dict[str, tuple[Scan, list[Tensor]]]:
    found = {"ours": (partial(selective_scan, **FUSED, backend=ours), inputs)}
    if peer:
        from gpu_mamba import MambaKernel, in_route_order, mamba_scan

        found["flips"] = partial(mamba_scan, shape.height), inputs
        found["adapter"] = partial(selective_scan, **FUSED, backend="mamba"), inputs
        wanted = found["ours"][0](*inputs)
        for name in ("flips", "adapter"):
            assert relative_error(found[name][0](*inputs), wanted) < 0.03, f"mamba-ssm ({name}) gives another result"
        found["bare"] = MambaKernel.apply, in_route_order(shape.height, *inputs[:5])
    return found


def has_mamba(device: str, rehearse: bool) -> bool:
    if rehearse:
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        from mamba_stand_in import StandIn

        sys.modules["selective_scan_cuda"], backends.DEVICE_TYPES["mamba"] = StandIn(), "cpu"
    try:
        return choose_backend(torch.device(device), "mamba") == "mamba"
    except UserError as error:
        print(f"There is no peer to compare with. {error}\n")
        return False


def scan(_: Path, rehearse: bool) -> None:
    device, ours = ("cpu", "torch") if rehearse else ("cuda", "triton")
    peer = has_mamba(device, rehearse)
    source, target = torch.zeros(2, 2**10 if rehearse else 2**28, device=device)
    bandwidth = 2 * source.nbytes / seconds_a_call(partial(target.copy_, source), rehearse)
    print(f"A copy moves {bandwidth / 1e9:.0f} GB/s. The floor moves each input and output once at that rate.")
    print("Times are in microseconds, with bf16 inputs. The speed-up's target is 2.\n")
    print(
        "| batch, K, L, D, N | Pass | Launch | Ours | Floor | Ours / floor | mamba-ssm | Speed-up | Its bare kernel |"
    )
    print("|---" * 9 + "|")
    for shape in [TINY] if rehearse else [shape._replace(batch=batch) for batch in (1, 16) for shape in CFM_SHAPES]:
        inputs = make_inputs(shape, torch.bfloat16, device)
        read, written = sum(x.nbytes for x in inputs[:5]), 4 * inputs[0].numel()
        passes: dict[str, dict[str, Callable]] = {"forward": {}, "with backward": {}}
        for name, (function, arguments) in candidates(shape, inputs, ours, peer).items():
            passes["forward"][name] = partial(function, *arguments)
            passes["with backward"][name] = partial(with_gradients, function, arguments, function(*arguments))
        for (label, works), moved in zip(passes.items(), (read + written, 3 * read + 2 * written), strict=True):
            for launch in ("eager", "graph"):
                times = {
                    name: 1e6 * seconds_a_call(work, rehearse, launch == "graph", 10) for name, work in works.items()
                }
                floor, cells = 1e6 * moved / bandwidth, "- | - | -"
                if peer:
                    best = min(times["flips"], times["adapter"])
                    cells = f"{best:.0f} | {best / times['ours']:.1f}x | {times['bare']:.0f}"
                own = f"{times['ours']:.0f} | {floor:.1f} | {times['ours'] / floor:.1f}x"
                print(f"| {shape} | {label} | {launch} | {own} | {cells} |")
    sys.exit(not peer)
