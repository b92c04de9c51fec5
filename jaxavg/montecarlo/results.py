"""What a study has found so far."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from jaxavg.dgps.sobol import STREAMS
from jaxavg.montecarlo.replication import Outcome
from jaxavg.montecarlo.spans import HEAD, ByStream, PendingSpan, Span, Wanted
from jaxavg.montecarlo.tally import Tally

MAX_NUMBERS = 2**28  # two gigabytes


class Places(NamedTuple):
    """Where a stored study has each cell, row and estimator of this one, and -1 if it has not."""

    cells: np.ndarray
    rows: np.ndarray
    estimators: np.ndarray

    def are_unmoved(self, stored_cells: int) -> bool:
        in_order = all(np.array_equal(found, np.arange(len(found))) for found in self)
        return in_order and len(self.cells) == stored_cells

    def of_losses(self, losses: np.ndarray) -> np.ndarray:
        """Rearrange (..., rows, estimators). What was not stored is infinite."""
        is_stored = (self.rows >= 0)[:, None] & (self.estimators >= 0)
        return np.where(is_stored, losses[..., self.rows[:, None], self.estimators], np.inf)


@dataclass
class Results:
    """The rows are the metrics' entries. The columns are the estimators, then any candidates."""

    has_streams: np.ndarray  # (cells,)
    done: np.ndarray  # (cells,) replications finished, which are always the first ones
    status: np.ndarray  # (cells, estimators) the largest seen
    head: np.ndarray  # (cells, HEAD, rows, estimators) the first losses; infinite if not seen
    draws: np.ndarray | None  # (cells, reps, rows, estimators) every loss, if kept
    # Of independent draws:
    moments: np.ndarray  # (cells, 6, rows, estimators, columns) the fields of a `Tally`
    # Of Sobol streams, as in `ByStream`. Spans with a failure go in `pairs`, and no others do.
    counts: np.ndarray  # (cells, streams)
    sums: np.ndarray  # (cells, streams, rows, columns)
    pairs: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def empty(
        cls, has_streams: np.ndarray, rows: int, estimators: int, columns: int, kept: int = 0
    ) -> Results:
        """With room for `kept` replications."""
        cells, streams = len(has_streams), STREAMS * has_streams.any()
        shapes = {
            "draws": (cells, kept, rows, estimators),
            "moments": (cells, len(Tally._fields), rows, estimators, columns),
            "counts": (cells, streams),
            "sums": (cells, streams, rows, columns),
        }
        if max(math.prod(map(float, shape)) for shape in shapes.values()) > MAX_NUMBERS:
            raise ValueError(
                f"The results would hold more than the limit of {MAX_NUMBERS:,} numbers. Use fewer "
                "cells or metrics, or fewer replications with keep_draws=True: without it, memory "
                "does not depend on reps."
            )
        zeros = {name: np.zeros(shape) for name, shape in shapes.items()}
        return cls(
            has_streams,
            np.zeros(cells, int),
            np.zeros((cells, estimators), int),
            np.full((cells, HEAD, rows, estimators), np.inf),
            zeros["draws"] if kept else None,
            zeros["moments"],
            zeros["counts"],
            zeros["sums"],
        )

    def tally(self) -> Tally:
        """The moments so far. Under Sobol streams they come from the spread between streams."""
        moments, estimators = self.moments.swapaxes(0, 1).copy(), self.status.shape[1]
        if self.has_streams.any():
            counts, sums = self.counts.T[..., None, None, None], self.sums.swapaxes(0, 1)
            parts = counts, sums[..., :estimators, None], sums[..., None, :]
            for moment, found in zip(moments, Tally.between_streams(*parts), strict=True):
                moment[self.has_streams] = found[self.has_streams]
            for cell, pairs in self.pairs.items():
                whole = (pair + part[:, cell] for pair, part in zip(pairs, parts, strict=True))
                moments[:, cell] = Tally.between_streams(*whole)
        return Tally(*moments)

    def add(self, span: Span) -> None:
        cells, losses = span.cells, span.losses.swapaxes(0, 1)
        self._add_sums(span)
        self.status[cells] = np.maximum(self.status[cells], span.status)
        if span.start < HEAD:
            self.head[cells, span.start : span.stop] = losses[:, : HEAD - span.start]
        if self.draws is not None:
            self.draws[cells, span.start : span.stop] = losses

    def _add_sums(self, span: Span) -> None:
        if isinstance(span.sums, ByStream):
            self._add_streams(span.cells, span.sums)
        else:  # cells may differ in their candidates
            where = np.s_[span.cells, ..., : span.sums.count.shape[-1]]
            merged = Tally(*self.moments[where].swapaxes(0, 1)).merge(span.sums)
            self.moments[where] = np.stack(merged, axis=1)
        self.done[span.cells] = span.stop

    def _add_streams(self, cells: list[int], found: ByStream) -> None:
        columns, estimators = found.sums.shape[-1], self.status.shape[1]
        self.sums[cells, ..., columns:] = np.nan  # the candidates that only other cells have
        for place, cell in enumerate(cells):
            if place not in found.pairs:
                self.counts[cell] += found.count
                self.sums[cell, ..., :columns] += found.sums[:, place]
                continue
            if cell not in self.pairs:
                streams, rows, width = self.sums[cell].shape
                self.pairs[cell] = np.zeros((3, streams, rows, estimators, width))
            self.pairs[cell][..., :columns] += found.pairs[place]

    def arrays(self) -> dict[str, np.ndarray]:
        """All but the draws, as a checkpoint stores them."""
        names = "done", "status", "head", "moments", "counts", "sums"
        pairs = {f"pairs-{cell}": pairs for cell, pairs in self.pairs.items()}
        return {name: getattr(self, name) for name in names} | pairs

    def take(self, stored: dict[str, np.ndarray], places: Places) -> None:
        """Begin with the `arrays` of a study that has all these rows and estimators."""
        cells, estimators = np.flatnonzero(places.cells >= 0), places.estimators
        source, rows, width = places.cells[cells], places.rows, stored["moments"].shape[-1]
        columns = np.append(estimators, np.arange(len(estimators), width))
        by_pair = ..., *np.ix_(rows, estimators, columns)
        self.done[cells] = stored["done"][source]
        self.status[cells] = stored["status"][source][:, estimators]
        self.head[cells] = places.of_losses(stored["head"][source])
        self.moments[cells, ..., :width] = stored["moments"][source][by_pair]
        if "sums" in stored and stored["sums"].size:
            self.counts[cells] = stored["counts"][source]
            self.sums[cells, ..., :width] = stored["sums"][source][..., rows[:, None], columns]
            self.sums[cells, ..., width:] = np.nan
        added = [(0, 0)] * 4 + [(0, self.moments.shape[-1] - width)]
        for cell, place in zip(cells.tolist(), source, strict=True):
            if (pairs := stored.get(f"pairs-{place}")) is not None:
                self.pairs[cell] = np.pad(pairs[by_pair], added)

    def fill_draws(self, parts: Iterable[dict[str, np.ndarray]], places: Places) -> np.ndarray:
        """Take in stored draws. Returns (cells,) how many each cell then has without a gap."""
        assert self.draws is not None
        cells, reps = self.draws.shape[:2]
        have = np.zeros((cells, reps + 1), bool)
        for part in parts:
            ends = np.cumsum(part["stop"] - part["start"])
            blocks = np.split(places.of_losses(part["losses"]), ends[:-1])
            for cell in np.flatnonzero(places.cells >= 0):
                start, block = part["start"][places.cells[cell]], blocks[places.cells[cell]]
                rows = np.arange(start, min(start + len(block), reps))
                self.draws[cell, rows], have[cell, rows] = block[: len(rows)], True
        return have.argmin(axis=1)

    def rewind(self, cell: int, reps: int) -> None:
        """Forget all but the first `reps` kept draws of `cell`."""
        assert self.draws is not None
        estimators, columns = self.moments.shape[-2:]
        self.done[cell] = self.moments[cell] = self.counts[cell] = self.sums[cell] = 0
        self.pairs.pop(cell, None)
        if reps and columns == estimators:  # the losses of single candidates are not kept
            outcome = Outcome(
                *jax.device_put((self.draws[cell, :reps, None], self.status[None, [cell]]))
            )
            wanted = Wanted(bool(self.has_streams[cell]), keep_draws=True)
            self._add_sums(PendingSpan([cell], 0, reps, outcome, wanted).finished())
