"""What every estimator returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree import static

from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.inputs import as_real


class Path(NamedTuple):
    """A penalised fit at each value of its grid."""

    lam: Array  # (g,)
    coef: Array  # (g, p)
    df: Array  # (g,)
    score: Array  # (g,) the tuning criterion


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Fit:
    """A fitted model. A field that does not apply to the estimator is None.

    Attributes:
        coef: (p,) in the data's units, and exactly 0 for a column that is left out.
        intercept: 0 if none was fitted.
        fitted, residuals: (n,) on the response scale.
        r2, explained: 1 - RSS/TSS, and sum((fitted - mean y)^2)/TSS.
        criterion: the value that the estimator minimised.
        models, weights: (m, p) booleans with a row per candidate, and its (m,) weight.
        inclusion: (p,) the total weight of the models that hold each column.
        lam, path: the chosen penalty, and the fits along the grid.
        separated: (m, p) the rows of `models` that have no maximum likelihood; others are False.
        status: a `Status` code. Where it is not 0, the coefficients are NaN.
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

    @property
    def ok(self) -> Array:
        """Whether the result is certified."""
        return self.status == 0

    def predict(self, X: Any) -> Array:
        """The predicted mean of y at the rows of X (rows, p), or at one row (p,)."""
        X, p = as_real("X", X), self.coef.shape[-1]
        X = X[:, None] if X.ndim == 1 and p == 1 else X
        if X.shape[-1:] != (p,):
            raise ValueError(f"X has shape {X.shape}, but the fit has {p} columns.")
        index = jnp.matmul(X, self.coef, precision="highest") + self.intercept
        return FAMILIES[self.family].mean(index)
