"""Points of a box, compared on common draws."""

from typing import NamedTuple

import numpy as np

from jaxavg.montecarlo.search.surface import Surface

_STANDARD_ERRORS = 2  # by which one point must beat another,
_LEAST_GAIN = 0.003  # and this share of its score besides: less is not worth another round


class Scores(NamedTuple):
    """A point's score is that of its lowest case. Higher is better."""

    points: np.ndarray  # (points, d)
    by_case: np.ndarray  # (points, cases)
    by_step: np.ndarray  # (points, steps) independent terms, whose mean is the score
    failed: np.ndarray  # (points,) replications

    @classmethod
    def measure(cls, surface: Surface, points: np.ndarray, steps: int) -> Scores:
        """On new draws. A ratio's terms are those of the delta method."""
        risks, failed = surface.measure(points, steps)
        terms = risks[..., 0]
        if risks.shape[-1] > 1:
            a, b = np.moveaxis(risks.mean(axis=1, keepdims=True), -1, 0)
            b = np.where(b != 0, b, np.nan)
            terms = a / b + (terms - a / b * risks[..., 1]) / b
        terms = surface.objective.sign * terms
        by_case = terms.mean(axis=1)
        return cls(points, by_case, terms[np.arange(len(points)), :, by_case.argmin(1)], failed)

    @property
    def score(self) -> np.ndarray:
        return self.by_case.min(axis=1)

    @property
    def se(self) -> np.ndarray:
        return standard_error(self.by_step)

    @property
    def sound(self) -> np.ndarray:
        return (self.failed == 0) & np.isfinite(self.score)

    @property
    def ranking(self) -> np.ndarray:
        """The best first, and any at which a replication failed last."""
        return np.lexsort((-self.score, self.failed, ~self.sound))

    @property
    def ranked(self) -> np.ndarray:
        return self.points[self.ranking]

    @property
    def ranked_if_sound(self) -> np.ndarray:
        return self.ranked[: self.sound.sum()]

    def at_even_levels(self, count: int) -> np.ndarray:
        """Points whose scores run evenly from the lowest to the highest."""
        score = np.nan_to_num(self.score)
        levels = np.linspace(score.min(), score.max(), count)
        return self.points[abs(score - levels[:, None]).argmin(axis=1)]

    def beats(self, incumbents: int = 1) -> bool:
        """Whether the best point is clearly better than each of the first few."""
        best = self.ranking[0]
        gains = self.by_step[best] - self.by_step[:incumbents]
        needed = _STANDARD_ERRORS * standard_error(gains) + _LEAST_GAIN * abs(self.score[best])
        return bool(np.all((gains.mean(axis=1) > needed) | ~self.sound[:incumbents]))


def standard_error(terms: np.ndarray) -> np.ndarray:
    """Of the mean over the last axis."""
    return terms.std(axis=-1, ddof=1) / terms.shape[-1] ** 0.5
