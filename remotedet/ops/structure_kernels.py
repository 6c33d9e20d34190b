"""The Numba kernels of the structure-aware scan.

Each route turns and mirrors the map so that it starts at the top left and runs along lines. A block of LANES channels
is copied into planes of that frame, one vector a cell, with a rim of zeros for the filter. One state at a time is
scanned into a plane and filtered REACH lines behind. The backward pass scans it again, so no state is ever kept.
"""

from typing import Any, TypeAlias

import numba

from remotedet.ops.serpentine import NEIGHBOURS, REACH
from remotedet.ops.simd import (
    as_pointer,
    broadcast,
    dot,
    flush_denormals,
    load,
    load_float,
    load_index,
    multiply_add,
    prefetch,
    restore_float_mode,
    store,
    store_float,
    take_ticket,
)
from remotedet.ops.tap_jobs import job_type
from remotedet.ops.tap_rows import FLOAT, INDEX, VECTOR, Pointer, correlate_row, filter_row
from remotedet.ops.vector_math import LOG2_E, Vector, exp2, exp_of_negated_magnitude, inlined, sigmoid_of, softplus_of

JOB = job_type(
    "u",  # (batch, L, blocks * LANES), like grad_y
    "selected",  # (batch, L, K, R + 2N)
    "terms",  # (K, blocks, R + 1 + N + TAPS, LANES): the step's weights and bias, A, and the filter
    "frames",  # (K, FRAME)
    "out",  # (groups, batch, L, blocks * LANES): y, or the gradient of u
    "grad_y",  # 0 going forward
    "grad_selected",  # (blocks, batch, L, K, R + 2N)
    "grad_terms",  # (batch, *terms)
    *("scratch", "scratch_stride", "cells"),
    *("batch", "length", "route_count", "blocks", "rank", "states", "groups"),
)
TAPS = len(NEIGHBOURS)
# A frame: its size, its first pixel, the pixels between lines and between cells, and the taps' offsets in a plane.
LINES, LINE_LENGTH, ORIGIN, ACROSS, ALONG, OFFSETS = range(0, 6 * INDEX, INDEX)
MIRRORED_OFFSETS = OFFSETS + TAPS * INDEX
FRAME = MIRRORED_OFFSETS + TAPS * INDEX
# Y is the output or its gradient. Only one line of LINE is used, and going forward only one of DECAY.
U, STEP, Y, STATE, LINE, DECAY, SLOPE, GRAD_FUSED, GRAD_STEP, GRAD_DRIVE = range(10)
FORWARD_PLANES, BACKWARD_PLANES = DECAY + 1, GRAD_DRIVE + 1
AHEAD = 8  # cells by which prefetching leads

Job: TypeAlias = Any
# The scratch holds the planes, then a plane of floats for each column of `selected`. Gradients overwrite B and C.
Planes: TypeAlias = tuple[Pointer, int, Pointer, int]


@inlined
def _plane(planes: Planes, plane: int, cell: int) -> Pointer:
    return planes[0] + (plane * planes[1] + cell * VECTOR)


@inlined
def _column(planes: Planes, column: int, cell: int) -> Pointer:
    return planes[2] + (column * planes[3] + cell * FLOAT)


@inlined
def _clear(address: Pointer, cells: int) -> None:
    for cell in range(cells):
        store(address + cell * VECTOR, broadcast(0.0))


@inlined
def _accumulate(address: Pointer, left: Vector, right: Vector) -> None:
    store(address, multiply_add(left, right, load(address)))


@inlined
def _gather(job: Job, planes: Planes, frame: int, terms: Pointer, image: int, route: int, block: int) -> None:
    length, along = load_index(frame + LINE_LENGTH), load_index(frame + ALONG)
    lines, pitch = load_index(frame + LINES), length + REACH
    rank, columns, backward = job.rank, job.rank + 2 * job.states, job.grad_y != 0
    pixel_size, selected_size = job.blocks * VECTOR, job.route_count * columns * FLOAT
    u, grad_y, selected = job.u + block * VECTOR, job.grad_y + block * VECTOR, job.selected + route * columns * FLOAT
    for line in range(lines):
        pixel = image * job.length + load_index(frame + ORIGIN) + line * load_index(frame + ACROSS)
        first = line * pitch
        for cell in range(first, first + length):
            prefetch(u + (pixel + AHEAD * along) * pixel_size)
            prefetch(selected + (pixel + AHEAD * along) * selected_size)
            store(_plane(planes, U, cell), load(u + pixel * pixel_size))
            store(_plane(planes, Y, cell), load(grad_y + pixel * pixel_size) if backward else broadcast(0.0))
            for column in range(columns):
                value = load_float(selected + pixel * selected_size + column * FLOAT)
                store_float(_column(planes, column, cell), value)
            pixel += along
        for cell in range(first, first + length):
            raw = load(terms + rank * VECTOR)
            for column in range(rank):
                raw = multiply_add(load(terms + column * VECTOR), load_float(_column(planes, column, cell)), raw)
            store(_plane(planes, STEP, cell), raw)
            store(_plane(planes, LINE, cell - first), exp_of_negated_magnitude(raw))
        for cell in range(first, first + length):
            raw, small = load(_plane(planes, STEP, cell)), load(_plane(planes, LINE, cell - first))
            store(_plane(planes, STEP, cell), softplus_of(raw, small))
            if backward:
                store(_plane(planes, SLOPE, cell), sigmoid_of(raw, small))
                store(_plane(planes, GRAD_STEP, cell), broadcast(0.0))
                store(_plane(planes, GRAD_DRIVE, cell), broadcast(0.0))
    rim = REACH * pitch + REACH
    for index in range(1 + backward):
        filtered = _plane(planes, GRAD_FUSED if index else STATE, 0)
        _clear(filtered + -rim * VECTOR, rim)
        for line in range(lines):
            _clear(filtered + (line * pitch + length) * VECTOR, REACH)
        _clear(filtered + lines * pitch * VECTOR, rim)


@inlined
def _scan_and_fuse(job: Job, planes: Planes, frame: int, terms: Pointer, grad_terms: Pointer, n: int) -> None:
    """Add state `n` to the output or, going backward, find the gradients of its C and of the taps."""
    lines, length, backward = load_index(frame + LINES), load_index(frame + LINE_LENGTH), job.grad_y != 0
    pitch, B, C = length + REACH, job.rank + n, job.rank + job.states + n
    A, taps = (job.rank + 1 + n) * VECTOR, (job.rank + 1 + job.states) * VECTOR
    state = broadcast(0.0)
    for line in range(lines + REACH):
        if line < lines:
            first, rate = line * pitch, load(terms + A) * LOG2_E
            decays = _plane(planes, DECAY, 0 if backward else -first)
            for cell in range(first, first + length):
                store(decays + cell * VECTOR, exp2(load(_plane(planes, STEP, cell)) * rate))
            cell, onward = (first + length - 1, -1) if line % 2 else (first, 1)
            for _ in range(length):
                drive = load(_plane(planes, STEP, cell)) * load(_plane(planes, U, cell))
                state = multiply_add(load(decays + cell * VECTOR), state, drive * load_float(_column(planes, B, cell)))
                store(_plane(planes, STATE, cell), state)
                cell += onward
        if line >= REACH:
            first = (line - REACH) * pitch
            states, fused = _plane(planes, STATE, first), _plane(planes, LINE, 0)
            filter_row(fused, states, VECTOR, length, frame + OFFSETS, TAPS, terms + taps, broadcast(0.0))
            for cell in range(first, first + length):
                value, readout = load(fused + (cell - first) * VECTOR), load_float(_column(planes, C, cell))
                if backward:
                    store(_plane(planes, GRAD_FUSED, cell), load(_plane(planes, Y, cell)) * readout)
                    store_float(_column(planes, C, cell), dot(value, load(_plane(planes, Y, cell))))
                else:
                    _accumulate(_plane(planes, Y, cell), value, broadcast(readout))
            if backward:
                grad_fused = _plane(planes, GRAD_FUSED, first)
                correlate_row(grad_terms + taps, grad_fused, states, VECTOR, length, frame + OFFSETS, TAPS)


@inlined
def _unwind(job: Job, planes: Planes, frame: int, terms: Pointer, grad_terms: Pointer, n: int) -> None:
    """Take the gradient of state `n` back through the filter and along the route."""
    lines, length = load_index(frame + LINES), load_index(frame + LINE_LENGTH)
    pitch, B = length + REACH, job.rank + n
    A, taps = (job.rank + 1 + n) * VECTOR, terms + (job.rank + 1 + job.states) * VECTOR
    grad_state = broadcast(0.0)
    for line in range(lines - 1, -1, -1):
        first, direct = line * pitch, _plane(planes, LINE, 0)
        grad_fused = _plane(planes, GRAD_FUSED, first)
        filter_row(direct, grad_fused, VECTOR, length, frame + MIRRORED_OFFSETS, TAPS, taps, broadcast(0.0))
        cell, back = (first, 1) if line % 2 else (first + length - 1, -1)
        grad_A = broadcast(0.0)
        for left in range(length - 1, -1, -1):
            previous = cell + back if left else cell - pitch  # before the first visit lies the rim
            grad_state = grad_state + load(direct + (cell - first) * VECTOR)
            step = load(_plane(planes, STEP, cell))
            _accumulate(_plane(planes, GRAD_DRIVE, cell), grad_state, broadcast(load_float(_column(planes, B, cell))))
            store_float(_column(planes, B, cell), dot(grad_state, step * load(_plane(planes, U, cell))))
            grad_state = grad_state * load(_plane(planes, DECAY, cell))
            grad_exponent = grad_state * load(_plane(planes, STATE, previous))
            _accumulate(_plane(planes, GRAD_STEP, cell), grad_exponent, load(terms + A))
            grad_A = multiply_add(grad_exponent, step, grad_A)
            cell = previous
        store(grad_terms + A, load(grad_terms + A) + grad_A)


@inlined
def _scatter(
    job: Job, planes: Planes, frame: int, terms: Pointer, grad_terms: Pointer, out: int, grad_selected: int
) -> None:
    length, along = load_index(frame + LINE_LENGTH), load_index(frame + ALONG)
    rank, columns, backward = job.rank, job.rank + 2 * job.states, job.grad_y != 0
    pixel_size, selected_size = job.blocks * VECTOR, job.route_count * columns * FLOAT
    for line in range(load_index(frame + LINES)):
        pixel, first = load_index(frame + ORIGIN) + line * load_index(frame + ACROSS), line * (length + REACH)
        for cell in range(first, first + length):
            target, row = as_pointer(out) + pixel * pixel_size, grad_selected + pixel * selected_size
            prefetch(target + AHEAD * along * pixel_size)
            pixel += along
            if not backward:
                store(target, load(target) + load(_plane(planes, Y, cell)))
                continue
            prefetch(row + AHEAD * along * selected_size)
            grad_drive = load(_plane(planes, GRAD_DRIVE, cell))
            _accumulate(target, grad_drive, load(_plane(planes, STEP, cell)))
            grad_step = multiply_add(grad_drive, load(_plane(planes, U, cell)), load(_plane(planes, GRAD_STEP, cell)))
            grad_raw = grad_step * load(_plane(planes, SLOPE, cell))
            store(grad_terms + rank * VECTOR, load(grad_terms + rank * VECTOR) + grad_raw)
            for column in range(columns):
                value = load_float(_column(planes, column, cell))
                if column < rank:
                    _accumulate(grad_terms + column * VECTOR, grad_raw, broadcast(value))
                    value = dot(grad_raw, load(terms + column * VECTOR))
                store_float(row + column * FLOAT, value)


def worker(pointer: Any) -> None:
    """A task takes one block of one image along a group of routes. Tasks share no output."""
    job = numba.carray(pointer, 1)[0]
    scratch = as_pointer(job.scratch) + take_ticket(job.next_thread) * job.scratch_stride
    plane_size, count = job.cells * VECTOR, job.route_count
    floats = scratch + (BACKWARD_PLANES if job.grad_y else FORWARD_PLANES) * plane_size
    terms_size, columns = (job.rank + 1 + job.states + TAPS) * VECTOR, job.rank + 2 * job.states
    mode = flush_denormals()
    while True:
        task = take_ticket(job.next_task)
        if task >= job.tasks:
            break
        image, group, block = task // job.blocks // job.groups, task // job.blocks % job.groups, task % job.blocks
        out = job.out + ((group * job.batch + image) * job.length * job.blocks + block) * VECTOR
        for route in range(group, count, job.groups):
            frame = job.frames + route * FRAME
            rim = REACH * (load_index(frame + LINE_LENGTH) + REACH) + REACH
            planes = scratch + rim * VECTOR, plane_size, floats, job.cells * FLOAT
            terms = as_pointer(job.terms) + (route * job.blocks + block) * terms_size
            grad_terms = as_pointer(job.grad_terms) + ((image * count + route) * job.blocks + block) * terms_size
            _gather(job, planes, frame, terms, image, route, block)
            for n in range(job.states):
                _scan_and_fuse(job, planes, frame, terms, grad_terms, n)
                if job.grad_y:
                    _unwind(job, planes, frame, terms, grad_terms, n)
            rows = job.grad_selected + ((block * job.batch + image) * job.length * count + route) * columns * FLOAT
            _scatter(job, planes, frame, terms, grad_terms, out, rows)
    restore_float_mode(mode)
