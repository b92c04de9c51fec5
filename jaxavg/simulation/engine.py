"""Drive the replications chunk by chunk, on every core and device, in bounded memory."""

import heapq
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jaxavg.simulation.chunks import chunk_keys, chunk_size
from jaxavg.simulation.design import Design
from jaxavg.simulation.tally import Tally, tally
from jaxavg.simulation.tracing import largest_array

HEAD = 8  # replications whose losses every chunk reports
_BATCH_CELLS = 64  # more would crowd replications out of a chunk, and share little more work


class Chunk(NamedTuple):
    """The results of replications `start` to `stop` in some cells."""

    cells: list[int]
    start: int
    stop: int
    tallies: list[Tally]  # one a device
    status: np.ndarray  # (cells, estimators) the largest seen
    losses: np.ndarray  # (replications, cells, metrics, estimators): all if kept, else a few


@dataclass(frozen=True)
class Batch:
    """Cells of one shape. They share a compiled program, and whatever work they have in common."""

    cells: list[int]
    dgps: list[Any]
    start: int

    @cached_property
    def stacked(self) -> tuple[Any, tuple]:
        """One DGP whose leaves have a leading axis where the cells differ, and those axes."""
        columns = list(zip(*map(jax.tree.leaves, self.dgps), strict=True))
        axes = tuple(None if all(np.array_equal(c[0], x) for x in c) else 0 for c in columns)
        leaves = [
            c[0] if axis is None else np.stack(c) for c, axis in zip(columns, axes, strict=True)
        ]
        return jax.tree.unflatten(jax.tree.structure(self.dgps[0]), leaves), axes


def shape_of(tree: Any) -> tuple:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(np.shape, leaves))


def _batches(dgps: list[Any], done: Iterable[int]) -> Iterator[Batch]:
    groups: dict[tuple, list[int]] = {}
    for cell, (dgp, start) in enumerate(zip(dgps, done, strict=True)):
        groups.setdefault((shape_of(dgp), int(start)), []).append(cell)
    for (_, start), cells in groups.items():
        for part in np.array_split(cells, -(-len(cells) // _BATCH_CELLS)):
            yield Batch(part.tolist(), [dgps[cell] for cell in part], start)


@jax.jit
@jax.default_matmul_precision("highest")
def replicate(design: Design, dgp: Any, key: Array) -> tuple[Array, Array]:
    """`design.replicate`, traced once for all who inspect or run it."""
    return design.replicate(dgp, key)


class _Layout(NamedTuple):
    mesh: Mesh
    size: int  # replications a device
    cells: int
    axes: tuple
    keep_draws: bool


@partial(jax.jit, static_argnums=0)
def _kernel(layout: _Layout, *arguments: Any) -> tuple[Array, Array, Array]:
    """A chunk of replications of every cell in a batch, shared out over the devices."""
    mesh, size, cells, axes, keep_draws = layout

    def on_device(design: Design, dgp: Any, key_data: Array, start: Array, stop: Array) -> tuple:
        first = start + lax.axis_index("reps").astype(jnp.uint32) * size
        keys, _, counts = chunk_keys(jax.random.wrap_key_data(key_data), first, size, stop)
        in_axes = (None, jax.tree.unflatten(jax.tree.structure(dgp), axes), None)
        over_cells = jax.vmap(replicate, in_axes, axis_size=cells)
        losses, status = jax.vmap(over_cells, (None, None, 0))(design, dgp, keys)
        losses = jnp.where(counts[:, None, None, None], losses, np.nan)
        with jax.default_matmul_precision("highest"):
            moments = tally(losses, len(design.estimators))
        worst = jnp.max(status * counts[:, None, None], axis=0)
        shown = losses[: size if keep_draws else HEAD, ..., : len(design.estimators)]
        return lax.all_gather((moments, worst, shown), "reps")

    return jax.shard_map(on_device, mesh=mesh, in_specs=P(), out_specs=P(), check_vma=False)(
        *arguments
    )


@dataclass(frozen=True)
class Engine:
    """The replications of a study. Each depends on the seed and its index alone."""

    design: Design
    dgps: list[Any]  # one a cell
    seed: int
    reps: int
    chunk: int | None
    keep_draws: bool

    @cached_property
    def _key(self) -> np.ndarray:
        """On the host, where every process has the same copy."""
        return np.asarray(jax.random.key_data(jax.random.key(self.seed)))

    def run(self, done: Iterable[int], stop: int) -> Iterator[Chunk]:
        """Take each cell from `done` replications to `stop`. A cell's chunks come in order."""
        devices = jax.devices()
        # XLA spreads small operations poorly over cores, so each core takes whole chunks. Devices
        # that talk to each other must get their work in one order, so one thread feeds them.
        threads = _cores() if len(devices) == 1 and devices[0].platform == "cpu" else 1
        mesh = Mesh(np.array(devices), ("reps",))

        def tasks(batch: Batch) -> Iterator[tuple[Batch, int, int]]:
            size = self._size(batch)
            for start in range(batch.start, stop, size * len(devices)):
                yield batch, size, start

        def launch(batch: Batch, size: int, start: int) -> Callable[[], Chunk]:
            (dgp, axes), end = batch.stacked, min(start + size * len(devices), stop)
            layout = _Layout(mesh, size, len(batch.cells), axes, self.keep_draws)
            result = _kernel(layout, self.design, dgp, self._key, np.uint32(start), np.uint32(end))
            if threads > 1:
                jax.block_until_ready(result)
            return partial(self._fetch, batch.cells, start, end, result)

        # Batches take turns, so that they compile side by side and advance together.
        batches = (batch for batch in _batches(self.dgps, done) if batch.start < stop)
        pool, pending = ThreadPoolExecutor(threads), deque[Future]()
        try:
            for task in heapq.merge(*map(tasks, batches), key=lambda task: task[2]):
                pending.append(pool.submit(launch, *task))
                if len(pending) > 4 * threads:
                    yield pending.popleft().result()()
            while pending:
                yield pending.popleft().result()()
        finally:
            pool.shutdown(cancel_futures=True)

    def _size(self, batch: Batch) -> int:
        if self.chunk:
            return min(self.chunk, self.reps)
        key = jax.random.key(self.seed)
        footprint = largest_array(replicate, self.design, batch.dgps[0], key) * len(batch.cells)
        return chunk_size(footprint, self.reps, jax.local_devices()[0])

    def _fetch(self, cells: list[int], start: int, stop: int, result: tuple) -> Chunk:
        moments, status, losses = map(np.asarray, result)
        tallies = [Tally(*part) for part in moments.astype(float)]
        losses = np.concatenate(losses) if self.keep_draws else losses[0]
        return Chunk(cells, start, stop, tallies, status.max(axis=0), losses[: stop - start])


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
