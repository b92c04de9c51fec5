"""Replications go in chunks, so that memory does not depend on their number."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.devices import cases_in_memory, quickest_chunk
from jaxavg.backend.jaxprs import largest_array
from jaxavg.backend.programs import Program

_BYTES_PER_RESULT = 400  # adding up a replication's results takes several copies of each
_MAX_BYTES = 2**29  # in one array of one replication, which holds several such at once


class Chunk(NamedTuple):
    number: Array
    indices: Array  # (size,) of its replications
    counts: Array  # (size,) False for the padding, which repeats replication 0
    results: Any  # a pytree with `size` on each first axis


def footprint(replication: Program) -> int:
    """The bytes in the largest array that one replication needs."""
    return max(largest_array(replication.jaxpr), result_bytes(replication))


def result_bytes(replication: Program) -> int:
    return _BYTES_PER_RESULT * sum(leaf.size for leaf in jax.tree.leaves(replication.shapes))


def chunk_size(replication: Program, reps: int, chunk: int | None, cells: int = 1) -> int:
    """How many replications to run at once, if the user has not asked for `chunk`."""
    if chunk is not None:
        return min(chunk, reps)
    size = footprint(replication)
    if size > _MAX_BYTES and cases_in_memory(size) == 1:
        raise ValueError(
            f"One replication needs arrays of {size / 1e9:.2f} GB, and the limit is "
            f"{_MAX_BYTES / 1e9:.2f} GB. Use fewer rows or columns, or estimators and metrics that "
            "read no rows. With memory for about ten such arrays, pass chunk=1 to run it anyway."
        )
    return quickest_chunk(size * cells, reps)


def fold_chunks[T](
    replication: Callable[[Array], Any],
    add: Callable[[T, Chunk], T],
    total: T,
    *,
    start: Array | int,
    stop: Array | int,
    size: int,
    count: Array | int,
) -> T:
    """Add `count` chunks of `replication(index)` to `total`, with indices from start to stop.

    In reverse mode too, memory depends on the chunk alone, for each is computed again.
    """

    @partial(jax.checkpoint, prevent_cse=False)
    def step(number: Array, total: T) -> T:
        index = jnp.uint32(start) + jnp.uint32(number) * size + jnp.arange(size, dtype=jnp.uint32)
        counts = index < jnp.uint32(stop)
        return add(total, Chunk(number, index, counts, jax.vmap(replication)(index * counts)))

    return lax.fori_loop(0, count, step, total)


def sum_by_stream(replication: Program, key: Array, reps: int, streams: int, size: int) -> Any:
    """Each result's sum over each stream, on a new first axis. Replication i is in i % streams.

    A result in whole numbers is a status, and gives its largest value instead.
    """
    count = -(-reps // size)

    def add(totals: Any, chunk: Chunk) -> Any:
        member = (chunk.indices % streams == np.arange(streams)[:, None]) & chunk.counts

        def combine(total: Array, values: Array) -> Array:
            if jnp.issubdtype(values.dtype, jnp.integer):
                return jnp.maximum(total, values.max(axis=0))
            return total + jnp.tensordot(member * 1.0, values, 1)

        return jax.tree.map(combine, totals, chunk.results)

    zeros = jax.tree.map(lambda x: jnp.zeros((streams, *x.shape), x.dtype), replication.shapes)
    bounds = {"start": 0, "stop": reps, "size": -(-reps // count), "count": count}
    return fold_chunks(partial(replication, key), add, zeros, **bounds)
