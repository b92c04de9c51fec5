"""What `regress` returns."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from jaxavg.backend.arguments import require_count
from jaxavg.backend.host import elementwise
from jaxavg.frames.encoding import Encoding
from jaxavg.frames.rows import CompleteRows
from jaxavg.frames.table import PerRow, Table
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.spec import Spec
from jaxavg.reports.coefficients import coefficients, labelled, request_for
from jaxavg.reports.comparison import side_by_side
from jaxavg.reports.intervals import Inference
from jaxavg.reports.naming import Naming, describe
from jaxavg.reports.ranking import best_first, criteria, deltas, ranks
from jaxavg.reports.summary import summarise
from jaxavg.reports.tables import Report
lazy from jaxavg.reports.regression_plot import plot

type Clusters = PerRow | None


@dataclass(frozen=True, eq=False, repr=False)
class Regression:
    """What `regress` returns: a `Fit` with the names of its formula.

    By default its intervals are those of the model with every term, because a chosen or averaged
    model's own standard errors are too small (Hjort and Claeskens 2003, "Frequentist model average
    estimators"). So they are not centred on `coef`. They are computed when first asked for.

    A pickle or a copy holds only the columns of the data that the formula reads.

    Attributes:
        estimator, formula: as they were given.
        fit: the `Fit`, on the complete rows.

    >>> import jaxavg as ja
    >>> data = {"x": [0, 1, 2, 3, 4, None], "y": [1, 4, 4, 8, 8, 9]}
    >>> result = ja.regress(ja.OLS(), "y ~ x", data)
    >>> result
    <Regression: OLS(), 'y ~ x', 5 rows>
    >>> result.nobs, result.dropped
    (5, 1)
    >>> result.coef.round(6).to_dict(), result.inclusion.to_dict()
    ({'Intercept': 1.4, 'x': 1.8}, {'Intercept': 1.0, 'x': 1.0})
    >>> result.fitted.round(6).tolist(), result.residuals.round(6).tolist()
    ([1.4, 3.2, 5.0, 6.8, 8.6], [-0.4, 0.8, -1.0, 1.2, -0.6])
    """

    estimator: Any
    formula: str
    fit: Fit
    spec: Spec
    encoding: Encoding
    rows: CompleteRows
    is_copy: bool = False

    @property
    def coef(self) -> pd.Series:
        """The coefficients by name, led by "Intercept" if there is one."""
        return labelled(self, "estimate", self.fit.intercept, self.fit.coef)

    @property
    def inclusion(self) -> pd.Series:
        """The total weight of the models that hold each column, and 0 if it was aliased."""
        aliased = False if self.fit.aliased is None else self.fit.aliased
        return labelled(self, "inclusion", 1, np.where(aliased, 0, self.fit.inclusion))

    @property
    def nobs(self) -> int:
        """The rows that count: complete, of positive weight, and with at least one trial."""
        return int(np.count_nonzero(self.rows.counted))

    @property
    def dropped(self) -> int:
        """The rows left out for missing values."""
        return len(self.rows.used) - len(self.rows.inputs.y)

    @property
    def fitted(self) -> pd.Series:
        """The fitted mean in the complete rows, under the data's index. With `trials`, a share."""
        index, response = self.rows.table.index[self.rows.used], self.encoding.formula.response
        return pd.Series(np.array(self.fit.fitted), index, name=response.label)

    @property
    def residuals(self) -> pd.Series:
        """The response less `fitted`. With `trials` both are shares, and NaN for no trial."""
        y, trials = self.rows.inputs.y, self.rows.inputs.trials
        return (y if trials is None else y / np.where(trials > 0, trials, np.nan)) - self.fitted

    def predict(
        self,
        data: Any,
        interval: bool = False,
        *,
        offset: PerRow | None = None,
        level: float | None = None,
        cluster: Clusters = None,
        kind: str | None = None,
    ) -> pd.Series | pd.DataFrame:
        """The predicted mean of the response in each row, and NaN where a value is missing.

        Transforms keep what they took from the fitted rows, such as a mean or a spline's knots. An
        offset comes from the new rows. A binomial mean is a probability, whatever the trials.

        Args:
            data: a dataframe with the columns that the terms read, or one row as a Series or dict.
            interval: return `estimate`, with `lower` and `upper` limits for that mean. They are
                made on the scale of the link, and say nothing of a single new response.
            offset: in place of the `offset=` of `regress`, and needed if that was an array: a
                column's name, a value per row, or one number, such as 0 for a rate per unit.
            level, cluster, kind: as in `confint`.

        Raises:
            ValueError: if the fit does not determine the answer, as for a level that it never
                saw, a rank among new rows, or a function that has changed since.

        >>> import jaxavg as ja
        >>> data = {"x": [0, 1, 2, 3, 4], "y": [1, 4, 4, 8, 8]}
        >>> result = ja.regress(ja.OLS(), "y ~ I(x - x.mean())", data)
        >>> result.predict({"x": [10, None]}).round(6).tolist()
        [19.4, nan]
        """
        table, encoding = Table(data), self.encoding
        terms = set(np.compress((np.asarray(self.fit.coef) != 0) | interval, encoding.term_of))
        request, predicted = (
            request_for(self, level, cluster, kind),
            np.full((len(table), 3), np.nan),
        )
        gaps: dict[str, None] = {}
        for rows, X, known in encoding.apply(table, self.rows.table, terms, offset):
            predicted[rows, 0] = self.fit.predict(X, known)
            if interval:
                limits, reasons = self.inference.of_predictor(request, X)
                limits += 0 if known is None else known[:, None]
                predicted[rows, 1:] = elementwise(FAMILIES[self.spec.family].mean, limits)
                gaps |= dict.fromkeys(reasons)
        if interval:
            return _warned(
                pd.DataFrame(predicted, table.index, ["estimate", "lower", "upper"]), gaps
            )
        return pd.Series(predicted[:, 0], table.index, name=encoding.formula.response.label)

    def models(self, top: int | None = 10) -> pd.DataFrame:
        """The models from the best down, indexed by row of `fit.models`.

        For `Select` and `Smoothed` they are all the candidates that competed, as far as the fit
        lists them, and otherwise those of positive weight. `size` counts columns, `terms` lists
        the names, and `model` is a short description. `k` is the rank, intercept included.
        `criterion` is the model's own, and `delta` that less the smallest. Both are NaN where only
        the average has a criterion, as in `MMA`.

        Args:
            top: how many to list at most, or None for all.

        >>> import jaxavg as ja
        >>> data = {"x": [0, 1, 2, 3, 4], "y": [1, 4, 4, 8, 8]}
        >>> ja.regress(ja.OLS(), "y ~ x", data).models()
           weight  size terms model  k  criterion  delta
        0     1.0     1   [x]     x  2       0.72    0.0
        """
        if top is not None:
            require_count("top", top, 1)
        order = best_first(self.fit)[:top]
        models, naming = np.asarray(self.fit.models)[order], Naming.of(self.encoding, self.fit)
        table = {
            "weight": np.asarray(self.fit.weights)[order],
            "size": np.count_nonzero(models, axis=1),
            "terms": [naming.terms(model) for model in models],
            "model": [naming.brief(model) for model in models],
            "k": ranks(self.fit, order, self.rows, self.spec.intercept),
            "criterion": criteria(self.fit)[order],
            "delta": deltas(self.fit)[order],
        }
        return pd.DataFrame(table, order)

    def confint(
        self, level: float | None = None, cluster: Clusters = None, *, kind: str | None = None
    ) -> pd.DataFrame:
        """Confidence intervals for the coefficients, as `lower` and `upper`.

        By default they are the full model's b -+ t se. Then se^2 is the sum of the squared changes
        in b from leaving out each row (HC3; MacKinnon and White 1985), or each cluster (CR3;
        MacKinnon, Nielsen and Webb 2023), and t has n - k degrees of freedom, or one fewer than
        there are clusters. Where the data cannot give an interval it is NaN, with a warning.

        Args:
            level: the probability that an interval covers its coefficient: 0.95 by default.
            cluster: a column's name, or a label for each row of the data. It needs kind "full".
            kind: "full" (the default), "naive", "unconditional" or "own", as in `Intervals`. If
                the estimator is one of those, its kind and level are the defaults.

        >>> import jaxavg as ja
        >>> data = {"x": [0, 1, 2, 3, 4], "y": [1, 4, 4, 8, 8]}
        >>> ja.regress(ja.OLS(), "y ~ x", data).confint(0.9).loc["x"].round(2).to_dict()
        {'lower': 0.82, 'upper': 2.78}
        """
        table, gaps = coefficients(self, request_for(self, level, cluster, kind))
        return _warned(table[["lower", "upper"]], gaps)

    def tidy(
        self, level: float | None = None, cluster: Clusters = None, *, kind: str | None = None
    ) -> pd.DataFrame:
        """A row per coefficient: `estimate`, `inclusion`, and `se`, `lower` and `upper`.

        Args:
            level, cluster, kind: as in `confint`.

        >>> import jaxavg as ja
        >>> data = {"x": [0, 1, 2, 3, 4], "y": [1, 4, 4, 8, 8]}
        >>> ja.regress(ja.OLS(), "y ~ x", data).tidy().loc["x"].round(2).to_dict()
        {'estimate': 1.8, 'inclusion': 1.0, 'se': 0.42, 'lower': 0.48, 'upper': 3.12}
        """
        table, gaps = coefficients(self, request_for(self, level, cluster, kind))
        return _warned(table.drop(columns="sd", errors="ignore"), gaps)

    def summary(
        self, level: float | None = None, cluster: Clusters = None, *, kind: str | None = None
    ) -> Report:
        """The report, as text that a notebook shows as tables.

        It has `tidy`, the leading models, and what was dropped: rows, and aliased columns.

        Args:
            level, cluster, kind: as in `confint`.

        >>> import jaxavg as ja
        >>> data = {"x": [0, 1, 2, 3, 4], "y": [1, 4, 4, 8, 8]}
        >>> ja.regress(ja.OLS(), "y ~ x", data).summary().splitlines()[:3]
        ['OLS()', 'y ~ x', '5 rows; centred R-squared 0.900; criterion 0.72']
        """
        return summarise(self, request_for(self, level, cluster, kind))

    def to_latex(
        self, digits: int = 3, *, kind: str | None = None, cluster: Clusters = None
    ) -> str:
        """A paper's table for the booktabs package: that of `side_by_side`, for this fit alone.

        Args:
            digits, kind, cluster: as in `side_by_side`.

        >>> import jaxavg as ja
        >>> data = {"x": [0, 1, 2, 3, 4], "y": [1, 4, 4, 8, 8]}
        >>> print(*ja.regress(ja.OLS(), "y ~ x", data).to_latex(2).splitlines()[6:8])
        x & 1.80 \\\\  & (0.42) \\\\
        """
        alone = {self.encoding.formula.response.label: self}
        return side_by_side(alone, digits=digits, kind=kind, cluster=cluster).to_latex()

    def plot(self, kind: str | None = None) -> Figure:
        """A matplotlib figure of the fit.

        Args:
            kind: "weights" of the heaviest models, "inclusion" of each term, the "path" of a tuned
                penalty, or "coef" with its intervals. The default suits the estimator.

        >>> import jaxavg as ja
        >>> data = {"x": [0, 1, 2, 3, 4], "y": [1, 4, 4, 8, 8]}
        >>> ja.regress(ja.OLS(), "y ~ x", data).plot("coef").get_suptitle()
        'OLS(): y'
        """
        return plot(self, kind)

    def __repr__(self) -> str:
        return f"<Regression: {describe(self.estimator)}, {self.formula!r}, {self.nobs} rows>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        """The data's other columns serve only `cluster=`, and may be private."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        table = self.rows.table.only(self.encoding.formula.columns)
        return state | {"rows": self.rows._replace(table=table), "is_copy": True}

    @cached_property
    def inference(self) -> Inference:
        """What the reports compute their intervals with, and keep between calls."""
        return Inference(self.estimator, self.fit, self.spec, self.rows)


def _warned(table: pd.DataFrame, gaps: Iterable[str]) -> pd.DataFrame:
    for gap in gaps:
        warnings.warn(gap, stacklevel=3)
    return table
