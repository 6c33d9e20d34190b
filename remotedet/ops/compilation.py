"""Compiles a kernel when it is first needed, and caches it on disk."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np

from remotedet.ops import simd, vector_math


@functools.cache
def compile_worker(worker: Callable[[Any], None], job: np.dtype, *also_inlined: ModuleType) -> Any:
    """A C function that takes the address of one `job` record."""
    # Numba's cache watches only the worker's own file, and is filed under this name.
    inlined_source = b"".join(Path(str(module.__file__)).read_bytes() for module in (simd, vector_math, *also_inlined))
    worker.__qualname__ = f"{worker.__name__}_{zlib.crc32(inlined_source):08x}"
    signature = numba.void(numba.types.CPointer(numba.from_dtype(job)))
    try:
        return numba.cfunc(signature, error_model="numpy", cache=True)(worker)
    except (RuntimeError, OSError):  # There is nowhere to write the cache.
        return numba.cfunc(signature, error_model="numpy")(worker)
