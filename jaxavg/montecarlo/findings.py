"""All that a finished study shows, as labels and arrays that hold none of the user's classes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxavg.montecarlo.best_model import against_best
from jaxavg.montecarlo.labels import Labels
from jaxavg.montecarlo.metrics import Metric
from jaxavg.montecarlo.results import Results
from jaxavg.montecarlo.tally import Tally


class Findings(NamedTuple):
    labels: Labels
    reps: int
    seed: int
    relative_to: Any
    divided: np.ndarray  # (rows,) whether `relative_to` divides it
    pairs: Tally  # (cells, rows, estimators, estimators)
    with_divisor: Tally | None  # (cells, rows, estimators) each beside what `relative_to` names
    draws: np.ndarray | None  # (cells, reps, rows, estimators)

    @classmethod
    def of(
        cls,
        labels: Labels,
        metrics: Sequence[Metric],
        results: Results,
        seed: int,
        relative_to: Any,
        exact_best: np.ndarray | None,
    ) -> Findings:
        """`exact_best` is as `best_model` gives it, if that is what `relative_to` names."""
        tally, lengths = results.tally(), list(map(len, labels.entries))
        with_divisor = None
        if exact_best is not None:
            with_divisor = against_best(tally, exact_best.repeat(lengths, axis=1))
        elif relative_to is not None:
            with_divisor = tally.pick(labels.estimators.index(relative_to))
        divided = np.repeat([m.divided and relative_to is not None for m in metrics], lengths)
        pairs = Tally(*(field[..., : len(labels.estimators)].copy() for field in tally))
        reps = int(results.done[0])
        return cls(
            labels, reps, int(seed), relative_to, divided, pairs, with_divisor, results.draws
        )

    def risks(self) -> Figures:
        own = self.pairs.pick(np.arange(len(self.labels.estimators)))
        means = Figures(*own.difference(0), own.count)
        if self.with_divisor is None:
            return means
        ratios = Figures(*self.with_divisor.ratio(), self.with_divisor.count)
        return Figures(*np.where(self.divided[:, None], ratios, means))

    def differences(self, a: int, b: int) -> Figures:
        """Of the estimators at these places, with a last axis of length 1."""
        pair = Tally(*(field[..., [a], b] for field in self.pairs))
        return Figures(*pair.difference(1), pair.count)


class Figures(NamedTuple):
    """Each is (cells, rows, estimators)."""

    value: np.ndarray
    se: np.ndarray
    succeeded: np.ndarray  # how many replications they rest on
