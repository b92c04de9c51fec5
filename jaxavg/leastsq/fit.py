"""What every estimator returns."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static

from jaxavg.backend.host import elementwise
from jaxavg.backend.pytrees import is_traced
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.inputs import as_real, as_vector
from jaxavg.leastsq.status import first_failure


class Path(NamedTuple):
    """A penalised fit at each value of its grid."""

    lam: Array  # (g,)
    coef: Array  # (g, p)
    df: Array  # (g,)
    score: Array  # (g,) the tuning criterion
    intercept: Array  # (g,)
    se: Array | None = None  # (g,) the standard error of a cross-validated score


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Fit:
    """A fitted model, as a pytree. A field that does not apply to the estimator is None.

    Your own estimator may return one with only `coef` and what else it has to report.

    Attributes:
        coef: (p,) in the data's units, and exactly 0 for a column that is left out.
        intercept: 0 if none was fitted.
        fitted, residuals: (n,) on the response scale, and with `trials` that of probabilities.
        r2, explained: 1 - RSS/TSS, and sum((fitted - mean y)^2)/TSS. TSS is about the mean of y,
            even without an intercept.
        criterion: the value that the estimator minimised.
        models, weights: (m, p) booleans with a row per candidate, and its (m,) weight.
        k, scores: (m,) each model's rank, and its own value of an information criterion, Cp or CV.
            That is infinite for a model that does not compete.
        inclusion: (p,) the total weight of the models that hold each column.
        inclusion_se: (p,) its Monte Carlo standard error, if the models were sampled.
        lam, path: the chosen penalty, and the fits along the grid.
        separated: (m, p) the rows of `models` that have no maximum likelihood, and so Firth's
            fit. The other rows are False.
        aliased: (p,) the columns whose coefficient is 0 because earlier columns span them.
        se, lower, upper: (p,) standard errors and confidence limits, as `Intervals` gives.
        intercept_se: the intercept's, from an estimator that has errors of its own.
        extra: a dict of the estimator's own arrays, which metrics can read.
        status: a `Status` code. Where it is not 0, the coefficients are NaN.

    >>> import jaxavg as ja
    >>> fit = ja.fit(ja.OLS(), [0, 1, 2, 3], [1, 3, 5, 7])
    >>> round(float(fit.intercept), 6), fit.predict([10]).round(6).tolist()
    (1.0, [21.0])
    """

    coef: Array
    intercept: Any = None
    fitted: Any = None
    residuals: Any = None
    r2: Any = None
    explained: Any = None
    criterion: Any = None
    models: Any = None
    weights: Any = None
    inclusion: Any = None
    lam: Any = None
    path: Path | None = None
    separated: Any = None
    status: Any = 0
    family: str = static(default="gaussian")
    aliased: Any = None
    k: Any = None
    scores: Any = None
    se: Any = None
    lower: Any = None
    upper: Any = None
    intercept_se: Any = None
    inclusion_se: Any = None
    has_offset: bool = static(default=False)
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def ok(self) -> Array:
        """Whether the result is certified."""
        return self.status == 0

    def or_failure(self, *statuses: Any) -> Fit:
        """This fit, with the first of `statuses` that is not OK, or else its own."""
        return replace(self, status=first_failure(*statuses, self.status))

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The predicted mean of y, which for a binomial fit is a probability.

        Args:
            X: (rows, p), or one row (p,).
            offset: (rows,) or one number. A fit that had an offset needs one.
        """
        if self.has_offset != (offset is not None):
            raise ValueError(
                "The fit had an offset, so predict needs one too: offset=0 gives a rate per unit."
                if self.has_offset
                else "The fit had no offset, so predict takes none."
            )
        X, p = as_real("X", X), self.coef.shape[-1]
        X = X[:, None] if X.ndim == 1 and p == 1 else X
        if X.shape[-1:] != (p,):
            raise ValueError(f"X has shape {X.shape}, but the fit has {p} columns.")
        offset = 0.0 if offset is None else as_real("offset", offset)
        offset = (
            as_vector("offset", offset, math.prod(X.shape[:-1])).reshape(X.shape[:-1])
            if np.ndim(offset)
            else offset
        )
        mean = FAMILIES[self.family].mean
        if isinstance(X, Array) or is_traced((self, offset)):
            return mean(jnp.matmul(X, self.coef, precision="highest") + self.intercept + offset)
        return elementwise(
            mean, np.asarray(X @ np.asarray(self.coef) + np.asarray(self.intercept) + offset)
        )
