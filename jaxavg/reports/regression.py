"""What `regress` returns."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.figure import Figure

from jaxavg.backend.arguments import require_count
from jaxavg.backend.host import elementwise
from jaxavg.estimators.intervals import Intervals
from jaxavg.frames.encoding import Encoding
from jaxavg.frames.formula import INTERCEPT
from jaxavg.frames.rows import CompleteRows
from jaxavg.frames.table import Table
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.spec import Spec
from jaxavg.reports.intervals import Inference, Request
from jaxavg.reports.naming import Naming, describe
from jaxavg.reports.summary import summarise
from jaxavg.reports.tables import Report
lazy from jaxavg.reports.regression_plot import plot

type Clusters = str | ArrayLike | None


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
        return self._labelled("estimate", self.fit.intercept, self.fit.coef)

    @property
    def inclusion(self) -> pd.Series:
        """The total weight of the models that hold each column, and 0 if it was aliased."""
        aliased = False if self.fit.aliased is None else self.fit.aliased
        return self._labelled("inclusion", 1, np.where(aliased, 0, self.fit.inclusion))

    @property
    def nobs(self) -> int:
        """The rows that count: complete, and of positive weight."""
        weight = self.rows.weight
        return len(self.rows.y) if weight is None else int(np.count_nonzero(weight))

    @property
    def dropped(self) -> int:
        """The rows left out for missing values."""
        return len(self.rows.used) - len(self.rows.y)

    @property
    def fitted(self) -> pd.Series:
        """The fitted mean in the complete rows, under the data's index."""
        index, response = self.rows.table.index[self.rows.used], self.encoding.formula.response
        return pd.Series(np.array(self.fit.fitted), index, name=response.label)

    @property
    def residuals(self) -> pd.Series:
        """The response less `fitted`."""
        return self.rows.y - self.fitted

    def predict(
        self,
        data: Any,
        interval: bool = False,
        *,
        level: float | None = None,
        cluster: Clusters = None,
        kind: str | None = None,
    ) -> pd.Series | pd.DataFrame:
        """The predicted mean of the response in each row, and NaN where a value is missing.

        Transforms keep what they took from the fitted rows, such as a mean or a spline's knots.

        Args:
            data: a dataframe with the columns that the terms read, or one row as a Series or dict.
            interval: return `estimate`, with `lower` and `upper` limits for that mean. They are
                made on the scale of the link, and say nothing of a single new response.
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
        request, predicted = self._request(level, cluster, kind), np.full((len(table), 3), np.nan)
        gaps: dict[str, None] = {}
        for rows, X in encoding.apply(table, self.rows.table, terms):
            predicted[rows, 0] = self.fit.predict(X)
            if interval:
                limits, reasons = self._inference.of_predictor(request, X)
                predicted[rows, 1:] = elementwise(FAMILIES[self.spec.family].mean, limits)
                gaps |= dict.fromkeys(reasons)
        if interval:
            return _warned(
                pd.DataFrame(predicted, table.index, ["estimate", "lower", "upper"]), gaps
            )
        return pd.Series(predicted[:, 0], table.index, name=encoding.formula.response.label)

    def models(self, top: int | None = 10) -> pd.DataFrame:
        """The models of positive weight, heaviest first, indexed by row of `fit.models`.

        `size` counts columns, `terms` lists the names, and `model` is a short description.

        Args:
            top: how many to list at most, or None for all.

        >>> import jaxavg as ja
        >>> data = {"x": [0, 1, 2, 3, 4], "y": [1, 4, 4, 8, 8]}
        >>> ja.regress(ja.OLS(), "y ~ x", data).models()
           weight  size terms model
        0     1.0     1   [x]     x
        """
        if top is not None:
            require_count("top", top, 1)
        weights = np.asarray(self.fit.weights)
        order = np.argsort(-weights, kind="stable")[: np.sum(weights > 0)][:top]
        models = np.asarray(self.fit.models)[order]
        table = {
            "weight": weights[order],
            "size": np.count_nonzero(models, axis=1),
            "terms": [self._naming.terms(model) for model in models],
            "model": [self._naming.brief(model) for model in models],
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
        table, gaps = self._tidy(self._request(level, cluster, kind))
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
        return _warned(*self._tidy(self._request(level, cluster, kind)))

    def summary(
        self, level: float | None = None, cluster: Clusters = None, *, kind: str | None = None
    ) -> Report:
        """The report, as text that a notebook shows as tables.

        It has `tidy`, the heaviest models, and what was dropped: rows, and aliased columns.

        Args:
            level, cluster, kind: as in `confint`.

        >>> import jaxavg as ja
        >>> data = {"x": [0, 1, 2, 3, 4], "y": [1, 4, 4, 8, 8]}
        >>> ja.regress(ja.OLS(), "y ~ x", data).summary().splitlines()[:3]
        ['OLS()', 'y ~ x', '5 rows; centred R-squared 0.900; criterion 0.72']
        """
        request = self._request(level, cluster, kind)
        table, gaps = self._tidy(request)
        meaning = [request.meaning] * bool(table["lower"].notna().any())
        if (
            self.fit.se is not None
            and not isinstance(self.estimator, Intervals)
            and request.kind != "own"
        ):
            table.insert(
                1, "sd", self._labelled("sd", self.fit.intercept_se or np.nan, self.fit.se)
            )
            meaning.insert(
                0, "sd: the estimator's own measure, such as a posterior standard deviation."
            )
        return summarise(self, self._naming, table, [*meaning, *gaps])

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
    def _naming(self) -> Naming:
        return Naming.of(self.encoding, self.fit)

    def _labelled(self, name: str, first: ArrayLike, values: ArrayLike) -> pd.Series:
        skip = not self.spec.intercept
        index = pd.Index([INTERCEPT, *self.encoding.names][skip:], name="term")
        return pd.Series(np.append(np.asarray(first), np.asarray(values))[skip:], index, name=name)

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self.fit, self.spec, self.rows)

    def _request(self, level: float | None, cluster: Clusters, kind: str | None) -> Request:
        default = self.estimator if isinstance(self.estimator, Intervals) else Intervals
        return Request(
            default.kind if kind is None else kind,
            default.level if level is None else level,
            None if cluster is None else self._clusters(cluster),
            cluster if isinstance(cluster, str) else None,
        )

    def _tidy(self, request: Request) -> tuple[pd.DataFrame, list[str]]:
        """The table, and why any of its intervals are absent."""
        coef = self.coef
        limits, gaps = self._inference.of_coefficients(request, list(coef.index))
        errors = pd.DataFrame(limits, coef.index, ["se", "lower", "upper"])
        return pd.concat([coef, self.inclusion, errors], axis=1), gaps

    def _clusters(self, cluster: Clusters) -> np.ndarray:
        rows, name = self.rows, cluster if isinstance(cluster, str) else "cluster"
        if self.is_copy and isinstance(cluster, str) and cluster not in rows.table:
            raise ValueError(
                f"A pickled or copied result holds only its formula's columns, and not {name!r}. "
                f"Pass a label for each row, as in cluster=data[{name!r}]."
            )
        codes = pd.factorize(rows.table.argument(name, cluster))[0][rows.used]
        counted = codes if rows.weight is None else codes[rows.weight > 0]
        if counted.min() < 0:
            raise ValueError(
                f"{name!r} is missing in {np.sum(counted < 0)} of the fitted rows: "
                "give each a cluster, or drop them before fitting."
            )
        if counted.min() == counted.max():
            raise ValueError(
                f"{name!r} has one value: clustering needs two or more, and ideally many."
            )
        return codes if rows.weight is None else np.where(rows.weight > 0, codes, counted[0])


def _warned(table: pd.DataFrame, gaps: Iterable[str]) -> pd.DataFrame:
    for gap in gaps:
        warnings.warn(gap, stacklevel=3)
    return table
