"""The Lasso and the elastic net."""

from dataclasses import KW_ONLY, field, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxavg.backend.arguments import require_choice, require_scalar
from jaxavg.backend.linalg import divide
from jaxavg.backend.pytrees import is_traced, per_column, per_row
from jaxavg.estimators.base import estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.lasso_losses import Deviance, Solution, SquaredError
from jaxavg.estimators.penalised import Penalised, gcv, rows_of
from jaxavg.leastsq.criteria import information
from jaxavg.leastsq.fit import Fit, Path
from jaxavg.leastsq.folds import fold_labels, folds_of
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure, first_failure, unless_nonnegative
from jaxavg.solvers.iteration import SOLVERS
from jaxavg.solvers.standardised import root


class _Fold(NamedTuple):
    """The rows that are held out, and the path that was fitted without them."""

    loss: Array  # (g,) their sum of squares, or deviance
    weight: Array
    reached: Array
    status: Array


@estimator
class Lasso(Penalised):
    """The Lasso, the elastic net and ridge regression: the coefficients that minimise

        RSS / (2n) + lam * sum_j w_j (l1_ratio |b_j| + (1 - l1_ratio) b_j^2 / 2),

    where b_j is coef_j times its column's standard deviation. The intercept and the kept columns
    are not penalised. `Fit.lam` is the value chosen, `Fit.criterion` its score, and `Fit.path`
    holds the fit at every value of the grid.

    For a binomial or Poisson family, -log-likelihood / n replaces RSS / (2n), and with `trials`, n
    counts those. If such a path has to end early, its later rows repeat its last fit and lam.

    Tibshirani (1996), "Regression shrinkage and selection via the lasso", JRSS B 58. Zou and
    Hastie (2005), "Regularization and variable selection via the elastic net", JRSS B 67.
    Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized linear models via
    coordinate descent", Journal of Statistical Software 33.

    Args:
        lam: a number, a grid to tune over, or None for 100 values that fall from an empty model to
            nearly least squares.
        tune: the score: "cv", "gcv", "aic" or "bic". "cv1se" takes the largest lam whose "cv"
            score is within one `path.se` of the best. One number as lam is not cross-validated,
            so under those two it has no score. A list of one number has.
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
        require_choice("tune", self.tune, ("cv", "cv1se", "gcv", "aic", "bic"))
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
        loss = self._loss(data.problem)
        lams = self._grid(loss.default_grid)
        by_folds = self.tune in ("cv", "cv1se")
        if by_folds and (self.lam is None or np.ndim(self.lam) > 0):
            solution, score, se = self._cross_validate(data, lams)
        else:
            solution, score, se = loss.solve(lams, self.lam is not None, many=False), None, None

        coef, intercept, df, deviance, residual_deviance = loss.summary(lams, solution.b)
        if self.tune == "gcv":
            score = gcv(residual_deviance, df, data.n)
        elif not by_folds:
            score = information(self.tune, deviance, df, data.n)
            score = jnp.where((df < data.n) | (data.family != "gaussian"), score, np.inf)
        path = Path(lams, coef, df, jnp.full(1, np.nan) if score is None else score, intercept, se)
        if data.family != "gaussian":  # a path that ends early repeats its last fit
            path = rows_of(path, jnp.minimum(np.arange(len(lams)), solution.reached - 1))

        size = data.n if self.tune in ("aic", "bic") else None
        fit = self._choose(data, path, size, one_se=self.tune == "cv1se")
        fit = replace(fit, criterion=None) if score is None else fit
        return fit.or_failure(self._parameter_status(), solution.status)

    def _parameter_status(self) -> Array:
        """Traced arguments escape the constructor's checks."""
        valid = jnp.logical_and(self.l1_ratio >= 0, self.l1_ratio <= 1)
        if self.penalty_weights is not None:
            valid &= jnp.all(jnp.asarray(self.penalty_weights) >= 0)
        return first_failure(failure(~valid, Status.BAD_PARAMETER), unless_nonnegative(self.lam))

    def _loss(self, problem: Problem) -> SquaredError | Deviance:
        weights = None if self.penalty_weights is None else jnp.asarray(self.penalty_weights)
        if weights is not None and weights.shape != (problem.spec.p,):
            raise ValueError(
                f"penalty_weights has shape {weights.shape}, but X has {problem.spec.p} columns: "
                "pass one weight per column, and none for the intercept."
            )
        kind = SquaredError if problem.spec.family == "gaussian" else Deviance
        return kind(problem, self.standardize, weights, self.l1_ratio, self.solver)

    def _cross_validate(self, data: Data, lams: Array) -> tuple[Solution, Array, Array]:
        """The path on all rows, as far as every fold's reaches; each lam's score, and its se."""
        folds, weight = self._folds(data), data.weight * data.trials

        def hold_out(_: Array, label: Array) -> tuple[Array, _Fold]:
            train = self._loss(data.problem.reweighted(1.0 * (folds != label)))
            b, reached, status = train.solve(lams, self.lam is not None, many=True)
            held_out = weight * (folds == label)
            return b, _Fold(train.total(b, held_out), jnp.sum(held_out), reached, status)

        # The last label is no row's, so one compiled solver also gives the fit on all rows.
        labels = jnp.array([*self._labels, np.nan])
        unset = jnp.zeros((len(lams), data.p + (data.family != "gaussian")))
        b, each = lax.scan(hold_out, unset, labels)
        in_a_fold = jnp.max(each.status)
        in_a_fold = jnp.where(in_a_fold == Status.SEPARATION, Status.SEPARATED_FOLD, in_a_fold)
        solution = Solution(b, jnp.min(each.reached), first_failure(each.status[-1], in_a_fold))
        return solution, *_mean_and_se(each.loss, each.weight)

    def _folds(self, data: Data) -> Array:
        """(rows,) each row's label."""
        rows = len(data.y)
        if rows < 2:
            raise ValueError("Cross-validation needs two rows or more. Pass one number as lam.")
        return folds_of(self.folds, rows, data.problem.weight)


def _mean_and_se(losses: Array, weights: Array) -> tuple[Array, Array]:
    """(g,) the mean loss over all folds, and its standard error from their spread, as in glmnet."""
    counts, total = weights > 0, jnp.sum(weights)
    mean = jnp.sum(losses, axis=0) / total
    spread = weights @ (divide(losses, weights[:, None], counts[:, None]) - mean) ** 2 / total
    return mean, jnp.where(mean < np.inf, root(spread / (jnp.sum(counts) - 1)), np.inf)
