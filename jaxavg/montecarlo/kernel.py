"""The compiled program of a study: a span of replications in a batch of cells, on every device."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.devices import on_every_device
from jaxavg.backend.options import full_precision
from jaxavg.backend.programs import Program
from jaxavg.montecarlo.chunks import Chunk, fold_chunks
from jaxavg.montecarlo.replication import Outcome


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """How a call's replications and cells are laid out, which is fixed when it is compiled."""

    size: int  # replications in a chunk
    chunks: int  # at most, on each device in one call
    cells: int
    axes: tuple[int | None, ...]  # 0 for the program's constants that differ between the cells


def kernel(layout: Layout, replication: Program, key: Array, start: Array, stop: Array) -> Outcome:
    """The devices take consecutive shares of the replications from `start` to `stop`.

    The losses are (replications, cells, rows, columns), and NaN from `stop` on. The status is
    (devices, cells, estimators), the largest that each device saw.
    """
    with full_precision():
        return on_every_device(partial(_on_device, layout), replication, key, start, stop)


def _on_device(
    layout: Layout, device: Array, replication: Program, key: Array, start: Array, stop: Array
) -> Outcome:
    size, chunks, cells = layout.size, layout.chunks, layout.cells
    table, (estimators,) = replication.shapes.losses.shape, replication.shapes.status.shape
    first = start + jnp.uint32(device) * chunks * size

    def every_cell(index: Array) -> Outcome:
        """The work that the cells have in common, such as most of the draws, is done once."""

        def one_cell(*constants: Array) -> Outcome:
            return replace(replication, constants=list(constants))(key, index)

        return jax.vmap(one_cell, layout.axes, axis_size=cells)(*replication.constants)

    def store(stored: Outcome, chunk: Chunk) -> Outcome:
        losses = jnp.where(chunk.counts[:, None, None, None], chunk.results.losses, np.nan)
        status = jnp.max(chunk.results.status * chunk.counts[:, None, None], axis=0)
        return Outcome(
            stored.losses.at[chunk.number].set(losses), jnp.maximum(stored.status, status)
        )

    empty = Outcome(
        jnp.full((chunks, size, cells, *table), np.nan), jnp.zeros((cells, estimators), jnp.int32)
    )
    count = 1 if chunks == 1 else jnp.minimum((stop - start + size - 1) // size, chunks).astype(int)
    stored = fold_chunks(every_cell, store, empty, start=first, stop=stop, size=size, count=count)
    return Outcome(stored.losses.reshape(-1, cells, *table), stored.status[None])
