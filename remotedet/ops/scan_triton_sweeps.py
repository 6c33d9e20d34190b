"""Triton kernels that sweep along the routes: `summarise`, `link` and `emit`.

Each route is cut into segments. `summarise` finds what each segment adds to the state, `link` turns that into the
state that enters each, and `emit` starts from there. The first two also serve the state's gradient, in reverse.

A program of `summarise` or `emit` is one warp on one segment. A thread owns whole channels with all their states,
so threads exchange nothing, and no program reads what another of the same launch writes.

A `Rows` argument is (pointer, image stride, route stride, pixel stride), and its last axis is contiguous. Offsets
are 64-bit, but for those within one route, which have the type OFFSET.
"""

# mypy: ignore-errors

import triton
import triton.language as tl

CHUNK = tl.constexpr(16)  # Visits between checkpoints. Segments are whole chunks.
WARP = tl.constexpr(32)
LOG2_E = tl.constexpr(1.4426950408889634)
LINK_WIDTH = tl.constexpr(128)
LINK_AHEAD = tl.constexpr(16)
CHECK_WIDTH = tl.constexpr(1024)

# Not specialised, so that a new image size compiles nothing. The states' alignment is hidden from Triton too: it
# would load them as vectors, and so spread each channel over several threads.
SIZES = ("count", "length", "channels", "span", "segments")


@triton.jit
def locate(count, channels, BLOCK: tl.constexpr):
    """This program's image, route and block of channels."""
    blocks = (channels + BLOCK - 1) // BLOCK
    scan = tl.program_id(0) // blocks
    return (scan // count).to(tl.int64), (scan % count).to(tl.int64), tl.program_id(0) % blocks


@triton.jit
def first_row(rows, image, route):
    return rows[0] + image * rows[1] + route * rows[2]


@triton.jit
def step_size(raw, SOFTPLUS: tl.constexpr):
    step = raw.to(tl.float32)
    if SOFTPLUS:
        # log(1 + e) = 2 atanh(e / (2 + e)), whose series keeps small steps exact and needs no logarithm.
        e = tl.exp2(-tl.abs(step) * LOG2_E)
        s = e / (2.0 + e)
        q = s * s
        series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
        step = tl.maximum(step, 0.0) + s * series
    return step


@triton.jit
def put(pointers, values, mask, ATOMIC: tl.constexpr):
    if ATOMIC:
        tl.atomic_add(pointers, values, mask, sem="relaxed")
    else:
        tl.store(pointers, values, mask)


@triton.jit
def _look_up(routes, visit, DIRECTION: tl.constexpr, length, GROUP: tl.constexpr):
    """The pixels of a group of visits. Fetched a group early, so that the group waits for memory only once."""
    pixels = ()
    for t in tl.static_range(GROUP):
        pixels += (tl.load(routes + tl.maximum(tl.minimum(visit + DIRECTION * t, length - 1), 0)).to(tl.int32),)
    return pixels


@triton.jit
def _rates(A, route, channels, d, n, STATES: tl.constexpr):
    """A * log2(e) as (states, channels). Loaded a state at a time, or Triton would spread the states over threads."""
    rates = tl.full((n.shape[0], d.shape[1]), 0.0, tl.float32)
    for state in tl.static_range(STATES):
        row = tl.load(A + (route * channels + d) * STATES + state, d < channels, 0.0)
        rates = tl.where(n == state, row.to(tl.float32) * LOG2_E, rates)
    return rates


@triton.jit
def _per_state(row, STATES: tl.constexpr, PADDED: tl.constexpr, ALIGN: tl.constexpr):
    """One pixel's B or C, which every thread loads whole, as vectors."""
    n = tl.arange(0, PADDED)
    pointers = tl.multiple_of(row + n, ALIGN)
    values = tl.load(pointers) if PADDED == STATES else tl.load(pointers, n < STATES, 0.0)
    return values[:, None]


@triton.jit(do_not_specialize=SIZES, do_not_specialize_on_alignment=("added",))
def summarise(
    source,  # Rows of u, or of the result's gradient in REVERSE
    delta,
    A,
    weights,  # Rows of B, or of C in REVERSE
    routes,
    visit_of,  # (K * L + 1,): receives when each pixel is visited, then a zero, for `link` to check
    added,  # (batch, K, segments, N, D)
    elapsed,  # (batch, K, segments, D): the sum of the steps
    count,
    length,
    channels,
    span,
    segments,
    STATES: tl.constexpr,
    PADDED: tl.constexpr,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
    ALIGN: tl.constexpr,
    OFFSET: tl.constexpr,
    SOFTPLUS: tl.constexpr,
    REVERSE: tl.constexpr,
):
    image, route, block = locate(count, channels, BLOCK)
    segment = tl.program_id(1)
    first = segment * span
    end = tl.minimum(first + span, length)
    routes += route * length

    if tl.program_id(0) + segment == 0:
        tl.store(visit_of + count.to(tl.int64) * length, 0)
    blocks = (channels + BLOCK - 1) // BLOCK
    for start in range(first + (image.to(tl.int32) * blocks + block) * WARP, end, tl.num_programs(0) // count * WARP):
        visits = start + tl.arange(0, WARP)
        named = tl.load(routes + visits, visits < end, -1)
        tl.store(visit_of + route * length + named, visits, (named >= 0) & (named < length))

    # Nothing follows the segment at the far end.
    if segment != (0 if REVERSE else segments - 1):
        d = block * BLOCK + tl.arange(0, BLOCK)[None, :]
        n = tl.arange(0, PADDED)[:, None]
        inside = d < channels
        sources, deltas = first_row(source, image, route) + d, first_row(delta, image, route) + d
        weight_rows = first_row(weights, image, route)
        rates = _rates(A, route, channels, d, n, STATES)
        state = tl.full((PADDED, BLOCK), 0.0, tl.float32)
        total = tl.full((1, BLOCK), 0.0, tl.float32)
        upcoming = _look_up(routes, end - 1 if REVERSE else first, -1 if REVERSE else 1, length, GROUP)
        for done in range(0, end - first, GROUP):
            loaded = ()
            for t in tl.static_range(GROUP):
                # The route is not checked yet.
                pixel = tl.minimum(upcoming[t].to(tl.uint32), (length - 1).to(tl.uint32)).to(OFFSET)
                raw = tl.load(deltas + pixel * delta[3], inside, 0.0)
                x = tl.load(sources + pixel * source[3], inside, 0.0)
                loaded += ((raw, x, _per_state(weight_rows + pixel * weights[3], STATES, PADDED, ALIGN)),)
            following = end - 1 - done - GROUP if REVERSE else first + done + GROUP
            upcoming = _look_up(routes, following, -1 if REVERSE else 1, length, GROUP)
            for t in tl.static_range(GROUP):
                step = step_size(loaded[t][0], SOFTPLUS)
                value, weight = loaded[t][1].to(tl.float32), loaded[t][2].to(tl.float32)
                if REVERSE:  # Only this direction meets the route's ragged end.
                    real = done + t < end - first
                    step = tl.where(real, step, 0.0)
                    state = (state + tl.where(real, value, 0.0) * weight) * tl.exp2(step * rates)
                else:
                    state = tl.exp2(step * rates) * state + (step * value) * weight
                total += step
        slot = (image * count + route) * segments + segment
        tl.store(added + (slot * STATES + n) * channels + d, state, inside & (n < STATES))
        tl.store(elapsed + slot * channels + d, total, inside)


@triton.jit(do_not_specialize=("count", "length", "channels", "segments", "batch"))
def link(
    A,
    routes,
    visit_of,  # Its last element becomes 1 if a route is bad.
    added,  # Overwritten with the state that enters each segment.
    elapsed,
    count,
    length,
    channels,
    segments,
    batch,
    STATES: tl.constexpr,
    REVERSE: tl.constexpr,
):
    program = tl.program_id(0).to(tl.int64)

    # Of two visits to one pixel, at most one finds its own number there.
    visit_count = count.to(tl.int64) * length
    if program * CHECK_WIDTH < visit_count:
        index = program * CHECK_WIDTH + tl.arange(0, CHECK_WIDTH)
        visits = index % length
        pixels = tl.load(routes + index, index < visit_count, -1)
        found = tl.load(visit_of + index - visits + pixels, (pixels >= 0) & (pixels < length), -1)
        tl.store(visit_of + visit_count + index * 0, 1, (index < visit_count) & (found != visits))

    width = STATES * channels
    blocks = (width + LINK_WIDTH - 1) // LINK_WIDTH
    scan = program // blocks
    if scan < batch * count:
        column = tl.program_id(0) % blocks * LINK_WIDTH + tl.arange(0, LINK_WIDTH)
        inside, d = column < width, column % channels
        rate = tl.load(A + (scan % count * channels + d) * STATES + column // channels, inside, 0.0)
        rate = rate.to(tl.float32) * LOG2_E
        state = tl.full((LINK_WIDTH,), 0.0, tl.float32)
        for done in range(0, segments, LINK_AHEAD):
            loaded = ()
            for t in tl.static_range(LINK_AHEAD):
                slot = scan * segments + (segments - 1 - done - t if REVERSE else done + t)
                summarised = inside & (done + t < segments - 1)
                pointers = added + slot * width + column
                total = tl.load(elapsed + slot * channels + d, summarised, 0.0)
                loaded += ((pointers, total, tl.load(pointers, summarised, 0.0)),)
            for t in tl.static_range(LINK_AHEAD):
                tl.store(loaded[t][0], state, inside & (done + t < segments))
                state = tl.exp2(loaded[t][1] * rate) * state + loaded[t][2]


@triton.jit(do_not_specialize=SIZES, do_not_specialize_on_alignment=("entering", "checkpoints"))
def emit(
    u,
    delta,
    A,
    B,
    C,
    routes,
    visit_of,
    entering,
    y,  # Rows. If ATOMIC, the routes share them, and they start at zero.
    checkpoints,  # (batch, K, chunks, N, D), or None
    count,
    length,
    channels,
    span,
    segments,
    STATES: tl.constexpr,
    PADDED: tl.constexpr,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
    ALIGN: tl.constexpr,
    OFFSET: tl.constexpr,
    SOFTPLUS: tl.constexpr,
    ATOMIC: tl.constexpr,
):
    image, route, block = locate(count, channels, BLOCK)
    scan, segment = image * count + route, tl.program_id(1)
    d = block * BLOCK + tl.arange(0, BLOCK)[None, :]
    n = tl.arange(0, PADDED)[:, None]
    inside = d < channels
    us, deltas, ys = first_row(u, image, route) + d, first_row(delta, image, route) + d, first_row(y, image, route) + d
    b_rows, c_rows = first_row(B, image, route), first_row(C, image, route)
    routes += route * length
    rates = _rates(A, route, channels, d, n, STATES)
    state = tl.load(entering + ((scan * segments + segment) * STATES + n) * channels + d, inside & (n < STATES), 0.0)
    # With a bad route, visit the pixels in order and write NaN to them all.
    bad = tl.load(visit_of + count.to(tl.int64) * length) != 0
    state = tl.where(bad, float("nan"), state)

    first = segment * span
    upcoming = _look_up(routes, first, 1, length, GROUP)
    for start in range(first, tl.minimum(first + span, length), GROUP):
        if checkpoints is not None:  # noqa: SIM102 (decided when compiling)
            if start % CHUNK.value == 0:
                slot = scan * ((length + CHUNK - 1) // CHUNK) + start // CHUNK.value
                tl.store(checkpoints + (slot * STATES + n) * channels + d, state, inside & (n < STATES))
        loaded = ()
        for t in tl.static_range(GROUP):
            pixel = tl.where(bad, tl.minimum(start + t, length - 1), upcoming[t]).to(OFFSET)
            raw = tl.load(deltas + pixel * delta[3], inside, 0.0)
            x = tl.load(us + pixel * u[3], inside, 0.0)
            b = _per_state(b_rows + pixel * B[3], STATES, PADDED, ALIGN)
            c = _per_state(c_rows + pixel * C[3], STATES, PADDED, ALIGN)
            loaded += ((raw, x, b, c, pixel),)
        upcoming = _look_up(routes, start + GROUP, 1, length, GROUP)
        outputs = ()
        for t in tl.static_range(GROUP):
            step = step_size(loaded[t][0], SOFTPLUS)
            drive = step * loaded[t][1].to(tl.float32)
            state = tl.exp2(step * rates) * state + drive * loaded[t][2].to(tl.float32)
            output = state * loaded[t][3].to(tl.float32)
            outputs += (tl.sum(output, 0)[None, :] if STATES > 1 else output,)
        for t in tl.static_range(GROUP):
            put(ys + loaded[t][4] * y[3], outputs[t], inside & (start + t < length), ATOMIC)
