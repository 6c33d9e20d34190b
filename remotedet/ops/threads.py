"""Runs a compiled function on PyTorch's own threads.

A second pool would compete with PyTorch's workers, which spin for a while after each operator. Numba's pool also
resets the OpenMP thread count as it starts, and aborts after a fork or, in its fallback form, on concurrent calls.
"""

import ctypes
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

_Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def run_on_threads(function_address: int, argument_address: int, threads: int) -> None:
    """Call the C function `void f(void *)` on up to `threads` threads at once, without the GIL, and wait."""
    if threads == 1:
        _Worker(function_address)(argument_address)
    elif parallel := _openmp_parallel():
        parallel(function_address, argument_address, threads, 0)
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(threads - 1):
                pool.submit(_Worker(function_address), argument_address)
            _Worker(function_address)(argument_address)


@functools.cache
def _openmp_parallel() -> Callable[[int, int, int, int], None] | None:
    """What `#pragma omp parallel` compiles to, in the OpenMP library that PyTorch is linked against."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    return parallel
