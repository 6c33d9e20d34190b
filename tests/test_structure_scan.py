import itertools

import onnxruntime
import pytest
import torch
import torch.nn.functional as F

from remotedet.export.onnx_graph import trace
from remotedet.ops.backends import using_backend
from remotedet.ops.depthwise import depthwise_conv
from remotedet.ops.serpentine import serpentine_routes
from remotedet.ops.structure_scan import structure_aware_scan

SIZES = [(1, 1), (1, 6), (5, 1), (2, 2), (3, 7), (7, 4), (6, 9), (13, 13)]


def snakes(height, width):
    """Lists of (y, x): rows and columns from two opposite corners, then the mirror images of those four."""
    rows = [(y, x) for y in range(height) for x in range(width)[:: (-1) ** y]]
    columns = [(y, x) for x in range(width) for y in range(height)[:: (-1) ** x]]
    four = [turn for route in (rows, columns) for turn in (route, [(height - 1 - y, width - 1 - x) for y, x in route])]
    return four + [[(y, width - 1 - x) for y, x in route] for route in four]


def slow_scan(u, selected, step_terms, A, taps):
    """Eq. 7-9, one pixel at a time."""
    (_, height, width, _), (count, _, states) = u.shape, A.shape
    offsets = [(i * d, j * d) for d in (1, 3, 5) for i in (-1, 0, 1) for j in (-1, 0, 1)]
    outputs = dict.fromkeys(itertools.product(range(height), range(width)), 0)
    for k, route in enumerate(snakes(height, width)[:count]):
        step, B, C = selected[:, :, :, k].split([step_terms.shape[1] - 1, states, states], 3)
        delta = F.softplus(step @ step_terms[k, :-1] + step_terms[k, -1])[..., None]
        state, raw = 0, {}
        for y, x in route:
            state = torch.exp(delta[:, y, x] * A[k]) * state + delta[:, y, x] * B[:, y, x, None] * u[:, y, x, :, None]
            raw[y, x] = state
        for y, x in route:
            inside = {tap: raw[y + i, x + j] for tap, (i, j) in enumerate(offsets) if (y + i, x + j) in raw}
            fused = (torch.stack(list(inside.values()), 3) * taps[:, None, list(inside)]).sum(3)
            outputs[y, x] = outputs[y, x] + (fused * C[:, y, x, None]).sum(2)
    return torch.stack(list(outputs.values()), 1).view_as(u)


def scan_inputs(batch, height, width, channels, count, rank, states):
    torch.manual_seed(0)
    return [
        torch.randn(batch, height, width, channels),
        torch.randn(batch, height, width, count, rank + 2 * states),
        torch.randn(count, rank + 1, channels),
        -torch.rand(count, channels, states),
        torch.rand(channels, 27),
    ]


def result_and_gradients(function, inputs, dtype=torch.float32):
    inputs = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
    y = function(*inputs)
    grad_y = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    return [y, *torch.autograd.grad(y, inputs, grad_y.to(y.dtype))]


def assert_near(found, expected):
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one.double(), other, rtol=0, atol=2e-5 * other.abs().max().item())


@pytest.mark.parametrize(("height", "width"), SIZES)
def test_a_route_visits_each_pixel_once_and_steps_between_neighbours(height, width):
    routes = serpentine_routes(height, width, 8, torch.device("cpu"))
    assert routes.sort(1).values.tolist() == [list(range(height * width))] * 8
    assert ((routes // width).diff().abs() + (routes % width).diff().abs() == 1).all()
    assert routes.tolist() == [[y * width + x for y, x in route] for route in snakes(height, width)]
    assert {*map(tuple, routes.tolist())} == {*map(tuple, routes.flip(1).tolist())}  # each reverse is a route too
    assert len(routes.unique(dim=0)) == 8 or min(height, width) == 1


@pytest.mark.parametrize(
    "shape", [(2, 7, 6, 40, 8, 2, 3), (1, 1, 12, 16, 8, 1, 1), (9, 3, 1, 32, 4, 1, 2), (1, 6, 7, 8, 2, 3, 17)]
)
def test_both_forms_of_the_scan_follow_the_equations(shape):
    inputs = scan_inputs(*shape)
    expected = result_and_gradients(slow_scan, inputs, torch.float64)
    for backend in ("numba", "torch"):
        with using_backend(backend):
            assert_near(result_and_gradients(structure_aware_scan, inputs), expected)


@pytest.mark.parametrize(("count", "states"), [(8, 5), (2, 16)])
def test_the_exported_scan_follows_the_equations_at_any_size(count, states):
    weights = scan_inputs(1, 1, 1, 8, count, 2, states)[2:]

    class Scan(torch.nn.Module):
        def forward(self, u, selected):
            return structure_aware_scan(u, selected, *weights)

    names, free = ["u", "selected"], [dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)] * 2
    graph = trace(Scan().eval(), tuple(scan_inputs(2, 3, 4, 8, count, 2, states)[:2]), names, free)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    for size in [(2, 7, 6), (1, 1, 3)]:
        maps = scan_inputs(*size, 8, count, 2, states)[:2]
        (found,) = session.run(None, {name: tensor.numpy() for name, tensor in zip(names, maps, strict=True)})
        assert_near([torch.from_numpy(found)], [slow_scan(*(tensor.double() for tensor in maps + weights))])


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_no_state_is_kept_for_the_backward_pass(backend):
    inputs, kept = [tensor.requires_grad_() for tensor in scan_inputs(1, 16, 16, 64, 2, 1, 16)], []
    with using_backend(backend), torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        structure_aware_scan(*inputs)
    assert 0 < sum(tensor.numel() for tensor in kept) < 16 * inputs[0].numel() / 3


def test_the_thread_count_changes_no_bit():
    inputs, before, results = scan_inputs(1, 35, 18, 64, 8, 2, 2), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(result_and_gradients(structure_aware_scan, inputs))
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *results))


def test_shapes_that_do_not_fit_are_refused():
    inputs = scan_inputs(1, 4, 5, 8, 2, 1, 2)
    for index, tensor in enumerate(inputs):
        with pytest.raises(ValueError, match="do not fit"):
            structure_aware_scan(*inputs[:index], tensor[..., 1:], *inputs[index + 1 :])
    with pytest.raises(ValueError, match="does not fit"):
        depthwise_conv(inputs[0], torch.ones(7, 1, 3, 3), None)


@pytest.mark.parametrize(("channels", "kernel", "stride"), [(8, 5, 2), (48, 11, 1), (64, 1, 1), (3, 7, 4), (32, 17, 1)])
def test_the_depthwise_kernel_matches_pytorch(channels, kernel, stride):
    def plain(x, weight, bias):
        return F.conv2d(x.permute(0, 3, 1, 2), weight, bias, stride, kernel // 2, 1, channels).permute(0, 2, 3, 1)

    torch.manual_seed(0)
    inputs = [torch.randn(2, 7, 19, channels).transpose(1, 2), torch.randn(channels, 1, kernel, kernel)]
    inputs.append(torch.randn(channels))
    found = result_and_gradients(lambda *given: depthwise_conv(*given, stride), inputs)
    assert_near(found, result_and_gradients(plain, inputs, torch.float64))
