"""The scan as standard ONNX operators, with a node count that does not depend on the length.

Each route is cut into CHUNKS pieces that advance together from a zero state. A short scan then carries the states from
piece to piece, and a second sweep adds what each piece inherited. Nothing is divided by a decay.
"""

import torch
from torch import Tensor

from remotedet.ops.onnx_domain import DOMAIN, HEADER, OPSET
from remotedet.ops.structure_onnx import STRUCTURE_FUNCTIONS

__all__ = ["DOMAIN", "FUNCTIONS", "OPSET", "scan_for_onnx"]

CHUNKS = 32

# The exporter inlines this function. The indexing is here too, because tracing it with free sizes is very slow.
# A route has G chunks of T steps, and b is the batch.
SCAN_FUNCTION = f"""{HEADER}
SelectiveScan (u_map, step_map, A, B_map, C_map, routes) => (y_map) {{
    n0 = Constant<value_int = 0>()
    n1 = Constant<value_int = 1>()
    n2 = Constant<value_int = 2>()
    G = Constant<value_int = {CHUNKS}>()
    axis0 = Constant<value_ints = [0]>()
    axis1 = Constant<value_ints = [1]>()
    sizes = Shape(step_map)
    b = Gather(sizes, axis0)
    K = Gather(sizes, n1)
    L = Gather(sizes, n2)
    last_visit = Sub(L, n1)
    last_step = Div(last_visit, G)
    T = Add(last_step, n1)

    # Visits past the end repeat the last pixel. They come last, so they change no output that is kept.
    steps = Range(n0, T, n1)
    step_column = Unsqueeze(steps, axis1)
    chunks = Range(n0, G, n1)
    chunk_starts = Mul(chunks, T)
    padded_visits = Add(step_column, chunk_starts)
    visits = Min(padded_visits, last_visit)
    by_visit = Transpose(routes)
    pixels = Gather(by_visit, visits)  # (T, G, K)
    route_numbers = Range(n0, K, n1)
    route_starts = Mul(route_numbers, L)
    rows = Add(pixels, route_starts)

    same3 = Constant<value_ints = [0, 0, 0]>()
    row = Constant<value_ints = [1, -1]>()
    column = Constant<value_ints = [-1, 1]>()
    as_rows = Concat<axis = 0>(same3, b, row)
    as_columns = Concat<axis = 0>(same3, b, column)
    u_routed = Unsqueeze(u_map, axis1)
    u = {DOMAIN}.Take(u_routed, pixels, as_rows)  # (T, G, K, b, 1, D)
    step = {DOMAIN}.Take(step_map, rows, as_rows)
    B = {DOMAIN}.Take(B_map, rows, as_columns)  # (T, G, K, b, N, 1)
    C = {DOMAIN}.Take(C_map, rows, as_rows)  # (T, G, K, b, 1, N)
    drive = Mul(step, u)

    whole_step = ReduceSum<keepdims = 0>(step, axis0)
    whole_exponent = Mul(whole_step, A)
    whole_decay = Exp(whole_exponent)
    zeros = Sub(whole_decay, whole_decay)
    # A rides along as a state, because OpenVINO's Scan cannot read from outside its body.
    added, A2, own_y = Scan<num_scan_inputs = 4, body = own(h, A_t, step_t, drive_t, B_t, C_t) => (next, A_on, y_t) {{
        A_on = Identity(A_t)
        exponent = Mul(step_t, A_t)
        decay = Exp(exponent)
        kept = Mul(decay, h)
        new = Mul(B_t, drive_t)
        next = Add(kept, new)
        y_t = MatMul(C_t, next)
    }}>(zeros, A, step, drive, B, C)

    zero = Gather(zeros, n0)
    last, inherited = Scan<num_scan_inputs = 2, body = carry(start, decay_g, added_g) => (end, start_g) {{
        left = Mul(decay_g, start)
        end = Add(left, added_g)
        start_g = Identity(start)
    }}>(zero, whole_decay, added)

    faded, A3, inherited_y = Scan<num_scan_inputs = 2, body = fade(old, A_s, step_s, C_s) => (older, A_off, y_s) {{
        A_off = Identity(A_s)
        fade_exponent = Mul(step_s, A_s)
        fade_decay = Exp(fade_exponent)
        older = Mul(fade_decay, old)
        y_s = MatMul(C_s, older)
    }}>(inherited, A, step, C)
    y = Add(own_y, inherited_y)

    # Where each visit's result lies, and from that each pixel's.
    order = Range(n0, L, n1)
    chunk_of = Div(order, T)
    start_of = Mul(chunk_of, T)
    step_of = Sub(order, start_of)
    step_place = Mul(step_of, G)
    place = Add(step_place, chunk_of)
    first_route_place = Mul(place, K)
    route_column = Unsqueeze(route_numbers, axis1)
    visit_places = Add(first_route_place, route_column)
    pixel_places = ScatterElements<axis = 1>(routes, routes, visit_places)
    y_table = Flatten<axis = 3>(y)
    y_rows = Gather(y_table, pixel_places)  # (K, L, b * D)
    same2 = Constant<value_ints = [0, 0]>()
    rest = Constant<value_ints = [-1]>()
    by_image = Concat<axis = 0>(same2, b, rest)
    y_split = Reshape(y_rows, by_image)
    y_map = Transpose<perm = [2, 0, 1, 3]>(y_split)
}}
"""
TAKE_FUNCTION = f"""
<domain: "{DOMAIN}", opset_import: ["": {OPSET}]>
Take (maps, rows, shape) => (taken) {{
    batch_inside = Transpose<perm = [1, 2, 0, 3]>(maps)
    table = Flatten<axis = 2>(batch_inside)
    flat = Gather(table, rows)
    taken = Reshape(flat, shape)
}}
"""
FUNCTIONS = SCAN_FUNCTION, TAKE_FUNCTION, *STRUCTURE_FUNCTIONS


def scan_for_onnx(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, routes: Tensor, softplus: bool, merge: bool
) -> Tensor:
    """Only for tracing: the result's values come from SCAN_FUNCTION, in the exported file."""
    if softplus:
        delta = delta.relu() + (1 + (-delta.abs()).exp()).log()  # far faster in ONNX Runtime than its Softplus
    inputs = u, delta, A.mT[:, None], B, C, routes
    y = torch.onnx.ops.symbolic(f"{DOMAIN}::SelectiveScan", inputs, dtype=u.dtype, shape=delta.shape, version=1)
    return y.sum(1) if merge else y
