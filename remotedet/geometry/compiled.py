"""How the kernels are compiled, and the one array type they are compiled for."""

from collections.abc import Callable

import numba
import numpy as np
from numpy.typing import ArrayLike


def kernel(function: Callable) -> Callable:
    # Never parallel: Numba's thread pool would compete with PyTorch's, and resets its thread count.
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(function, nogil=True, error_model="numpy")


def as_boxes(boxes: ArrayLike) -> np.ndarray:
    array = _as_kernel_input(boxes)
    if array.size and (array.ndim != 2 or array.shape[1] != 5):
        raise ValueError(f"boxes must have shape (N, 5), not {array.shape}")
    return array.reshape(-1, 5)


def as_corners(corners: ArrayLike) -> np.ndarray:
    array = _as_kernel_input(corners)
    if array.size and array.shape[1:] not in ((4, 2), (8,)):
        raise ValueError(f"corners must have shape (N, 4, 2), not {array.shape}")
    return array.reshape(-1, 4, 2)


def _as_kernel_input(values: ArrayLike) -> np.ndarray:
    # Numba would compile again for each other dtype or layout, and for read-only arrays.
    array = np.asarray(values, dtype=np.float64, order="C")
    return array if array.flags.writeable else array.copy()
