"""Drive the replications chunk by chunk, on every core and device, in bounded memory."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxavg.backend.jaxprs import largest_array, may_deadlock
from jaxavg.backend.threads import one_blas_thread
from jaxavg.montecarlo.chunks import chunk_size
from jaxavg.montecarlo.design import Design
from jaxavg.montecarlo.kernel import Layout, kernel_for, replication
from jaxavg.montecarlo.tally import Tally

_STEPS = 8
_TALLY_BYTES = 400  # for each loss: the tally holds several copies of those from every step
_WAVE = 16  # programs loaded at once: each takes up to 1,000 of Linux's 65,530 memory maps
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

    @property
    def first(self) -> Any:
        """The first cell's DGP, with the types that its leaves have in `stacked`."""
        dgp, axes = self.stacked
        leaves = [x[0] if a == 0 else x for x, a in zip(jax.tree.leaves(dgp), axes, strict=True)]
        return jax.tree.unflatten(jax.tree.structure(dgp), leaves)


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
        batches = [batch for batch in _batches(self.dgps, done) if batch.start < stop]
        for first in range(0, len(batches), _WAVE):
            if first and len({shape_of(batch.dgps[0]) for batch in batches}) > _WAVE:
                jax.clear_caches()
            with one_blas_thread():
                yield from self._run(batches[first : first + _WAVE], stop)

    def _run(self, batches: list[Batch], stop: int) -> Iterator[Chunk]:
        mesh = Mesh(np.array(jax.devices()), ("reps",))
        # XLA spreads small operations poorly over cores, so each core takes whole chunks. Devices
        # that talk to each other must get their work in one order, so one thread feeds them.
        threads = _cores() if _is_one_cpu(mesh) else 1

        kernel = kernel_for(jax.default_backend())
        layouts = self._compile(kernel, batches, mesh)

        def tasks(batch: Batch, layout: Layout) -> Iterator[tuple[Batch, Layout, int, int]]:
            steps = min(layout.steps, -(-(stop - batch.start) // (layout.size * threads)))
            span = layout.size * steps * mesh.size
            for start in range(batch.start, stop, span):
                yield batch, layout, start, min(start + span, stop)

        def launch(batch: Batch, layout: Layout, start: int, end: int) -> Callable[[], Chunk]:
            result = kernel(layout, *self._arguments(batch, start, end))
            if threads > 1:
                jax.block_until_ready(result)
            return partial(self._fetch, batch.cells, start, end, result)

        # Batches take turns, so that they advance together.
        pool, pending = ThreadPoolExecutor(threads), deque[Future]()
        try:
            for task in _in_turn(map(tasks, batches, layouts, strict=False)):
                pending.append(pool.submit(launch, *task))
                if len(pending) > 4 * threads:
                    yield pending.popleft().result()()
            while pending:
                yield pending.popleft().result()()
        finally:
            pool.shutdown(cancel_futures=True)

    def _arguments(self, batch: Batch, start: int, stop: int) -> tuple:
        return self.design, batch.stacked[0], self._key, np.uint32(start), np.uint32(stop)

    def _compile(self, kernel: Any, batches: list[Batch], mesh: Mesh) -> list[Layout]:
        """Trace in turn, which needs the interpreter, and meanwhile compile side by side."""
        # Processes tune GPU kernels together, so they must compile in one order.
        with ThreadPoolExecutor(_cores() if jax.process_count() == 1 else 1) as pool:
            layouts, jobs = [], []
            for batch in batches:
                layouts.append(self._layout(batch, mesh))
                program = kernel.lower(layouts[-1], *self._arguments(batch, 0, 0))
                jobs.append(pool.submit(program.compile))
            for job in jobs:
                job.result()
        return layouts

    def _layout(self, batch: Batch, mesh: Mesh) -> Layout:
        traced = replication.trace(mesh, self.design, batch.first, jax.random.key(self.seed))
        table, cells = traced.out_info[0].shape, len(batch.cells)
        footprint = max(largest_array(traced.jaxpr), _TALLY_BYTES * math.prod(table)) * cells
        size = min(self.chunk or 0, self.reps) or chunk_size(footprint, self.reps)
        # On CPU each call gets fresh pages, which can cost as much as the work done in them once.
        steps = _STEPS if _is_one_cpu(mesh) and not self.chunk and size > 1 else 1
        axes, looped = batch.stacked[1], may_deadlock(traced.jaxpr)
        return Layout(mesh, size, steps, cells, table, axes, looped, self.keep_draws)

    def _fetch(self, cells: list[int], start: int, stop: int, result: tuple) -> Chunk:
        centres, sums, status, losses = map(np.asarray, result)
        tallies = list(map(Tally.from_sums, centres, sums, strict=False))
        losses = np.concatenate(losses) if self.keep_draws else losses[0]
        return Chunk(cells, start, stop, tallies, status.max(axis=0), losses[: stop - start])


def _in_turn(streams: Iterable[Iterator]) -> Iterator:
    queue = deque(streams)
    while queue:
        if (item := next(stream := queue.popleft(), None)) is not None:
            yield item
            queue.append(stream)


def _is_one_cpu(mesh: Mesh) -> bool:
    return mesh.size == 1 and mesh.devices[0].platform == "cpu"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
