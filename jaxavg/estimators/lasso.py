"""The Lasso and the elastic net."""

from dataclasses import KW_ONLY, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxavg.backend.arguments import require_choice, require_count, require_scalar
from jaxavg.backend.pytrees import is_traced, per_column, per_row
from jaxavg.estimators.base import estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.penalised import Penalised, Scaled, gcv
from jaxavg.leastsq.criteria import information
from jaxavg.leastsq.fit import Fit, Path
from jaxavg.leastsq.problem import Problem
from jaxavg.solvers.optimality import Penalty


@estimator
class Lasso(Penalised):
    """Minimise RSS / (2n) + lam * sum(w (l1_ratio |coef| + (1 - l1_ratio) coef^2 / 2)).

    Tibshirani (1996), "Regression shrinkage and selection via the lasso".

    Args:
        lam: a number, a grid to tune over, or None for 100 values that fall from the smallest
            lam that zeroes every penalised coefficient.
        tune: "cv", "gcv", "aic" or "bic". If lam is one number, GCV stands in for "cv".
        folds: how many folds, taken by row number modulo `folds`; or a fold number per row.
        standardize: penalise the coefficients of columns scaled by their standard deviation.
        l1_ratio: 1 for the Lasso, 0 for ridge regression, and between for the elastic net.
        penalty_weights: (p,) w. A column of weight 0 is unpenalised; infinity leaves it out.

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
    _labels: tuple[float, ...] = field(
        default=(), init=False, repr=False, metadata={"static": True}
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("tune", self.tune, ("cv", "gcv", "aic", "bic"))
        require_scalar("l1_ratio", self.l1_ratio, lambda x: (x >= 0) & (x <= 1), "from 0 to 1")
        weights: Any = self.penalty_weights
        if weights is not None and (
            np.ndim(weights) != 1 or not (is_traced(weights) or np.all(weights >= 0))
        ):
            raise ValueError(
                f"penalty_weights must hold a number of 0 or more per column, but is {weights!r}."
            )
        object.__setattr__(self, "_labels", _fold_labels(self.folds))

    @property
    def _cross_validates(self) -> bool:
        return self.tune == "cv" and (self.lam is None or np.ndim(self.lam) > 0)

    @property
    def smoothness(self) -> int:
        return int(not self.tuned)

    def estimate(self, data: Data) -> Fit:
        problem = data.problem
        weights = self._weights(problem)
        scaled = self._scaled(problem, self.standardize, weights < np.inf)
        some_free = (
            bool(problem.spec.kept)
            or self.penalty_weights is not None
            or (self.standardize and not problem.spec.intercept)
        )
        # As in glmnet, ridge regression takes the grid of a nearly pure ridge.
        l1 = self._penalty(scaled, jnp.maximum(self.l1_ratio, 1e-3)).l1
        lams = self._grid(scaled, l1, some_free)
        penalty = self._penalty(scaled, self.l1_ratio)
        path, certified = scaled.lasso(penalty, lams, self.lam is not None)
        df = jnp.sum(path != 0, axis=1) + 1.0 * problem.spec.intercept

        slopes = lams[:, None] * penalty.price(path)  # at an optimum
        n, rss = problem.n, scaled.rss(path, slopes)
        if self._cross_validates:
            score, folds_certified = self._cross_validate(problem, lams)
            certified &= folds_certified
            slack = jnp.min(score)
        elif self.tune in ("aic", "bic"):
            score = information(self.tune, n * jnp.log(rss / n), df, n)
            score, slack = jnp.where(df < n, score, np.inf), n
        else:
            score = gcv(rss, df, n)
            slack = jnp.min(score)
        valid = (self.l1_ratio >= 0) & (self.l1_ratio <= 1) & jnp.all(weights >= 0)
        return self._choose(
            problem, Path(lams, path * scaled.shrink, df, score), slack, certified, valid
        )

    def _weights(self, problem: Problem) -> Array:
        p = problem.spec.p
        weights = jnp.ones(p) if self.penalty_weights is None else jnp.asarray(self.penalty_weights)
        if weights.shape != (p,):
            raise ValueError(
                f"penalty_weights has shape {weights.shape}, but X has {p} columns: "
                "pass one weight per column, and none for the intercept."
            )
        return jnp.where(np.arange(p) < len(problem.spec.kept), 0, problem.spec.arrange(weights))

    def _penalty(self, scaled: Scaled, l1_ratio: Any) -> Penalty:
        weights = jnp.where(scaled.shrink > 0, self._weights(scaled.problem), 1) * scaled.scale
        l1, l2 = l1_ratio * weights, (1 - l1_ratio) * weights * scaled.scale
        return Penalty(l1, l2, jnp.zeros(len(weights), bool))

    def _cross_validate(self, problem: Problem, lams: Array) -> tuple[Array, Array]:
        """(g,) mean squared errors on held-out rows, and whether every fold is certified."""
        rows = len(problem.y)
        folds = jnp.asarray(
            self.folds if np.ndim(self.folds) else np.arange(rows) % len(self._labels)
        )
        if folds.shape != (rows,):
            raise ValueError(f"folds has {len(folds)} numbers, but X has {rows} rows.")
        if rows < 2:
            raise ValueError("Cross-validation needs two rows or more. Pass one number as lam.")
        weight = jnp.ones(rows) if problem.weight is None else problem.weight

        def hold_out(label: Array) -> tuple[Array, Array]:
            training = jnp.where(folds == label, 0, weight)
            train = problem.reweighted(1.0 * (folds != label))
            scaled = self._scaled(train, self.standardize, self._weights(train) < np.inf)
            penalty = self._penalty(scaled, self.l1_ratio)
            path, certified = scaled.lasso(penalty, lams, self.lam is not None)

            def errors(rows: Problem) -> Array:
                fitted = (path * scaled.shrink) @ (rows.X - train.x_mean).T
                return jnp.sum(rows.weigh((rows.y - train.y_mean - fitted).T) ** 2, axis=0)

            return replace(problem, weight=weight - training).sum_over_rows(errors), certified

        errors, certified = lax.map(hold_out, np.array(self._labels))
        return jnp.sum(errors, axis=0) / problem.n, jnp.all(certified, axis=0)


def _fold_labels(folds: Any) -> tuple[float, ...]:
    if is_traced(folds):
        raise ValueError("folds sets how many fits there are, so it cannot be traced: use NumPy.")
    if np.ndim(folds) == 0:
        require_count("folds", folds, 2)
        return tuple(range(folds))
    labels = np.unique(folds)
    if np.ndim(folds) > 1 or len(labels) < 2 or not np.all(np.isfinite(labels)):
        raise ValueError("folds must hold a finite fold number per row, and two folds or more.")
    return tuple(labels.tolist())
