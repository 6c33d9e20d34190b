"""The portable form of the structure-aware scan as ONNX functions. Traced step by step, it takes minutes a model."""

import torch
from torch import Tensor

from remotedet.ops.onnx_domain import DOMAIN, HEADER
from remotedet.ops.serpentine import DILATIONS, STARTS

ROUTES_FUNCTION = f"""{HEADER}
SerpentineRoutes (maps) => (routes) {{
    n0 = Constant<value_int = 0>()
    n1 = Constant<value_int = 1>()
    n2 = Constant<value_int = 2>()
    sizes = Shape(maps)
    H = Gather(sizes, n1)
    W = Gather(sizes, n2)
    L = Mul(H, W)
    visit = Range(n0, L, n1)
    line_axes = Constant<value = int64[2, 1] {{2, 1}}>()
    length = Gather(sizes, line_axes)  # of a line, by rows and by columns
    line = Div(visit, length)
    line_start = Mul(line, length)
    forward = Sub(visit, line_start)
    last_place = Sub(length, n1)
    backward = Sub(last_place, forward)
    pairs = Div(line, n2)
    even_line = Mul(pairs, n2)
    odd = Greater(line, even_line)
    place = Where(odd, backward, forward)
    by_rows = Greater(line_axes, n1)
    y = Where(by_rows, line, place)
    x = Where(by_rows, place, line)
    row_start = Mul(y, W)
    last_column = Sub(W, n1)
    row_end = Add(row_start, last_column)
    plain = Add(row_start, x)
    mirrored = Sub(row_end, x)
    from_top = Concat<axis = 0>(plain, mirrored)
    last_pixel = Sub(L, n1)
    from_bottom = Sub(last_pixel, from_top)
    both = Concat<axis = 1>(from_top, from_bottom)
    one_a_row = Constant<value_ints = [{len(STARTS)}, -1]>()
    routes = Reshape(both, one_a_row)
}}
"""
_FILTERS = "".join(
    f"""
    kernel{index} = Slice(kernels, i{index}, i{index + 1}, i1)
    filtered{index} = Conv<group: int = @channels, dilations = {[d] * 2}, pads = {[d] * 4}>(maps, kernel{index})"""
    for index, d in enumerate(DILATIONS)
)
# For the routes from `first` up to `last`, K in all. Each of their K * N states is scanned as a route of its own.
FUSE_FUNCTION = f"""{HEADER}
FuseStates <first, last, channels> (u, all_selected, all_terms, all_A, taps, all_routes) => (y) {{
    n0 = Constant<value_int = 0>()
    n1 = Constant<value_int = 1>()
    i0 = Constant<value_ints = [0]>()
    i1 = Constant<value_ints = [1]>()
    i2 = Constant<value_ints = [2]>()
    i3 = Constant<value_ints = [3]>()
    rest = Constant<value_ints = [-1]>()
    one = Constant<value_float = 1.0>()
    start = Constant<value_ints: ints = @first>()
    stop = Constant<value_ints: ints = @last>()
    selected = Slice(all_selected, start, stop, i3)
    terms = Slice(all_terms, start, stop, i0)
    A = Slice(all_A, start, stop, i0)
    routes = Slice(all_routes, start, stop, i0)
    K = Shape<end = 1>(A)
    D = Shape<start = 1, end = 2>(A)
    N = Shape<start = 2>(A)
    KN = Mul(K, N)
    R1 = Shape<start = 1, end = 2>(terms)
    R = Sub(R1, i1)
    RN = Add(R, N)
    columns = Add(RN, N)

    by_pixel = Concat<axis = 0>(i0, rest, K, columns)
    pixels = Reshape(selected, by_pixel)
    by_route = Transpose<perm = [0, 2, 1, 3]>(pixels)  # (b, K, L, R + 2N)
    low_rank = Slice(by_route, i0, R, i3)
    weights = Slice(terms, i0, R, i1)
    bias = Slice(terms, R, R1, i1)
    product = MatMul(low_rank, weights)
    raw = Add(product, bias)
    size = Abs(raw)
    negated = Neg(size)
    small = Exp(negated)
    above_one = Add(small, one)
    curve = Log(above_one)
    ramp = Relu(raw)
    delta = Add(ramp, curve)

    count = Squeeze(KN)
    numbers = Range(n0, count, n1)
    owner = Div(numbers, N)
    state_delta = Gather<axis = 1>(delta, owner)  # (b, K * N, L, D)
    state_routes = Gather(routes, owner)
    by_column = Transpose<perm = [0, 2, 3, 1]>(pixels)
    by_state = Concat<axis = 0>(i0, KN, rest, i1)
    B = Slice(by_column, R, RN, i2)
    state_B = Reshape(B, by_state)
    C = Slice(by_column, RN, columns, i2)
    state_C = Reshape(C, by_state)
    A_rows = Transpose<perm = [0, 2, 1]>(A)
    A_shape = Concat<axis = 0>(KN, i1, i1, D)
    state_A = Reshape(A_rows, A_shape)
    B_shape = Shape(state_B)
    ones = Expand(one, B_shape)
    u_shape = Concat<axis = 0>(i0, rest, D)
    u_rows = Reshape(u, u_shape)
    states = {DOMAIN}.SelectiveScan(u_rows, state_delta, state_A, state_B, ones, state_routes)

    area = Shape<start = 1, end = 3>(u)
    as_maps = Concat<axis = 0>(rest, area, D)
    channels_last = Reshape(states, as_maps)
    maps = Transpose<perm = [0, 3, 1, 2]>(channels_last)
    as_kernels = Constant<value_ints = [0, -1, 3, 3]>()
    kernels = Reshape(taps, as_kernels){_FILTERS}
    nearer = Add(filtered0, filtered1)
    fused = Add(nearer, filtered2)
    fused_last = Transpose<perm = [0, 2, 3, 1]>(fused)
    states_shape = Shape(state_delta)
    fused_states = Reshape(fused_last, states_shape)
    read = Mul(fused_states, state_C)
    summed = ReduceSum<keepdims = 0>(read, i1)
    y_shape = Shape(u)
    y = Reshape(summed, y_shape)
}}
"""
STRUCTURE_FUNCTIONS = ROUTES_FUNCTION, FUSE_FUNCTION


def structure_scan_for_onnx(inputs: tuple[Tensor, ...], parts: list[slice]) -> list[Tensor]:
    """Only for tracing. Gives the sum over each part of the routes."""
    u, symbolic = inputs[0], torch.onnx.ops.symbolic
    shape = len(STARTS), u.shape[1] * u.shape[2]
    inputs += (symbolic(f"{DOMAIN}::SerpentineRoutes", [u], dtype=torch.int64, shape=shape, version=1),)
    spans: list[dict] = [{"first": [part.start], "last": [part.stop], "channels": u.shape[3]} for part in parts]
    return [symbolic(f"{DOMAIN}::FuseStates", inputs, span, dtype=u.dtype, shape=u.shape, version=1) for span in spans]
