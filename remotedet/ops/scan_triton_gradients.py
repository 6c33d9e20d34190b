"""Triton kernels for the scan's gradients: `differentiate`, then `collect`.

A program of `differentiate` is one warp on one segment, with a channel to each thread. It takes the chunks from the
far end, and for one state at a time recomputes the chunk's states into registers and walks back through them.
Tuples hold one value a visit: unlike the axis of a tensor, they cannot be spread over threads.
"""

# mypy: ignore-errors
# ruff: noqa: RUF005 - Triton compiles no starred expression in a tuple.

import triton
import triton.language as tl

from remotedet.ops.scan_triton_sweeps import CHUNK, LOG2_E, SIZES, WARP, first_row, locate, put, step_size


@triton.jit
def _fold(low, high, lane, BIT: tl.constexpr):
    """Add lanes in pairs that differ in BIT. Lanes without it keep a sum of `low`, and the others one of `high`.

    Five rounds leave the totals of 32 values in the 32 lanes, for 31 shuffles where separate sums take 160.
    """
    upper = (lane & BIT) != 0
    return tl.where(upper, high, low) + tl.gather(tl.where(upper, low, high), lane ^ BIT, 0)


@triton.jit
def _fold_halves(values, lane, HALF: tl.constexpr):
    folded = ()
    for t in tl.static_range(HALF):
        folded += (_fold(values[t], values[t + HALF], lane, HALF),)
    return folded


@triton.jit
def _load_chunk(pixels, deltas, delta_stride, us, u_stride, inside):
    """Each visit's pixel, delta and u."""
    loaded = ()
    for t in tl.static_range(CHUNK):
        pixel = tl.gather(pixels, tl.full((WARP,), t, tl.int32), 0)
        raw = tl.load(deltas + pixel * delta_stride, inside, 0.0)
        loaded += ((pixel, raw, tl.load(us + pixel * u_stride, inside, 0.0)),)
    return loaded


@triton.jit
def _fetch(pointers, n, channels, inside, resumed):
    """What state `n` needs for a chunk: A, B, C, the state, its gradient, and the gradient of A so far."""
    offset = n * channels
    return (
        tl.load(pointers[0] + n, inside, 0.0),
        tl.load(pointers[1] + n),
        tl.load(pointers[2] + n),
        tl.load(pointers[3] + offset, inside, 0.0),
        tl.load(pointers[4] + offset, inside, 0.0),
        tl.load(pointers[5] + offset, inside & resumed, 0.0),
    )


@triton.jit(do_not_specialize=SIZES)
def differentiate(
    u,
    delta,
    A,
    B,
    C,
    grad_y,
    routes,
    visit_of,
    checkpoints,
    grad_states,  # (batch, K, segments, N, D), from `link`. Each thread carries its own elements from chunk to chunk.
    grad_u,  # Rows. If ATOMIC, the routes share them, and they start at zero.
    grad_delta,  # (batch, K, L, D)
    grad_A,  # Like grad_states: each segment's share
    shares,  # (batch, K, chunks, blocks, N, WARP): each block's share of a chunk's gradients of B, then of C
    count,
    length,
    channels,
    span,
    segments,
    STATES: tl.constexpr,
    OFFSET: tl.constexpr,
    SOFTPLUS: tl.constexpr,
    ATOMIC: tl.constexpr,
):
    image, route, block = locate(count, channels, WARP)
    scan, segment = image * count + route, tl.program_id(1)
    lane = tl.arange(0, WARP)
    d = block * WARP + lane
    inside = d < channels
    bad = tl.load(visit_of + count.to(tl.int64) * length) != 0
    chunks = (length + CHUNK - 1) // CHUNK
    first = segment * (span // CHUNK)
    last = tl.minimum(first + span // CHUNK, chunks) - 1
    carried = (scan * segments + segment) * STATES * channels + d
    us, deltas = first_row(u, image, route) + d, first_row(delta, image, route) + d
    grad_ys, grad_us = first_row(grad_y, image, route) + d, first_row(grad_u, image, route) + d
    grad_deltas = grad_delta + scan * length * channels + d
    routes += route * length

    for done in range(0, last - first + 1):
        chunk = last - done
        left = length - chunk * CHUNK
        # Lane t holds the pixel of visit t, and later its B and C. A gather hands them to the whole warp.
        visits = tl.minimum(chunk * CHUNK + lane % CHUNK, length - 1)
        pixels = tl.where(bad, visits, tl.load(routes + visits).to(tl.int32)).to(OFFSET)
        loaded = _load_chunk(pixels, deltas, delta[3], us, u[3], inside)
        pointers = (
            A + (route * channels + d) * STATES,
            first_row(B, image, route) + pixels * B[3],
            first_row(C, image, route) + pixels * C[3],
            checkpoints + (scan * chunks + chunk) * STATES * channels + d,
            grad_states + carried,
            grad_A + carried,
        )
        share = shares + ((scan * chunks + chunk) * ((channels + WARP - 1) // WARP) + block) * STATES * WARP + lane
        fetched = _fetch(pointers, 0, channels, inside, done > 0)

        steps, drives, grad_outputs, grad_steps, grad_drives = (), (), (), (), ()
        for t in tl.static_range(CHUNK):
            real = inside & (t < left)
            grad_outputs += (tl.load(grad_ys + loaded[t][0] * grad_y[3], real, 0.0).to(tl.float32),)
        for t in tl.static_range(CHUNK):
            steps += (tl.where(t < left, step_size(loaded[t][1], SOFTPLUS), 0.0),)
            drives += (steps[t] * loaded[t][2].to(tl.float32),)
            grad_steps += (tl.full((WARP,), 0.0, tl.float32),)
            grad_drives += (tl.full((WARP,), 0.0, tl.float32),)

        for n in range(STATES):
            rate, chunk_b, chunk_c = fetched[0].to(tl.float32), fetched[1].to(tl.float32), fetched[2].to(tl.float32)
            states, grad_rate = (tl.where(bad, float("nan"), fetched[3]),), fetched[5]
            grad_state = tl.where(bad, float("nan"), fetched[4])
            if STATES > 1:  # The next state's loads run behind this one's arithmetic.
                fetched = _fetch(pointers, tl.minimum(n + 1, STATES - 1), channels, inside, done > 0)
            rate_base2 = rate * LOG2_E
            decays, bs = (), ()
            for t in tl.static_range(CHUNK):
                decays += (tl.exp2(steps[t] * rate_base2),)
                bs += (tl.gather(chunk_b, tl.full((WARP,), t, tl.int32), 0),)
                states += (decays[t] * states[t] + drives[t] * bs[t],)
            new_steps, new_drives, sums = (), (), ()
            for t in tl.static_range(CHUNK - 1, -1, -1):
                grad_state += grad_outputs[t] * tl.gather(chunk_c, tl.full((WARP,), t, tl.int32), 0)
                sums = (_fold(grad_state * drives[t], states[t + 1] * grad_outputs[t], lane, CHUNK),) + sums
                new_drives = (grad_drives[t] + grad_state * bs[t],) + new_drives
                grad_state *= decays[t]
                grad_exponent = grad_state * states[t]
                new_steps = (grad_steps[t] + grad_exponent * rate,) + new_steps
                grad_rate += grad_exponent * steps[t]
            grad_steps, grad_drives = new_steps, new_drives
            totals = _fold_halves(_fold_halves(_fold_halves(sums, lane, 8), lane, 4), lane, 2)
            tl.store(share + n * WARP, _fold(totals[0], totals[1], lane, 1))
            tl.store(grad_states + carried + n * channels, grad_state, inside)
            tl.store(grad_A + carried + n * channels, grad_rate, inside)

        if STATES > 1:  # Loading these again frees their registers for the loop above.
            pixels = tl.where(bad, visits, tl.load(routes + visits).to(tl.int32)).to(OFFSET)
            loaded = _load_chunk(pixels, deltas, delta[3], us, u[3], inside)
        for t in tl.static_range(CHUNK):
            real = inside & (t < left)
            grad_step = grad_steps[t] + grad_drives[t] * loaded[t][2].to(tl.float32)
            if SOFTPLUS:
                x = loaded[t][1].to(tl.float32)
                e = tl.exp2(-tl.abs(x) * LOG2_E)
                grad_step *= tl.where(x > 0, 1.0, e) / (1.0 + e)
            tl.store(grad_deltas + loaded[t][0] * channels, grad_step, real)
            put(grad_us + loaded[t][0] * grad_u[3], grad_drives[t] * steps[t], real, ATOMIC)


@triton.jit(do_not_specialize=("count", "length", "blocks"))
def collect(
    shares,
    routes,
    visit_of,
    grad_B,  # (batch, K, L, N)
    grad_C,
    count,
    length,
    blocks,
    STATES: tl.constexpr,
    PADDED: tl.constexpr,
):
    """Add up the blocks' shares of one chunk, always in the same order, and hand them to its pixels."""
    program = tl.program_id(0).to(tl.int64)
    chunks = (length + CHUNK - 1) // CHUNK
    scan = program // chunks
    lane = tl.arange(0, WARP)[:, None]
    n = tl.arange(0, PADDED)[None, :]
    total = tl.full((WARP, PADDED), 0.0, tl.float32)
    for block in range(0, blocks):
        total += tl.load(shares + ((program * blocks + block) * STATES + n) * WARP + lane, n < STATES, 0.0)
    visits = program % chunks * CHUNK + lane % CHUNK
    bad = tl.load(visit_of + count.to(tl.int64) * length) != 0
    pixels = tl.where(bad, visits, tl.load(routes + scan % count * length + visits, visits < length, 0))
    offsets, real = (scan * length + pixels) * STATES + n, (visits < length) & (n < STATES)
    tl.store(grad_B + offsets, total, real & (lane < CHUNK))
    tl.store(grad_C + offsets, total, real & (lane >= CHUNK))
