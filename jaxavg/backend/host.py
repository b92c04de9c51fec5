"""NumPy arrays on their way into JAX, without a needless copy or compile."""

import gc
import math
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

LARGE = 2**20  # numbers from which a copy is felt


def rounded_up(size: int, least: int = 1024) -> int:
    """The next power of two, from `least` on. Sizes that round alike can share a program."""
    return max(least, 1 << (size - 1).bit_length())


def elementwise(f: Callable[[Array], Array], values: np.ndarray) -> Array:
    """f(values), by a program that arrays of nearby sizes share."""
    padded = np.pad(values.ravel(), (0, rounded_up(values.size) - values.size))
    with jax.ensure_compile_time_eval():
        result = np.asarray(f(jax.device_put(padded)))
    return jax.device_put(result[: values.size].reshape(values.shape))


def aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """An array that JAX takes on a CPU without a copy: in row order, and aligned to 64 bytes."""
    size = math.prod(shape)
    if size >= LARGE:
        gc.collect(0)  # or JAX would still hold the one that it took last
    memory = np.empty(size + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][:size].reshape(shape)


def as_floats(array: np.ndarray) -> np.ndarray:
    """`array` in floats. If it is large, NumPy copies it in half the time that JAX would take."""
    ready = array.dtype == float and array.flags.c_contiguous and array.ctypes.data % 64 == 0
    if ready or array.size < LARGE:
        return array.astype(float, copy=False)
    copy = aligned_empty(array.shape)
    copy[...] = array
    return copy
