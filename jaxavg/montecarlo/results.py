"""What a study has found so far."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from jaxavg.montecarlo.engine import Chunk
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

    def add(self, chunk: Chunk) -> None:
        cells = chunk.cells
        where = np.s_[:, cells, ..., : chunk.tallies[0].count.shape[-1]]  # cells differ in rivals
        self.moments[where] = reduce(Tally.merge, chunk.tallies, Tally(*self.moments[where]))
        self.status[cells] = np.maximum(self.status[cells], chunk.status)
        self.done[cells] = chunk.stop
        if chunk.start < HEAD:
            first = chunk.losses[: HEAD - chunk.start]
            self.head[chunk.start : chunk.start + len(first), cells] = first
        if self.draws is not None:
            self.draws[chunk.start : chunk.stop, cells] = chunk.losses

    def rewind(self, cell: int, reps: int) -> None:
        """Forget all but the first `reps` kept draws of `cell`."""
        assert self.draws is not None
        estimators, columns = self.moments.shape[-2:]
        # The losses of single candidates are not kept, so their tally has to start again.
        self.done[cell] = reps if columns == estimators else 0
        sums = power_sums(self.draws[: self.done[cell], [cell]], estimators)
        self.moments[:, [cell]] = Tally.from_sums(*sums)
