"""What `regress` returns."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxavg.backend.arguments import require_count, require_scalar
from jaxavg.estimators.base import Estimator
from jaxavg.frames.design import Design, Rows
from jaxavg.frames.formula import INTERCEPT
from jaxavg.frames.table import Table
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.spec import Spec
from jaxavg.reports.intervals import Errors, FullModel, NoInterval
from jaxavg.reports.summary import brief, describe, listing, summarise
from jaxavg.reports.tables import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Regression:
    """A `Fit` with the names of its formula. Intervals are computed when first asked for.

    The intervals are those of the model with every term, because a chosen or averaged model's own
    standard errors are too small (Hjort and Claeskens 2003). So they are not centred on `coef`.
    """

    estimator: Estimator
    formula: str
    fit: Fit
    spec: Spec
    design: Design
    rows: Rows

    @property
    def coef(self) -> pd.Series:
        """The coefficients by name, led by "Intercept" if there is one."""
        return self._labelled("estimate", self.fit.intercept, self.fit.coef)

    @property
    def inclusion(self) -> pd.Series:
        """The total weight of the models that hold each column."""
        return self._labelled("inclusion", 1, self.fit.inclusion)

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
        index = self.rows.table.index[self.rows.used]
        return pd.Series(np.array(self.fit.fitted), index, name=self.design.formula.response.expr)

    @property
    def residuals(self) -> pd.Series:
        return self.rows.y - self.fitted

    def predict(self, data: Any) -> pd.Series:
        """The predicted mean of the response in each row, and NaN where a value is missing."""
        table = Table(data)
        X, used = self.design.apply(table)
        predicted = np.full(len(table), np.nan)
        predicted[used] = self.fit.predict(X)
        return pd.Series(predicted, table.index, name=self.design.formula.response.expr)

    def models(self, top: int | None = 10) -> pd.DataFrame:
        """The `top` models of positive weight, heaviest first, indexed by row of `fit.models`.

        `size` counts columns, `terms` lists the names, and `model` is a short description.
        """
        if top is not None:
            require_count("top", top, 1)
        weights = np.asarray(self.fit.weights)
        order = np.argsort(-weights, kind="stable")[: np.sum(weights > 0)][:top]
        held = np.asarray(self.fit.models)[order]
        terms = [self.terms_in(model) for model in held]
        everything = self.terms_in(np.ones(self.spec.p, bool))
        table = {
            "weight": weights[order],
            "size": held.sum(axis=1),
            "terms": terms,
            "model": [brief(names, everything, self.spec.intercept) for names in terms],
        }
        return pd.DataFrame(table, order)

    def terms_in(self, model: np.ndarray) -> list[str]:
        """The names of what a row of `fit.models` holds: terms, or columns if penalised singly."""
        design = self.design
        by_term = [design.formula.labels[place] for place in design.term_of]
        names = by_term if self.spec.grouped else design.names
        return list(dict.fromkeys(names[j] for j in np.flatnonzero(model)))

    def confint(self, level: float = 0.95, cluster: Any = None) -> pd.DataFrame:
        """The full model's HC3 intervals, as `lower` and `upper`.

        Args:
            cluster: a column's name or a label per row, for cluster-robust (CR3) intervals.

        Where the data cannot give an interval it is NaN, and a warning says why.
        """
        return self._warned(*self._intervals(level, cluster))

    def tidy(self, level: float = 0.95, cluster: Any = None) -> pd.DataFrame:
        """A row per coefficient: `estimate`, `inclusion`, and `lower` and `upper` of `confint`."""
        return self._beside(self._warned(*self._intervals(level, cluster)))

    def summary(self, level: float = 0.95, cluster: Any = None) -> Report:
        """The report, as text that a notebook shows as tables."""
        bounds, method, gaps = self._intervals(level, cluster)
        return summarise(self, self._beside(bounds), [method, *gaps] if method else gaps)

    def plot(self, kind: str | None = None) -> Figure:
        """Plot "weights", "inclusion", "path" or "coef". The default suits the estimator."""
        from jaxavg.reports.regression_plot import plot

        return plot(self, kind)

    def __repr__(self) -> str:
        return f"<Regression: {describe(self.estimator)}, {self.formula!r}, {self.nobs} rows>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _labelled(self, name: str, first: Any, values: Any) -> pd.Series:
        skip = not self.spec.intercept
        index = pd.Index([INTERCEPT, *self.design.names][skip:], name="term")
        return pd.Series(np.append(np.asarray(first), np.asarray(values))[skip:], index, name=name)

    def _beside(self, bounds: pd.DataFrame) -> pd.DataFrame:
        return pd.concat([self.coef, self.inclusion, bounds], axis=1)

    @staticmethod
    def _warned(bounds: pd.DataFrame, method: str, gaps: list[str]) -> pd.DataFrame:
        for gap in gaps:
            warnings.warn(gap, stacklevel=3)
        return bounds

    @cached_property
    def _full(self) -> FullModel:
        rows, spec = self.rows, self.spec
        return FullModel.fit(rows.X, rows.y, rows.weight, spec.intercept, spec.family)

    @cached_property
    def _hc3(self) -> Errors:
        return self._full.errors()

    def _intervals(self, level: float, cluster: Any) -> tuple[pd.DataFrame, str, list[str]]:
        """The limits, what they are, and why any are absent."""
        require_scalar("level", level, lambda x: 0 < x < 1, "between 0 and 1, such as 0.95")
        index, columns = self.coef.index, ["lower", "upper"]
        try:
            errors = self._hc3 if cluster is None else self._full.errors(self._clusters(cluster))
        except NoInterval as reason:
            return pd.DataFrame(np.nan, index, columns), "", [f"No intervals: {reason}."]
        kind, unit = "HC3", "row"
        if cluster is not None:
            by = f" of {cluster}" if isinstance(cluster, str) else ""
            kind, unit = f"CR3, {errors.df + 1:,} clusters{by}", "cluster"
        method = (
            f"lower, upper: {100 * level:g}% intervals ({kind}) from the model with every term. "
            "Those of a chosen or averaged model would be too narrow."
        )
        reasons = {
            "the columns are exactly collinear": errors.aliased,
            f"a single {unit} determines the estimate (leverage 1)": errors.fragile,
        }
        gaps = [
            f"No interval for {listing(index[which])}: {reason}."
            for reason, which in reasons.items()
            if which.any()
        ]
        return pd.DataFrame(errors.bounds(level), index, columns), method, gaps

    def _clusters(self, cluster: Any) -> np.ndarray:
        rows, name = self.rows, cluster if isinstance(cluster, str) else "cluster"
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
        return codes
