"""NumPy arrays that JAX takes on a CPU without a copy: in row order, and aligned to 64 bytes."""

import gc
import math

import numpy as np

_LARGE = 2**20  # numbers from which a copy is felt


def aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape)
    if size >= _LARGE:
        gc.collect(0)  # or JAX would still hold the one that it took last
    memory = np.empty(size + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][:size].reshape(shape)


def as_floats(array: np.ndarray) -> np.ndarray:
    """`array` in floats. If it is large, NumPy copies it in half the time that JAX would take."""
    ready = array.dtype == float and array.flags.c_contiguous and array.ctypes.data % 64 == 0
    if ready or array.size < _LARGE:
        return array.astype(float, copy=False)
    copy = aligned_empty(array.shape)
    copy[...] = array
    return copy
