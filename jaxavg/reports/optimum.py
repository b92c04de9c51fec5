"""The result of a search."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxavg.dgps.base import DGP
from jaxavg.montecarlo.search.box import Box
from jaxavg.reports.study_text import with_errors
lazy from jaxavg.reports.optimum_plot import plot_search

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Question = Literal["Worst case", "Least risk", "Least worst case", "Crossing"]

_COLUMNS = ("round", "value", "se", "failed")
_PRINTED = 12  # entries, at most


class Round(NamedTuple):
    """The points that one round of a search compared."""

    points: np.ndarray  # (points, entries)
    value: np.ndarray
    se: np.ndarray
    failed: np.ndarray

    def after(self, entries: np.ndarray) -> Round:
        """With these entries in front of every point's."""
        shared = np.tile(entries, (len(self.points), 1))
        return self._replace(points=np.hstack([shared, self.points]))


@dataclass(frozen=True, eq=False, repr=False)
class Optimum:
    """What `worst_case`, `tune` or `crossing` found.

    Attributes:
        dgp: the worst case, or the DGP at the crossing. After `tune` without `against`, as given.
        estimator: the tuned estimator. Otherwise as given, and for a crossing `a`.
        value: the risk there, on draws that played no part in the search. For a crossing, the
            parameter.
        se: the standard error of `value`.
        settled: whether the search ended because it found nothing better.
        point: the numbers that were searched, by name.
        history: a row for each point that a round compared: `round`, the point's entries, and
            `value`, `se` and `failed`. For a crossing, `value` is a's risk less b's.
        question: which of them was asked, as it is printed.

    >>> import jaxavg as ja
    >>> dgp = ja.LinearDGP(n=20, beta=[1])
    >>> worst = ja.worst_case(dgp, ja.OLS(), over={"sigma": (1, 2)}, reps=1000)
    >>> worst.point, list(worst.history)
    ({'sigma': 2.0}, ['round', 'sigma', 'value', 'se', 'failed'])
    """

    dgp: DGP
    estimator: Any
    value: float
    se: float
    settled: bool
    point: dict[str, float]
    history: pd.DataFrame
    question: Question

    @classmethod
    def of(
        cls,
        question: Question,
        dgp: DGP,
        estimator: Any,
        *,
        value: float,
        se: float,
        settled: bool,
        point: Mapping[Box, np.ndarray],
        rounds: Sequence[Round],
    ) -> Optimum:
        """From a search's own records. `point` has the best one of each box."""
        names = _names(list(point))
        entries = dict(zip(names, np.hstack(list(point.values())).tolist(), strict=True))
        points, *figures = map(np.concatenate, zip(*rounds, strict=True))
        numbers = np.repeat(range(1, len(rounds) + 1), [len(each.value) for each in rounds])
        columns = zip([*names, *_COLUMNS[1:]], [*points.T, *figures], strict=True)
        history = pd.DataFrame({"round": numbers} | dict(columns))
        return cls(dgp, estimator, float(value), float(se), settled, entries, history, question)

    def plot(self) -> Figure:
        """The points in `history` against each entry, and by round, with the result marked.

        >>> import jaxavg as ja
        >>> dgp = ja.LinearDGP(n=20, beta=[1])
        >>> figure = ja.worst_case(dgp, ja.OLS(), over={"sigma": (1, 2)}, reps=1000).plot()
        >>> [panel.get_xlabel() for panel in figure.axes]
        ['sigma', 'round']
        """
        is_crossing = self.question == "Crossing"
        return plot_search(self.history, self.point, None if is_crossing else self.value)

    def __repr__(self) -> str:
        figure = with_errors(*(pd.DataFrame([x]) for x in (self.value, self.se, 0))).iat[0, 0]
        entries = [f"{name} = {value:.4g}" for name, value in self.point.items()]
        if len(entries) > _PRINTED:
            entries = [*entries[: _PRINTED // 2], "...", *entries[-_PRINTED // 2 :]]
        warning = "" if self.settled else "\nThe search has not settled."
        return f"{self.question}: {figure}\nat {', '.join(entries)}{warning}"


def _names(boxes: Sequence[Box]) -> list[str]:
    """Of the entries. One that two columns would share gets its class in front."""
    owned = [(type(box.owner).__name__, name) for box in boxes for name in box.names]
    uses = Counter([*_COLUMNS, *(name for _, name in owned)])
    return [name if uses[name] == 1 else f"{owner}.{name}" for owner, name in owned]
