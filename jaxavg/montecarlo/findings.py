"""All that a finished study shows, as labels and arrays that hold none of the user's classes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxavg.montecarlo.best_model import against_best
from jaxavg.montecarlo.labels import Labels
from jaxavg.montecarlo.metrics import Metric
from jaxavg.montecarlo.results import Results
from jaxavg.montecarlo.summaries import summary
from jaxavg.montecarlo.tally import Tally


class Findings(NamedTuple):
    labels: Labels
    reps: int
    seed: int
    relative_to: Any
    divided: np.ndarray  # (rows,) whether `relative_to` divides it
    has_streams: np.ndarray  # (cells,)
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
        settings = int(results.done[0]), int(seed), relative_to, divided, results.has_streams
        return cls(labels, *settings, pairs, with_divisor, results.draws)

    def risks(self) -> Figures:
        """Each mean loss, or under `relative_to` a ratio of two such means."""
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

    def summaries(self, rows: list[int], statistic: str | float) -> Figures:
        """Of the kept draws in these rows."""
        if self.draws is None:
            raise ValueError("summarise needs every draw: run `simulate` with keep_draws=True.")
        cells = zip(self.draws, self.has_streams, strict=True)
        found = [summary(statistic, draws[:, rows], streams) for draws, streams in cells]
        return Figures(*np.stack(found, axis=1))


class Figures(NamedTuple):
    """Each is (cells, rows, estimators)."""

    value: np.ndarray
    se: np.ndarray
    succeeded: np.ndarray  # how many replications they rest on

    def of_rows(self, rows: list[int]) -> Figures:
        return Figures(*(array[:, rows] for array in self))
