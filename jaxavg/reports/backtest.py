"""What `backtest` returns."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from jaxavg.reports.study_text import with_errors
from jaxavg.reports.tables import Report, TextTable
lazy from jaxavg.reports.backtest_plot import plot_forecasts


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """What `backtest` found. Printed, it shows each mean squared error with its standard error.

    Estimators are scored on the same rows: those with a response, and a forecast from every one.

    Attributes:
        forecasts: a column per estimator, under the data's index.
        actual: the response in the rows that have a forecast. With `trials`, it is a share.
        causes: laid out as `forecasts`: why each NaN is there, and "" elsewhere.
        horizon: as it was given.

    >>> import jaxavg as ja
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 4, 4, 8, 8, 12]}
    >>> result = ja.backtest({"OLS": ja.OLS()}, "y ~ x", data, first=4)
    >>> result.errors["OLS"].round(6).tolist()
    [-1.5, 1.6]
    """

    forecasts: pd.DataFrame
    actual: pd.Series
    causes: pd.DataFrame
    horizon: int

    @property
    def errors(self) -> pd.DataFrame:
        """`actual` less `forecasts`."""
        return self.forecasts.rsub(self.actual.to_numpy(), axis=0)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per estimator: `estimator`, `value`, `se`, `rows` and `failed`.

        `value` is the mean squared error over the `rows` that are scored, and `se` is Newey and
        West's (1987) standard error of it. `failed` counts the estimator's NaN forecasts.

        >>> import jaxavg as ja
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 4, 4, 8, 8, 12]}
        >>> ja.backtest({"OLS": ja.OLS()}, "y ~ x", data, first=4).table["value"].round(6).tolist()
        [2.405]
        """
        return self._frame(list(self.forecasts), self._losses, self.forecasts.isna().to_numpy())

    def compare(self, a: Any, b: Any) -> pd.DataFrame:
        """The mean of a's squared error less b's, laid out as `table`.

        `value / se` is Diebold and Mariano's (1995) statistic. It is not normal if one model nests
        the other and the window expands (Clark and McCracken 2001).

        Args:
            a, b: the labels of two estimators.

        >>> import jaxavg as ja
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 4, 4, 8, 8, 12]}
        >>> result = ja.backtest({"a": ja.OLS(), "b": ja.OLS()}, "y ~ x", data, first=4)
        >>> result.compare("a", "b")["value"].tolist()
        [0.0]
        """
        labels = list(self.forecasts)
        for label in (a, b):
            if label not in labels:
                raise ValueError(f"There is no estimator {label!r}. Choose from {labels}.")
        pair = [labels.index(a), labels.index(b)]
        failed = self.forecasts.isna().to_numpy()[:, pair].any(axis=1, keepdims=True)
        return self._frame([f"{a} - {b}"], -np.diff(self._losses[:, pair]) + 0.0, failed)

    def plot(self) -> Figure:
        """The forecasts, and each estimator's running total of squared error less the first's.

        >>> import jaxavg as ja
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 4, 4, 8, 8, 12]}
        >>> len(ja.backtest({"OLS": ja.OLS()}, "y ~ x", data, first=4).plot().axes)
        2
        """
        return plot_forecasts(self.forecasts, self.actual, self._losses)

    @property
    def notes(self) -> list[str]:
        """Why forecasts are NaN, with their counts."""
        counts = Counter(cause for row in self.causes.to_numpy() for cause in set(row) if cause)
        return [
            f"Not scored, for want of a forecast: {count:,} of {len(self.causes):,} rows, in "
            f"each because {cause}."
            for cause, count in sorted(counts.items())
        ]

    def __repr__(self) -> str:
        return self._report()

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()

    def _report(self) -> Report:
        value, se, failed = (self.table[[name]].T for name in ("value", "se", "failed"))
        text = with_errors(value, se, failed).T.set_axis(self.forecasts.columns)
        caption = f"Horizon {self.horizon}, over {self.table['rows'].iloc[0]:,} rows"
        table = TextTable.of(text.set_axis(["mean squared error (se)"], axis=1), caption)
        return Report.of(table, *[self.notes] * bool(self.notes))

    @cached_property
    def _losses(self) -> np.ndarray:
        """(rows, estimators) squared errors, and NaN throughout a row that is not scored."""
        squares = self.errors.to_numpy() ** 2
        return np.where(np.isnan(squares).any(axis=1, keepdims=True), np.nan, squares)

    def _frame(self, labels: list[Any], losses: np.ndarray, failed: np.ndarray) -> pd.DataFrame:
        value, se = np.transpose([newey_west(series, self.horizon) for series in losses.T])
        rows = np.sum(~np.isnan(losses), axis=0)
        return pd.DataFrame(
            {"estimator": labels, "value": value, "se": se, "rows": rows, "failed": failed.sum(0)}
        )


def newey_west(series: np.ndarray, horizon: int) -> tuple[float, float]:
    """The mean of a series with gaps, and its standard error under Bartlett's weights.

    Errors overlap for horizon - 1 lags, and the usual 4 (T / 100)^(2/9) come on top of those.
    """
    known = series[~np.isnan(series)]
    if len(known) < 2:
        return known[0] if len(known) else np.nan, np.nan
    lags = horizon - 1 + int(4 * (len(known) / 100) ** (2 / 9))
    # The weighted sum of autocovariances is the mean square of moving sums.
    sums = np.convolve(np.nan_to_num(series - known.mean()), np.ones(lags + 1))
    return known.mean(), np.sqrt(sums @ sums / (lags + 1)) / len(known)
