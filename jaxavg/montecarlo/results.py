"""What a study has found so far."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from jaxavg.montecarlo.engine import Span
from jaxavg.montecarlo.kernel import HEAD
from jaxavg.montecarlo.tally import Tally, power_sums

MAX_DRAWS = 2**28  # two gigabytes


@dataclass
class Results:
    done: np.ndarray  # (cells,) replications finished, which are always the first ones
    moments: np.ndarray  # (6, cells, metrics, estimators, columns) the fields of a `Tally`
    status: np.ndarray  # (cells, estimators) the largest seen
    head: np.ndarray  # (HEAD, cells, metrics, estimators) the first losses; infinite if not seen
    draws: np.ndarray | None  # (reps, cells, metrics, estimators) every loss, if kept

    @classmethod
    def empty(cls, shape: tuple[int, int, int, int], kept: int) -> Results:
        """For (cells, metrics, estimators, columns), with room for `kept` replications."""
        if max(kept * np.prod(shape[:3], dtype=float), 6 * np.prod(shape, dtype=float)) > MAX_DRAWS:
            raise ValueError(
                f"The results would hold more than the limit of {MAX_DRAWS:,} numbers. Use fewer "
                "cells, or fewer replications with keep_draws=True: without it, memory does not "
                "depend on reps."
            )
        return cls(
            np.zeros(shape[0], int),
            np.zeros((len(Tally._fields), *shape)),
            np.zeros((shape[0], shape[2]), int),
            np.full((HEAD, *shape[:3]), np.inf),
            np.empty((kept, *shape[:3])) if kept else None,
        )

    @property
    def tally(self) -> Tally:
        return Tally(*self.moments)

    def add(self, span: Span) -> None:
        cells = span.cells
        columns = span.tallies[0].count.shape[-1]  # cells may differ in their candidates
        where = np.s_[:, cells, ..., :columns]
        self.moments[where] = reduce(Tally.merge, span.tallies, Tally(*self.moments[where]))
        self.status[cells] = np.maximum(self.status[cells], span.status)
        self.done[cells] = span.stop
        if span.start < HEAD:
            first = span.losses[: HEAD - span.start]
            self.head[span.start : span.start + len(first), cells] = first
        if self.draws is not None:
            self.draws[span.start : span.stop, cells] = span.losses

    def fill_draws(self, parts: Iterable[dict[str, np.ndarray]]) -> np.ndarray:
        """Take in stored draws. Returns (cells,) how many each cell then has without a gap."""
        assert self.draws is not None
        reps, cells = self.draws.shape[:2]
        have = np.zeros((reps + 1, cells), bool)
        for part in parts:
            blocks = np.split(part["losses"], np.cumsum(part["stop"] - part["start"])[:-1])
            for cell, (start, block) in enumerate(zip(part["start"], blocks, strict=True)):
                rows = np.arange(start, min(start + len(block), reps))
                self.draws[rows, cell], have[rows, cell] = block[: len(rows)], True
        return have.argmin(axis=0)

    def rewind(self, cell: int, reps: int) -> None:
        """Forget all but the first `reps` kept draws of `cell`."""
        assert self.draws is not None
        estimators, columns = self.moments.shape[-2:]
        # The losses of single candidates are not kept, so their tally has to start again.
        self.done[cell] = reps if columns == estimators else 0
        sums = power_sums(self.draws[: self.done[cell], [cell]], estimators)
        self.moments[:, [cell]] = Tally.from_sums(*sums)
