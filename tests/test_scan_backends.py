"""The choice of back end, and the mamba-ssm adapter on a stand-in for its CUDA extension."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from mamba_stand_in import StandIn
from scan_reference import assert_matches_loop, make_inputs, output_and_gradients

from remotedet.errors import UserError
from remotedet.ops import backends, choose_backend, scan, selective_scan, using_backend

CPU = torch.device("cpu")


@pytest.fixture
def gpu(monkeypatch):
    """Offers the GPU back ends to the CPU, with no Triton, and forgets what was found about them."""

    def forget():
        for cached in (backends.load, backends._best, backends._fault):
            cached.cache_clear()
        sys.modules.pop("remotedet.ops.scan_mamba", None)

    monkeypatch.setattr(backends, "DEVICE_TYPES", {"triton": "cpu", "mamba": "cpu", "numba": "elsewhere"})
    monkeypatch.setitem(sys.modules, "remotedet.ops.scan_triton", None)
    forget()
    yield
    forget()


@pytest.fixture
def extension(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "selective_scan_cuda", StandIn())
    return sys.modules["selective_scan_cuda"]


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_mamba_matches_float64_loop(extension, fused, dtype):
    u, delta, A, B, C, routes = make_inputs(2, 3, 21, 5, 4, softplus=fused)
    assert_matches_loop([u.to(dtype), delta.to(dtype), A, B, C.to(dtype), routes], "mamba", softplus=fused, merge=fused)


def test_gives_way_with_one_message(extension, capsys):
    assert choose_backend(CPU) == "mamba"
    calls = extension.calls
    assert choose_backend(CPU) == choose_backend(CPU, "mamba") == "mamba"
    assert extension.calls == calls == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert "Triton is not usable" in message and "runs in mamba-ssm" in message


def test_mamba_that_raises_on_import(gpu, tmp_path, monkeypatch, capsys):
    for name in ("mamba_ssm", "selective_scan_cuda"):
        (tmp_path / f"{name}.py").write_text("raise OSError('undefined symbol')")
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    assert_matches_loop(make_inputs(), None)
    (message,) = capsys.readouterr().err.splitlines()
    assert "mamba-ssm is not usable (undefined symbol)" in message and "plain PyTorch" in message
    with pytest.raises(UserError, match=r"scan=mamba cannot run.*undefined symbol"):
        choose_backend(CPU, "mamba")


@pytest.mark.parametrize("factor", [1.01, torch.nan])
def test_a_wrong_gradient_fails_the_check(extension, capsys, factor):
    right = extension.bwd
    extension.bwd = lambda *args: [x * factor if index == 3 else x for index, x in enumerate(right(*args))]
    assert choose_backend(CPU) == "torch"
    assert "gradient of B differs" in capsys.readouterr().err


@pytest.mark.parametrize("mode", ["inference", "autocast", "compile"])
def test_first_use_in_any_mode(extension, mode):
    inputs = make_inputs(1, 2, 9, 4, 2)
    function = torch.compile(selective_scan, fullgraph=True, backend="eager") if mode == "compile" else selective_scan
    random_state = torch.get_rng_state()
    with {"inference": torch.inference_mode(), "autocast": torch.autocast("cpu"), "compile": nullcontext()}[mode]:
        function(*inputs)
    assert extension.calls == 3  # The check's two passes, then ours.
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("compiled", [False, True])
def test_using_backend(extension, compiled):
    inputs = make_inputs(1, 2, 9, 4, 2)
    function = torch.compile(selective_scan, fullgraph=True, backend="eager") if compiled else selective_scan
    function(*inputs)
    extension.calls = 0
    with using_backend("torch"):
        function(*inputs)
        with using_backend("mamba"):
            function(*inputs)
        function(*inputs)
    assert extension.calls == 1
    function(*inputs)
    assert extension.calls == 2


def test_a_gpu_back_end_leaves_cpu_tensors_alone():
    with using_backend("triton"):
        assert backends.backend_for(torch.ones(1)) == "numba"


@pytest.mark.parametrize("name, message", [("triton", "needs a CUDA device"), ("cuda", "must be one of auto, triton")])
def test_unusable_choice_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        choose_backend(CPU, name)


@pytest.mark.parametrize("backend", ["mamba", "torch"])
def test_bad_routes_give_nan_where_an_error_would_wait(extension, monkeypatch, backend):
    monkeypatch.setattr(scan, "_SYNCHRONOUS_DEVICES", ())
    inputs = make_inputs(1, 2, 9, 4, 2)
    assert_matches_loop(inputs, backend)
    inputs[5][1, 3] = 2**40
    assert all(result.isnan().all() for result in output_and_gradients(selective_scan, inputs, backend=backend))


def test_the_route_check_reads_nothing_back():
    """A meta tensor has no values, so any wait for one raises."""
    routes, bad = scan._checked_routes(torch.empty(2, 9, dtype=torch.int32, device="meta"), "torch")
    assert routes.shape == (2, 9) and bad.shape == ()


def test_mamba_as_registered_operators(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "selective_scan_cuda", SimpleNamespace())
    monkeypatch.setattr(torch.ops, "selective_scan", StandIn(), raising=False)
    assert choose_backend(CPU) == "mamba"
