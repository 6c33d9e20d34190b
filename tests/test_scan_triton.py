"""The Triton kernels: on a GPU if there is one, and otherwise under Triton's interpreter."""

import multiprocessing
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from scan_reference import assert_matches_loop, float64_loop, make_inputs, output_and_gradients

from remotedet.ops import backends, choose_backend, selective_scan

triton = pytest.importorskip("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
FUSED = {"softplus": True, "merge": True}


def start_interpreter():
    from triton.runtime.interpreter import InterpretedFunction

    from remotedet.ops import scan_triton_sweeps

    backends.DEVICE_TYPES["triton"] = "cpu"
    scan_triton_sweeps.LINK_AHEAD = triton.language.constexpr(2)  # so that short routes take several rounds
    # The interpreter patches all of triton.language again at each nested call, which is most of its time.
    call = InterpretedFunction.__call__
    InterpretedFunction.__call__ = lambda self, *args: (
        self.rewrite()(*args) if self.fn.__module__.startswith("remotedet") else call(self, *args)
    )


@pytest.fixture(scope="module")
def run():
    """Calls a function where the kernels can run. Triton reads TRITON_INTERPRET on import, hence a new process."""
    if DEVICE == "cuda":
        yield lambda check, *args, **options: check(*args, **options)
        return
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_interpreter) as pool:
        with patch.dict("os.environ", TRITON_INTERPRET="1"):
            pool.submit(int).result()
        yield lambda check, *args, **options: pool.submit(check, *args, **options).result()


def inputs_for(sizes, softplus=False, dtype=torch.float32):
    """With B and C as views of one projection, as the model has them."""
    u, delta, A, B, C, routes = (tensor.to(DEVICE) for tensor in make_inputs(*sizes, softplus=softplus))
    projection = torch.cat([B.new_zeros(*B.shape[:3], 8), B, C], 3).to(dtype).transpose(1, 2).contiguous()
    _, B, C = projection.transpose(1, 2).split([8, sizes[4], sizes[4]], 3)
    return [u.to(dtype), delta.to(dtype), A, B, C, routes]


def check_against_loop(sizes, dtype=torch.float32, warps=4096, max_offset=2**31 - 1, **options):
    inputs = inputs_for(sizes, options.get("softplus", False), dtype)
    with patch.multiple(backends.load("triton"), WARPS=warps, MAX_SHORT_OFFSET=max_offset):
        assert_matches_loop(inputs, "triton", **options)


@pytest.mark.parametrize(
    "sizes, options",  # batch, K, L, D, N
    [
        pytest.param((1, 1, 19, 8, 16), FUSED | {"dtype": torch.float16}, id="16 states in float16"),
        pytest.param((2, 2, 17, 37, 2), FUSED, id="everything ragged"),
        pytest.param((1, 1, 67, 5, 2), {"warps": 3}, id="segments of two chunks"),
        pytest.param((1, 2, 9, 70, 1), {"softplus": True, "dtype": torch.bfloat16}, id="one state in bfloat16"),
        pytest.param((1, 1, 5, 33, 5), {"merge": True, "max_offset": 0}, id="64-bit offsets"),
        pytest.param((1, 1, 1, 1, 1), {}, id="one of each"),
    ],
)
def test_matches_float64_loop(run, sizes, options):
    run(check_against_loop, sizes, **options)


def check_extremes():
    inputs = inputs_for((1, 1, 20, 6, 2))
    inputs[1][:] = torch.tensor([-200.0, -15.0, 0.0, 10.0, 25.0, 200.0])
    inputs[2][..., 0] = -16
    assert_matches_loop(inputs, "triton", softplus=True)
    inputs[0], inputs[3], inputs[4] = ((inputs[index].abs() + 50).half() for index in (0, 3, 4))
    y = selective_scan(*inputs, **FUSED, backend="triton").cpu()
    # Channel by channel, since their sizes differ by many orders.
    torch.testing.assert_close(y.double(), float64_loop(*(x.cpu() for x in inputs), **FUSED), rtol=1e-5, atol=1e-30)
    inputs[1][0, 0, 0, 0] = torch.nan
    assert selective_scan(*inputs, **FUSED, backend="triton").isnan().any()


def test_extreme_values(run):
    run(check_extremes)


def check_deterministic():
    inputs = inputs_for((1, 3, 6, 4, 2))
    inputs[0] = inputs[0].mT.contiguous().mT
    torch.use_deterministic_algorithms(True)  # This also fills new tensors with NaN, which shows any stale read.
    try:
        assert_matches_loop(inputs, "triton", merge=True)
    finally:
        torch.use_deterministic_algorithms(False)


def test_deterministic_mode(run):
    run(check_deterministic)


def check_bad_route(wrong):
    *inputs, routes = inputs_for((1, 2, 17, 2, 1))
    routes[1, 5] = {"repeat": routes[1, 16], "negative": -(2**20), "wraps in 32 bits": routes[1, 5] + 2**32}[wrong]
    results = [selective_scan(*inputs, routes, backend="triton")]
    if wrong == "negative":
        results += output_and_gradients(selective_scan, [*inputs, routes], merge=True, backend="triton")
    assert all(result.isnan().all() for result in results)


@pytest.mark.parametrize("wrong", ["repeat", "negative", "wraps in 32 bits"])
def test_a_bad_route_makes_everything_nan(run, wrong):
    run(check_bad_route, wrong)


@pytest.mark.skipif(triton.knobs.runtime.interpret, reason="the interpreter compiles nothing")
@pytest.mark.parametrize("arch, dtype", [(80, torch.float16), (90, torch.bfloat16)])
def test_compiles_without_spills(monkeypatch, tmp_path, arch, dtype):
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_device=lambda: arch,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
    )
    launch, compiled = triton.JITFunction.run, []
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(
        triton.JITFunction, "run", lambda *args, warmup, **named: compiled.append(launch(*args, warmup=True, **named))
    )
    scan_triton = backends.load("triton")

    sizes = (1, 4, 320, 128, 16)
    inputs = [*inputs_for(sizes, dtype=dtype), True]
    y, checkpoints = inputs[0].float(), inputs[2].new_empty(scan_triton.checkpoint_shape(*sizes))
    scan_triton.forward(*inputs, y, checkpoints)
    scan_triton.backward(*inputs, checkpoints, y)
    if arch == 90:
        lean = make_inputs(1, 8, 1, 64, 1)
        scan_triton.forward(*lean, False, torch.empty_like(lean[1]), None)

    assert {kernel.name for kernel in compiled} == {"summarise", "link", "emit", "differentiate", "collect"}
    for kernel in compiled:
        assert f".target sm_{arch}" in kernel.asm["ptx"]
        (tmp_path / "cubin").write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", tmp_path / "cubin"])
        assert re.search(rb"STACK:(\d+)", usage)[1] == b"0", kernel.name


@needs_gpu
def test_is_the_default_on_a_gpu():
    assert choose_backend(torch.device("cuda")) == "triton"


@needs_gpu
@pytest.mark.parametrize("sizes", [(1, 4, 5120, 128, 16), (16, 4, 320, 64, 16), (1, 8, 65536, 40, 1)], ids=str)
def test_real_sizes(sizes):
    check_against_loop(sizes, tolerance=1e-4, **FUSED)
