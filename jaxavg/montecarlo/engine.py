"""Run the replications of many cells, on every core and device, in bounded memory.

There is no statistics here: how the work is divided changes results only by rounding.

    shape  cells that differ only in the values of traced fields, and so share a program
    batch  cells of one shape that run together
    chunk  replications of a batch that are in memory at once on a device
    span   the consecutive chunks of one call, which come back as sums
    wave   batches whose programs are loaded at the same time
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, groupby
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.stages import Compiled

from jaxavg.backend import devices
from jaxavg.backend.memory_maps import make_room, room_taken
from jaxavg.backend.options import jit_for_chunks
from jaxavg.backend.programs import Program
from jaxavg.backend.threads import one_blas_thread, workers
from jaxavg.montecarlo.chunks import chunk_size, footprint, result_bytes
from jaxavg.montecarlo.grid import by_shape
from jaxavg.montecarlo.kernel import Layout, kernel
from jaxavg.montecarlo.replication import Outcome, trace_replication
from jaxavg.montecarlo.spans import PendingSpan, Span, Wanted

_WAVE = 16  # programs that are loaded at once, at most
_BATCH_CELLS = 64  # more would crowd replications out of a chunk, and share little more work
# Replications in a call, at least, where their results are the bulk of the work. A call's sums are
# as large as the results of 64 replications, however few it has.
_LEAST_SPAN = 256
_SPAN_COST = 16  # the memory that so many results take, as a multiple of `result_bytes`
_QUEUED = 4  # calls for each thread, so that none waits for work


class Batch(NamedTuple):
    """Cells of one shape that run together, from replication `start` on."""

    cells: list[int]
    start: int
    layout: Layout
    replication: Program  # a parameter that differs between cells has them on its first axis
    chunk_bytes: int


@dataclass(frozen=True)
class Engine:
    """`function(cell, key, index)`, for every cell and for each index below `reps`.

    A cell is a pytree that says whether it `has_streams`, such as an `Experiment`. Cells of one
    shape share a compiled program.
    """

    function: Callable[[Any, Array, Array], Outcome]
    cells: list
    key: Array
    reps: int
    chunk: int | None = None
    keep_draws: bool = False
    _traced: dict[int, Program] = field(default_factory=dict)  # by the first cell of each shape

    @cached_property
    def shapes(self) -> list[list[int]]:
        return by_shape(self.cells)

    @cached_property
    def has_streams(self) -> np.ndarray:
        """(cells,) whether each draws from Sobol streams, and not independently."""
        found = np.zeros(len(self.cells), bool)
        for cells in self.shapes:
            found[cells] = self.cells[cells[0]].has_streams
        return found

    def traced(self, first: int) -> Program:
        """One replication of the shape that has this first cell."""
        if first not in self._traced:
            self._traced[first] = trace_replication(self.function, self.cells[first], self.key)
        return self._traced[first]

    def run(self, done: np.ndarray, stop: int, record: Callable[[Span], None]) -> None:
        """Take each cell from `done` replications to `stop`. A cell's spans come in order."""
        unfinished = (cells for cells in self.shapes if done[cells].min() < stop)
        batches = (batch for cells in unfinished for batch in self._batches(cells, done, stop))
        for first in batches:
            with one_blas_thread():
                self._run_together(self._compile_wave(chain([first], batches)), stop, record)

    def _batches(self, cells: list[int], done: np.ndarray, stop: int) -> Iterator[Batch]:
        """Split up the unfinished cells of one shape."""
        traced = self.traced(cells[0])
        bytes_each, results = footprint(traced), result_bytes(traced)
        most = min(devices.cases_in_memory(max(bytes_each, _SPAN_COST * results)), _BATCH_CELLS)
        unfinished = sorted((cell for cell in cells if done[cell] < stop), key=done.__getitem__)
        for start, group in groupby(unfinished, done.__getitem__):
            together = list(group)
            for part in np.array_split(together, -(-len(together) // most)):
                replication, axes = _stack(traced, [self.cells[cell] for cell in part])
                size = chunk_size(traced, self.reps, self.chunk, len(part))
                chunks = 1 if self.chunk or size == 1 else devices.chunks_per_call()
                if not self.chunk:
                    chunks = max(chunks, _LEAST_SPAN * results // (bytes_each * size))
                layout = Layout(size, chunks, len(part), axes)
                chunk_bytes = bytes_each * len(part) * size
                yield Batch(part.tolist(), int(start), layout, replication, chunk_bytes)

    def _compile_wave(self, batches: Iterator[Batch]) -> list[tuple[Batch, Compiled]]:
        """Take as many batches as the process has room for the programs of.

        They are traced in turn, which needs the interpreter, and meanwhile compiled side by side.
        """
        jobs: dict[tuple, Future[Compiled]] = {}
        room, wave = make_room(_WAVE), []
        if jax.process_count() > 1:  # all must run the same batches together
            room = _WAVE
        with workers(devices.compiling_threads()) as submit:
            for batch in batches:
                program = batch.layout, batch.replication.code
                if program not in jobs:
                    lowered = jit_for_chunks(kernel).lower(*self._arguments(batch, 0, 0))
                    jobs[program] = submit(lowered.compile)
                    room -= room_taken(batch.replication.jaxpr)
                wave.append((batch, jobs[program]))
                if room <= 0:
                    break
            return [(batch, job.result()) for batch, job in wave]

    def _run_together(
        self,
        programs: list[tuple[Batch, Compiled]],
        stop: int,
        record: Callable[[Span], None],
    ) -> None:
        """The batches take turns, so that they advance together."""
        threads = devices.running_threads(max(batch.chunk_bytes for batch, _ in programs))
        running = deque[Future[PendingSpan]]()

        def launch(batch: Batch, compiled: Compiled, start: int, end: int) -> PendingSpan:
            outcome = compiled(*self._arguments(batch, start, end))
            wanted = Wanted(bool(self.has_streams[batch.cells[0]]), self.keep_draws)
            span = PendingSpan(batch.cells, start, end, outcome, wanted)
            if threads > 1:
                jax.block_until_ready(span.totals)
            return span

        def calls(batch: Batch, compiled: Compiled) -> Iterator[Future[PendingSpan]]:
            size = batch.layout.size
            chunks = min(batch.layout.chunks, -(-(stop - batch.start) // (size * threads)))
            length = size * chunks * jax.device_count()
            for start in range(batch.start, stop, length):
                yield submit(launch, batch, compiled, start, min(start + length, stop))

        with workers(threads) as submit:
            for call in _in_turn(calls(*program) for program in programs):
                running.append(call)
                if len(running) > _QUEUED * threads:
                    record(running.popleft().result().finished())
            while running:
                record(running.popleft().result().finished())

    def _arguments(self, batch: Batch, start: int, stop: int) -> tuple:
        return batch.layout, batch.replication, self.key, np.uint32(start), np.uint32(stop)


def _stack(traced: Program, cells: list) -> tuple[Program, tuple[int | None, ...]]:
    """The program with the leaves of all these cells, and the axis on which each one varies."""
    columns = list(zip(*map(jax.tree.leaves, cells), strict=True))
    closed_over = traced.constants[: len(traced.constants) - len(columns)]
    same = [all(x is c[0] or np.array_equal(x, c[0]) for x in c) for c in columns]
    leaves = [c[0] if equal else np.stack(c) for c, equal in zip(columns, same, strict=True)]
    axes = [None] * len(closed_over) + [None if equal else 0 for equal in same]
    return replace(traced, constants=[*closed_over, *leaves]), tuple(axes)


def _in_turn[T](sequences: Iterable[Iterator[T]]) -> Iterator[T]:
    queue = deque(sequences)
    while queue:
        if (item := next(sequence := queue.popleft(), None)) is not None:
            yield item
            queue.append(sequence)
