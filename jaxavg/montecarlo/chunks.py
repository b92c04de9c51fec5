"""How many replications to run at once, and which."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

_CPU_BYTES = 2**23  # for the largest array of a chunk: the working set then stays in cache
_CPU_REPS = 2048
_DEVICE_SHARE = 24  # a program holds several such arrays at once, and its gradient more
_DEVICE_REPS = 2**20


def chunk_size(replication_bytes: int, reps: int) -> int:
    """Replications per chunk, given the largest array that one of them makes."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        size = min(_CPU_BYTES // replication_bytes, _CPU_REPS)
    else:
        budget = device.memory_stats()["bytes_limit"] // _DEVICE_SHARE
        # A power of two, so that few values of `reps` need a compile of their own.
        fits = 1 << (budget // replication_bytes).bit_length() >> 1
        size = min(fits, _DEVICE_REPS, 1 << int(reps - 1).bit_length())
    return max(size, 1)


def each(f: Callable, looped: bool) -> Callable:
    """`jax.vmap(f)`, or the same by a loop."""
    return (lambda *args: lax.map(lambda a: f(*a), args)) if looped else jax.vmap(f)


def chunk_keys(key: Array, start: Any, size: int, reps: Any) -> tuple[Array, Array, Array]:
    """The keys and indices of `size` replications, and which of them count.

    A replication's key depends on its index alone. Padding repeats replication 0.
    """
    index = jnp.uint32(start) + jnp.arange(size, dtype=jnp.uint32)
    counts = index < jnp.uint32(reps)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, index * counts), index, counts
