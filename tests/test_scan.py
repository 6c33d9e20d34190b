import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from scan_reference import NAMES, assert_matches_loop, float64_loop, make_inputs, output_and_gradients

from remotedet.ops import scan_torch, selective_scan, threads

backends = pytest.mark.parametrize("backend", ["numba", "torch"])


@pytest.fixture(autouse=True)
def one_thread():
    """Threads gain nothing at these sizes, and wait long for each other on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@backends
def test_known_answer(backend):
    u = torch.tensor([1.0, 2.0, 4.0]).view(1, 3, 1)
    ones, halving = torch.ones(1, 1, 3, 1), torch.full((1, 1, 1), 0.5).log()
    y = selective_scan(u, ones, halving, ones, ones, torch.tensor([[2, 0, 1]]), backend=backend)
    assert y.flatten().tolist() == pytest.approx([3, 3.5, 4])


@backends
@pytest.mark.parametrize("softplus, merge", [(False, False), (True, True), (True, False), (False, True)])
@pytest.mark.parametrize(
    "sizes",  # batch, K, L, D, N
    [(2, 4, 96, 64, 16), (1, 1, 1, 1, 1), (3, 2, 33, 37, 5), (1, 8, 31, 96, 1), (1, 3, 130, 8, 35)],
    ids=str,
)
def test_matches_float64_loop(backend, sizes, softplus, merge):
    assert_matches_loop(make_inputs(*sizes, softplus=softplus), backend, softplus=softplus, merge=merge)


@backends
def test_small_steps(backend):
    inputs = make_inputs(softplus=True)
    inputs[1].clamp_(max=1)
    assert_matches_loop(inputs, backend, softplus=True, merge=True)


@backends
def test_inference_gives_the_training_result(backend):
    inputs = make_inputs()
    with torch.inference_mode():
        y = selective_scan(*inputs, backend=backend)
    assert torch.equal(y, output_and_gradients(selective_scan, inputs, backend=backend)[0])


@backends
@pytest.mark.parametrize("step, rate", [(10, -16), (5.4, -16), (5.5, -16), (1e4, -1e4), (1e-6, -1e-3), (0, -1)])
def test_extreme_decay(backend, step, rate):
    inputs = make_inputs()
    inputs[1].fill_(step)
    inputs[2].fill_(rate)[..., 0] = -1e-5
    assert_matches_loop(inputs, backend)


@backends
@pytest.mark.parametrize("raw", [-200.0, -15.0, 0.0, 25.0, 200.0])
def test_softplus_over_its_range(backend, raw):
    inputs = make_inputs(length=40)
    inputs[1].fill_(raw)
    assert_matches_loop(inputs, backend, softplus=True)


@backends
def test_length_65536_with_a_long_memory(backend):
    inputs = make_inputs(batch=1, count=1, length=65536, channels=2, states=2)
    inputs[1].uniform_(0.001, 0.01)
    assert_matches_loop(inputs, backend, tolerance=1e-4)


@backends
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_inputs_near_50_under_autocast(backend, dtype):
    u, delta, A, B, C, routes = make_inputs(softplus=True)
    inputs = [(u + 50).to(dtype), delta.to(dtype), A, (B + 50).to(dtype), (C + 50).to(dtype), routes]
    with torch.autocast("cpu", dtype):
        y = selective_scan(*inputs, softplus=True, merge=True, backend=backend)
        if dtype == torch.bfloat16:  # The gradients themselves are beyond float16's range.
            assert_matches_loop(inputs, backend, softplus=True, merge=True)
    assert y.dtype == torch.float32
    torch.testing.assert_close(y.double(), float64_loop(*inputs, softplus=True, merge=True), rtol=1e-4, atol=0)


@backends
@pytest.mark.parametrize("index", range(5), ids=NAMES[1:])
@pytest.mark.parametrize("nan", [float("nan"), -float("nan")], ids=["nan", "negative nan"])
def test_nan_is_not_hidden(backend, index, nan):
    inputs = make_inputs()
    inputs[index].view(-1)[0] = nan
    assert selective_scan(*inputs, softplus=True, backend=backend).isnan().any()


@backends
@pytest.mark.parametrize(
    "view",
    [
        lambda tensor: tensor.transpose(-1, -2).contiguous().transpose(-1, -2),
        lambda tensor: tensor.transpose(0, -2).contiguous().transpose(0, -2),
        lambda tensor: F.pad(tensor, (3, 2))[..., 3:-2],
        lambda tensor: tensor[:1].expand_as(tensor),
    ],
    ids=["channels first", "pixels first", "sliced", "expanded"],
)
def test_non_contiguous_inputs(backend, view):
    assert_matches_loop([view(tensor) for tensor in make_inputs()], backend)


@backends
@pytest.mark.parametrize("axis", range(5))
def test_empty_axis(backend, axis):
    sizes = [0 if index == axis else 2 for index in range(5)]
    for result in output_and_gradients(selective_scan, make_inputs(*sizes), merge=True, backend=backend):
        assert not result.any()


def test_float64_passes_gradcheck():
    *inputs, routes = make_inputs(1, 2, 35, 2, 2, softplus=True)
    leaves = [tensor.double().requires_grad_() for tensor in inputs]
    assert torch.autograd.gradcheck(lambda *args: selective_scan(*args, routes, softplus=True), leaves, fast_mode=True)


def test_portable_backward_in_channel_slices(monkeypatch):
    monkeypatch.setattr(scan_torch, "MAX_LIVE_STATES", 150_000)
    assert_matches_loop(make_inputs(), "torch")


@backends
@pytest.mark.parametrize("wrong", [-1, 70, 2**40, "repeat"])
def test_bad_routes_are_refused(backend, wrong):
    *inputs, routes = make_inputs()
    routes[1, 5] = routes[1, 6] if wrong == "repeat" else wrong
    with pytest.raises(ValueError, match="exactly once"):
        selective_scan(*inputs, routes, backend=backend)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int16, torch.uint8])
def test_routes_of_any_integer_type(dtype):
    *inputs, routes = make_inputs()
    assert torch.equal(selective_scan(*inputs, routes.to(dtype)), selective_scan(*inputs, routes))


@pytest.mark.parametrize("index", range(6))
@pytest.mark.parametrize("spoil", [lambda x: x[:, 1:], lambda x: x[0], torch.Tensor.bool], ids=["size", "rank", "type"])
def test_bad_tensors_are_refused(index, spoil):
    inputs = make_inputs()
    inputs[index] = spoil(inputs[index])
    with pytest.raises(ValueError, match="must be"):
        selective_scan(*inputs)


def test_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="numba, torch"):
        selective_scan(*make_inputs(), backend="cuda")


@pytest.mark.parametrize("backend, merge", [("numba", True), ("torch", False)])
def test_opcheck(backend, merge):
    *inputs, routes = make_inputs(2, 2, 35, 5, 3)
    leaves = [tensor.requires_grad_() for tensor in inputs]
    torch.library.opcheck(torch.ops.remotedet.selective_scan.default, (*leaves, routes, True, merge, backend, True))


def test_compiles_as_one_graph():
    inputs = make_inputs()
    compiled = torch.compile(selective_scan, fullgraph=True, backend="aot_eager")
    results = zip(output_and_gradients(compiled, inputs), output_and_gradients(selective_scan, inputs), strict=True)
    assert all(torch.equal(*pair) for pair in results)


def run_fused(inputs):
    return output_and_gradients(selective_scan, inputs, softplus=True, merge=True)


@pytest.mark.parametrize("openmp", [True, False])
@pytest.mark.parametrize("count", [2, 5])
def test_threads_repeat_to_the_bit(monkeypatch, openmp, count):
    inputs = make_inputs(batch=1, count=4, channels=96)
    alone = run_fused(inputs)
    if not openmp:
        monkeypatch.setattr(threads, "_openmp_parallel", lambda: None)
    torch.set_num_threads(count)
    first, second = run_fused(inputs), run_fused(inputs)
    assert torch.get_num_threads() == count
    assert all(map(torch.equal, first, second))
    assert torch.equal(first[0], alone[0])
    torch.testing.assert_close(first, alone, rtol=1e-4, atol=1e-4)


def test_concurrent_callers():
    inputs = make_inputs()
    torch.set_num_threads(2)
    wanted = run_fused(inputs)
    with ThreadPoolExecutor(3) as pool:
        assert all(all(map(torch.equal, results, wanted)) for results in pool.map(run_fused, [inputs] * 6))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_in_a_forked_loader_worker():
    inputs = make_inputs()
    torch.set_num_threads(2)
    wanted = selective_scan(*inputs)
    loader = torch.utils.data.DataLoader(
        [0], num_workers=1, collate_fn=lambda _: selective_scan(*inputs), multiprocessing_context="fork"
    )
    assert torch.equal(next(iter(loader)), wanted)
    assert torch.equal(selective_scan(*inputs), wanted)


def test_denormals_still_work_afterwards():
    run_fused(make_inputs())
    assert sys.float_info.min / 2 > 0


def test_runs_without_numba():
    script = """
import sys
sys.modules["numba"] = None
import torch
from remotedet.ops import selective_scan
one = torch.ones(1, 1, 1, 1)
print(selective_scan(one[0], one, -one[0], one, one, torch.tensor([[0]])).item())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "1.0"
    assert "Numba is not usable" in result.stderr
