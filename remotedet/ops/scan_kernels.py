"""The Numba kernels of the scan.

A vector holds a block of LANES channels. A route is taken CHUNK visits at a time: the chunk's pixels are gathered
into scratch rows that stay in the first-level cache, each state sweeps over them in turn, and the results are
scattered back. Tasks share no output, so the results do not depend on which thread takes which.
"""

import math
from typing import Any, TypeAlias

import numba
import numpy as np

from remotedet.ops.simd import (
    LANES,
    LINE,
    add_line,
    all_below,
    as_pointer,
    broadcast,
    copy_line,
    dot,
    flush_denormals,
    load,
    load_bfloat16,
    load_float,
    load_index,
    multiply_add,
    prefetch,
    restore_float_mode,
    store,
    store_bfloat16,
    store_float,
    take_ticket,
)
from remotedet.ops.vector_math import (
    LOG2_E,
    LOWEST_POWER,
    Vector,
    exp2,
    exp2_of_parts,
    exp_of_negated_magnitude,
    inlined,
    sigmoid_of,
    softplus_of,
    split_product,
)

CHUNK = 32
FLOAT = 4  # bytes, like every address and stride here
INDEX = 8
VECTOR = LANES * FLOAT
LN_2 = math.log(2)

# A (batch, K, L, width) tensor with contiguous rows. A route stride of zero shares the rows between routes.
ROWS = np.dtype([(name, np.int64) for name in ("address", "batch", "route", "pixel", "item")])
JOB = np.dtype(
    [(name, ROWS) for name in ("u", "delta", "B", "C", "y", "grad_u", "grad_delta", "grad_B", "grad_C")]
    + [
        (name, np.int64)
        for name in (
            "A",  # (K, blocks * LANES, N)
            "grad_A",  # (batch, K, blocks, N, LANES)
            "routes",  # (K, L)
            "checkpoints",  # (batch, K, blocks, chunks, N, LANES), or 0 to keep none
            "scratch",
            "scratch_stride",
            "next_thread",  # the addresses of two counters
            "next_task",
            "batch",
            "route_count",
            "length",
            "blocks",
            "states",
            "softplus",
            "groups",  # tasks in one image: groups of routes going forward, groups of blocks going backward
        )
    ]
)

# A thread's scratch starts with one row of these vectors for each visit. The row is an odd number of vectors long,
# so that a column spreads over the whole cache.
STEP, DRIVE, Y, GRAD_STEP, GRAD_DRIVE, DECAY, PREVIOUS = range(0, 7 * VECTOR, VECTOR)
ROW = 7 * VECTOR
# Then come the chunk's B, C and their gradients, LINE states at a time, and last two vectors for each state:
# its value between chunks, and its rate of decay, A * log2(e).
B_LINE, C_LINE, GRAD_B_LINE, GRAD_C_LINE = range(0, 4 * CHUNK * LINE * FLOAT, CHUNK * LINE * FLOAT)
LINES = 4 * CHUNK * LINE * FLOAT
CARRIED, RATE, SLOT = 0, VECTOR, 2 * VECTOR

Job: TypeAlias = Any
Pointer: TypeAlias = Any
Rows: TypeAlias = Any
Column = tuple[int, int, int]


def scratch_bytes(states: int) -> int:
    return CHUNK * ROW + (states + LINE - 1) // LINE * LINES + states * SLOT


@inlined
def _column(rows: Rows, image: int, route: int, block: int) -> Column:
    """The address of one block's first pixel, the stride between pixels, and the size of an item."""
    return rows.address + image * rows.batch + route * rows.route + block * LANES * rows.item, rows.pixel, rows.item


@inlined
def _at(column: Column, pixel: int) -> int:
    return column[0] + pixel * column[1]


@inlined
def _read(column: Column, pixel: int) -> Vector:
    return load(_at(column, pixel)) if column[2] == FLOAT else load_bfloat16(_at(column, pixel))


@inlined
def _prefetch_block(column: Column, pixel: int) -> None:
    prefetch(_at(column, pixel))
    prefetch(_at(column, pixel) + LANES * column[2] - 1)


@inlined
def _state_offset(n: int) -> int:
    return CHUNK * ROW + n // LINE * LINES + n % LINE * FLOAT


@inlined
def _start_route(job: Job, slots: Pointer, route: int, block: int) -> float:
    """Fill the states' slots. Returns the step below which no decay can underflow."""
    states = job.states
    A = job.A + (route * job.blocks + block) * states * VECTOR
    steepest = -1e-30
    for n in range(states):
        store(slots + n * SLOT + CARRIED, broadcast(0.0))
        for lane in range(LANES):
            rate = load_float(A + (lane * states + n) * FLOAT) * LOG2_E
            # `at_least` would hide a NaN whose sign bit is set.
            store_float(slots + n * SLOT + RATE + lane * FLOAT, abs(rate) if math.isnan(rate) else rate)
            steepest = min(steepest, rate)
    return LOWEST_POWER / steepest


@inlined
def _gather_steps(job: Job, scratch: Pointer, pixels: int, visits: int, u: Column, delta: Column, limit: float) -> bool:
    """Returns whether every step is below the limit."""
    softplus = job.softplus
    for t in range(visits):
        row, raw = scratch + t * ROW, _read(delta, load_index(pixels + t * INDEX))
        store(row + STEP, raw)
        if softplus:
            store(row + DECAY, exp_of_negated_magnitude(raw))
    gentle = True
    for t in range(visits):
        row = scratch + t * ROW
        step = softplus_of(load(row + STEP), load(row + DECAY)) if softplus else load(row + STEP)
        store(row + STEP, step)
        store(row + DRIVE, step * _read(u, load_index(pixels + t * INDEX)))
        gentle &= all_below(step, limit)
    return gentle


@inlined
def _gather_lines(job: Job, scratch: Pointer, pixels: int, visits: int, B: Column, C: Column) -> None:
    for n in range(0, job.states, LINE):
        lines = scratch + _state_offset(n)
        for t in range(visits):
            pixel = load_index(pixels + t * INDEX)
            copy_line(lines + t * LINE * FLOAT + B_LINE, _at(B, pixel) + n * FLOAT)
            copy_line(lines + t * LINE * FLOAT + C_LINE, _at(C, pixel) + n * FLOAT)


@inlined
def _fill_decays(scratch: Pointer, visits: int, rate: Vector, gentle: bool) -> None:
    """A loop of its own: joined to the recurrence, it runs out of registers and outgrows the scheduler's window."""
    if gentle:
        # Nothing needs a floor. Splitting one row ahead shortens each iteration's chain of dependencies.
        rounded, fraction = split_product(load(scratch + STEP), rate)
        for t in range(visits):
            store(scratch + t * ROW + DECAY, exp2_of_parts(rounded, fraction))
            rounded, fraction = split_product(load(scratch + (t + 1) * ROW + STEP), rate)
    else:
        for t in range(visits):
            store(scratch + t * ROW + DECAY, exp2(load(scratch + t * ROW + STEP) * rate))


@inlined
def _sweep(scratch: Pointer, visits: int, n: int, state: Vector) -> Vector:
    """Take state `n` through a chunk, adding its part of the output."""
    lines = scratch + _state_offset(n)
    for t in range(visits):
        row, line = scratch + t * ROW, lines + t * LINE * FLOAT
        state = multiply_add(load(row + DECAY), state, load(row + DRIVE) * load_float(line + B_LINE))
        store(row + Y, multiply_add(state, load_float(line + C_LINE), load(row + Y)))
    return state


@inlined
def _forward_route(job: Job, scratch: Pointer, image: int, route: int, block: int) -> None:
    u, delta = _column(job.u, image, route, block), _column(job.delta, image, route, block)
    B, C = _column(job.B, image, route, 0), _column(job.C, image, route, 0)
    y, adds_to_y = _column(job.y, image, route, block), route > 0 and job.y.route == 0
    length, states = job.length, job.states
    chunks = (length + CHUNK - 1) // CHUNK
    checkpoint = job.checkpoints + ((image * job.route_count + route) * job.blocks + block) * chunks * states * VECTOR
    slots = scratch + (job.scratch_stride - states * SLOT)
    step_limit = _start_route(job, slots, route, block)

    for first in range(0, length, CHUNK):
        pixels, visits = job.routes + (route * length + first) * INDEX, min(CHUNK, length - first)
        gentle = _gather_steps(job, scratch, pixels, visits, u, delta, step_limit)
        _gather_lines(job, scratch, pixels, visits, B, C)
        for t in range(visits):
            store(scratch + t * ROW + Y, broadcast(0.0))
        for n in range(states):
            # No hardware prefetcher follows a route. A few requests before each sweep hide behind its arithmetic.
            t = CHUNK + n
            while t < min(2 * CHUNK, length - first):
                pixel = load_index(pixels + t * INDEX)
                _prefetch_block(u, pixel)
                _prefetch_block(delta, pixel)
                _prefetch_block(y, pixel)
                prefetch(_at(B, pixel))
                prefetch(_at(C, pixel))
                t += states
            _fill_decays(scratch, visits, load(slots + n * SLOT + RATE), gentle)
            state = load(slots + n * SLOT + CARRIED)
            if job.checkpoints:
                store(checkpoint, state)
                checkpoint += VECTOR
            store(slots + n * SLOT + CARRIED, _sweep(scratch, visits, n, state))
        for t in range(visits):
            target, output = _at(y, load_index(pixels + t * INDEX)), load(scratch + t * ROW + Y)
            store(target, load(target) + output if adds_to_y else output)


@inlined
def _replay(scratch: Pointer, visits: int, n: int, state: Vector) -> None:
    """Take state `n` through a chunk again, keeping what `_unwind` needs. Y holds the output's gradient."""
    lines = scratch + _state_offset(n)
    for t in range(visits):
        row, line = scratch + t * ROW, lines + t * LINE * FLOAT
        store(row + PREVIOUS, state)
        state = multiply_add(load(row + DECAY), state, load(row + DRIVE) * load_float(line + B_LINE))
        store_float(line + GRAD_C_LINE, dot(state, load(row + Y)))


@inlined
def _unwind(scratch: Pointer, visits: int, n: int, rate: Vector, grad_state: Vector) -> tuple[Vector, Vector]:
    """Take the gradient of state `n` back through a chunk. Also returns the chunk's part of A's gradient."""
    lines = scratch + _state_offset(n)
    grad_A = broadcast(0.0)
    for t in range(visits - 1, -1, -1):
        row, line = scratch + t * ROW, lines + t * LINE * FLOAT
        grad_state = multiply_add(load(row + Y), load_float(line + C_LINE), grad_state)
        store_float(line + GRAD_B_LINE, dot(grad_state, load(row + DRIVE)))
        store(row + GRAD_DRIVE, multiply_add(grad_state, load_float(line + B_LINE), load(row + GRAD_DRIVE)))
        grad_state = grad_state * load(row + DECAY)
        grad_exponent = grad_state * load(row + PREVIOUS)
        store(row + GRAD_STEP, multiply_add(grad_exponent, rate, load(row + GRAD_STEP)))
        grad_A = multiply_add(grad_exponent, load(row + STEP), grad_A)
    return grad_state, grad_A


@inlined
def _backward_route(job: Job, scratch: Pointer, image: int, route: int, block: int, group: int) -> None:
    u, delta = _column(job.u, image, route, block), _column(job.delta, image, route, block)
    B, C = _column(job.B, image, route, 0), _column(job.C, image, route, 0)
    grad_y, grad_u = _column(job.y, image, route, block), _column(job.grad_u, image, route, block)
    grad_delta = _column(job.grad_delta, image, route, block)
    grad_B = _column(job.grad_B, group * job.batch + image, route, 0)
    grad_C = _column(job.grad_C, group * job.batch + image, route, 0)
    length, states = job.length, job.states
    chunks = (length + CHUNK - 1) // CHUNK
    sequence = (image * job.route_count + route) * job.blocks + block
    grad_A = job.grad_A + sequence * states * VECTOR
    slots = scratch + (job.scratch_stride - states * SLOT)
    step_limit = _start_route(job, slots, route, block)

    for chunk in range(chunks - 1, -1, -1):
        pixels, visits = job.routes + (route * length + chunk * CHUNK) * INDEX, min(CHUNK, length - chunk * CHUNK)
        checkpoint = job.checkpoints + (sequence * chunks + chunk) * states * VECTOR
        gentle = _gather_steps(job, scratch, pixels, visits, u, delta, step_limit)
        _gather_lines(job, scratch, pixels, visits, B, C)
        for t in range(visits):
            store(scratch + t * ROW + Y, load(_at(grad_y, load_index(pixels + t * INDEX))))
            store(scratch + t * ROW + GRAD_STEP, broadcast(0.0))
            store(scratch + t * ROW + GRAD_DRIVE, broadcast(0.0))
        for n in range(states):
            t = n
            while chunk > 0 and t < CHUNK:
                pixel = load_index(pixels + (t - CHUNK) * INDEX)
                _prefetch_block(u, pixel)
                _prefetch_block(delta, pixel)
                _prefetch_block(grad_y, pixel)
                prefetch(_at(B, pixel))
                prefetch(_at(C, pixel))
                t += states
            prefetch(checkpoint + (n - states) * VECTOR)
            prefetch(checkpoint + (n - states + 1) * VECTOR - 1)
            rate = load(slots + n * SLOT + RATE)
            _fill_decays(scratch, visits, rate, gentle)
            _replay(scratch, visits, n, load(checkpoint + n * VECTOR))
            t = n
            while t < visits:
                pixel = load_index(pixels + t * INDEX)
                _prefetch_block(grad_u, pixel)
                _prefetch_block(grad_delta, pixel)
                prefetch(_at(grad_B, pixel))
                prefetch(_at(grad_C, pixel))
                t += states
            grad_state, grad_A_part = _unwind(scratch, visits, n, rate, load(slots + n * SLOT + CARRIED))
            store(slots + n * SLOT + CARRIED, grad_state)
            store(grad_A + n * VECTOR, load(grad_A + n * VECTOR) + grad_A_part)

        for t in range(visits):
            row, pixel = scratch + t * ROW, load_index(pixels + t * INDEX)
            grad_drive = load(row + GRAD_DRIVE)
            earlier_routes = load(_at(grad_u, pixel)) if route else broadcast(0.0)
            store(_at(grad_u, pixel), multiply_add(grad_drive, load(row + STEP), earlier_routes))
            grad_step = multiply_add(grad_drive, _read(u, pixel), load(row + GRAD_STEP) * LN_2)
            if job.softplus:
                raw = _read(delta, pixel)
                grad_step = grad_step * sigmoid_of(raw, exp_of_negated_magnitude(raw))
            if grad_delta[2] == FLOAT:
                store(_at(grad_delta, pixel), grad_step)
            else:
                store_bfloat16(_at(grad_delta, pixel), grad_step)
            for n in range(0, states, LINE):
                line = scratch + _state_offset(n) + t * LINE * FLOAT
                add_line(_at(grad_B, pixel) + n * FLOAT, line + GRAD_B_LINE)
                add_line(_at(grad_C, pixel) + n * FLOAT, line + GRAD_C_LINE)


def forward_worker(pointer: Any) -> None:
    job = numba.carray(pointer, 1)[0]
    scratch = as_pointer(job.scratch) + take_ticket(job.next_thread) * job.scratch_stride
    mode = flush_denormals()
    while True:
        task = take_ticket(job.next_task)
        if task >= job.batch * job.groups * job.blocks:
            break
        image, group, block = task // job.blocks // job.groups, task // job.blocks % job.groups, task % job.blocks
        for route in range(group, job.route_count, job.groups):
            _forward_route(job, scratch, image, route, block)
    restore_float_mode(mode)


def backward_worker(pointer: Any) -> None:
    job = numba.carray(pointer, 1)[0]
    scratch = as_pointer(job.scratch) + take_ticket(job.next_thread) * job.scratch_stride
    mode = flush_denormals()
    while True:
        task = take_ticket(job.next_task)
        if task >= job.batch * job.groups:
            break
        image, group = task // job.groups, task % job.groups
        for route in range(job.route_count):
            for block in range(group * job.blocks // job.groups, (group + 1) * job.blocks // job.groups):
                _backward_route(job, scratch, image, route, block, group)
    restore_float_mode(mode)
