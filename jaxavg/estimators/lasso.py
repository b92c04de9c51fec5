"""The Lasso and the elastic net."""

from dataclasses import KW_ONLY, field, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxavg.backend.arguments import require_choice, require_scalar
from jaxavg.backend.pytrees import is_traced, per_column, per_row
from jaxavg.estimators.base import estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.penalised import Penalised, gcv
from jaxavg.leastsq.criteria import deviance, information
from jaxavg.leastsq.fit import Fit, Path
from jaxavg.leastsq.folds import fold_labels, folds_of
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure
from jaxavg.solvers.iteration import SOLVERS
from jaxavg.solvers.lasso import degrees_of_freedom, lasso_path
from jaxavg.solvers.standardised import Standardised


class _Folds(NamedTuple):
    """Cross-validation so far."""

    b: Array  # (g, p) the latest path
    certified: Array  # (g,) in every fold
    errors: Array  # (g,) sums of squares on held-out rows


@estimator
class Lasso(Penalised):
    """The Lasso, the elastic net and ridge regression: the coefficients that minimise

        RSS / (2n) + lam * sum_j w_j (l1_ratio |b_j| + (1 - l1_ratio) b_j^2 / 2),

    where b_j is coef_j times its column's standard deviation. The intercept and the kept columns
    are not penalised. `Fit.lam` is the value chosen, `Fit.criterion` its score, and `Fit.path`
    holds the fit at every value of the grid.

    Tibshirani (1996), "Regression shrinkage and selection via the lasso", JRSS B 58. Zou and
    Hastie (2005), "Regularization and variable selection via the elastic net", JRSS B 67.

    Args:
        lam: a number, a grid to tune over, or None for 100 values that fall from an empty model to
            nearly least squares.
        tune: the score: "cv", "gcv", "aic" or "bic". One number as lam is not cross-validated, so
            under "cv" it has no score. A list of one number has.
        folds: how many folds to deal the rows to, or a fold number for each row.
        standardize: if False, b is coef itself.
        l1_ratio: 1 for the Lasso, 0 for ridge regression, and between for the elastic net.
        penalty_weights: (p,) w. A column of weight 0 is unpenalised; infinity leaves it out.
        solver: "jaxopt" runs the iterative solver to convergence. The result is the same.

    >>> import jaxavg as ja
    >>> ja.fit(ja.Lasso(0.5), [-1, -1, 1, 1], [0, 2, 4, 6]).coef.round(6).tolist()
    [1.5]
    """

    _: KW_ONLY
    tune: str = "cv"
    folds: int | ArrayLike = per_row(default=10)
    standardize: bool = True
    l1_ratio: float = 1.0
    penalty_weights: ArrayLike | None = per_column(default=None)
    solver: str = "auto"
    _labels: tuple[float, ...] = field(
        default=(), init=False, repr=False, metadata={"static": True}
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("tune", self.tune, ("cv", "gcv", "aic", "bic"))
        require_choice("solver", self.solver, SOLVERS)
        require_scalar("l1_ratio", self.l1_ratio, lambda x: (x >= 0) & (x <= 1), "from 0 to 1")
        weights: Any = self.penalty_weights
        if weights is not None and (
            np.ndim(weights) != 1 or not (is_traced(weights) or np.all(weights >= 0))
        ):
            raise ValueError(
                f"penalty_weights must hold a number of 0 or more per column, but is {weights!r}."
            )
        vars(self).update(_labels=fold_labels(self.folds))

    @property
    def smoothness(self) -> int:
        return int(not self.tuned)

    @property
    def is_rare(self) -> bool:
        """Whether it is sure to need the branches that a first program leaves out."""
        return bool(self.l1_ratio < 1 or (self.lam is not None and np.min(self.lam) == 0))

    def estimate(self, data: Data) -> Fit:
        self._refuse_groups(data)
        standardised = self._standardise(data.problem)
        penalty = standardised.penalty(self.l1_ratio)
        lams = self._grid(standardised, self.l1_ratio)
        cross_validates = self.tune == "cv" and (self.lam is None or np.ndim(self.lam) > 0)
        if cross_validates:
            b, certified, score = self._cross_validate(data, lams)
        else:
            b, certified = self._path(standardised, lams, many=False)

        df = degrees_of_freedom(standardised, penalty, lams, b) + data.intercept
        rss = standardised.rss(b, lams[:, None] * penalty.gradient(b))
        if self.tune == "gcv":
            score = gcv(rss, df, data.n)
        elif self.tune != "cv":
            score = information(self.tune, deviance(rss, data.n), df, data.n)
            score = jnp.where(df < data.n, score, np.inf)
        elif not cross_validates:
            score = jnp.full(1, np.nan)

        path = Path(lams, standardised.coef(b), df, score)
        fit = self._choose(path, certified, data.n if self.tune in ("aic", "bic") else None)
        if self.tune == "cv" and not cross_validates:
            fit = replace(fit, criterion=None)
        valid = jnp.logical_and(self.l1_ratio >= 0, self.l1_ratio <= 1)
        if self.penalty_weights is not None:
            valid &= jnp.all(jnp.asarray(self.penalty_weights) >= 0)
        return fit.or_failure(failure(~valid, Status.BAD_PARAMETER))

    def _standardise(self, problem: Problem) -> Standardised:
        weights = None if self.penalty_weights is None else jnp.asarray(self.penalty_weights)
        if weights is not None and weights.shape != (problem.spec.p,):
            raise ValueError(
                f"penalty_weights has shape {weights.shape}, but X has {problem.spec.p} columns: "
                "pass one weight per column, and none for the intercept."
            )
        return Standardised.of(problem, self.standardize, weights)

    def _path(self, standardised: Standardised, lams: Array, many: bool) -> tuple[Array, Array]:
        penalty = standardised.penalty(self.l1_ratio)
        return lasso_path(standardised, penalty, lams, self.lam is not None, self.solver, many)

    def _cross_validate(self, data: Data, lams: Array) -> tuple[Array, Array, Array]:
        """The path on all rows, and for each lam whether all fits are certified, and its score."""
        problem, folds = data.problem, self._folds(data)

        def hold_out(before: _Folds, label: Array) -> tuple[_Folds, None]:
            train = problem.reweighted(1.0 * (folds != label))
            standardised = self._standardise(train)
            b, certified = self._path(standardised, lams, many=True)

            def squared_errors(rows: Problem) -> Array:
                fitted = (b * standardised.unit) @ (rows.X - train.x_mean).T
                return jnp.sum(rows.weigh((rows.y - train.y_mean - fitted).T) ** 2, axis=0)

            held_out = replace(problem, weight=data.weight * (folds == label))
            errors = held_out.sum_over_rows(squared_errors)
            return _Folds(b, before.certified & certified, before.errors + errors), None

        # The last label is no row's, so one compiled solver also gives the fit on all rows.
        labels = jnp.array([*self._labels, np.nan])
        start = _Folds(jnp.zeros((len(lams), data.p)), jnp.ones(len(lams), bool), 0 * lams)
        b, certified, errors = lax.scan(hold_out, start, labels)[0]
        return b, certified, errors / data.n

    def _folds(self, data: Data) -> Array:
        """(rows,) each row's label."""
        rows = len(data.y)
        if rows < 2:
            raise ValueError("Cross-validation needs two rows or more. Pass one number as lam.")
        return folds_of(self.folds, rows, data.problem.weight)
