"""What every set of candidate models offers."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jaxavg.backend.in_trace import InTrace, cached_in_trace
from jaxavg.backend.linalg import barrier, diagonal, divide, poison
from jaxavg.candidates.models import terms_of
from jaxavg.leastsq.completion import complete, dropped_as_aliased
from jaxavg.leastsq.criteria import deviance, size_if_exact
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure


class Classical(NamedTuple):
    """Of the linear predictor at the columns' means, and then the coefficients in factor order."""

    estimates: Array  # (m, 1 + p)
    mean: Array  # (1 + p,)
    covariance: Array  # (1 + p, 1 + p)
    variances: Array  # (1 + p,) its diagonal, which may cost far less


class Candidates(InTrace, ABC):
    """m fitted candidate models, from `Data.candidates`. Only what is read is computed.

    Columns are in the data's order. Under weights, sums of squares are weighted, and residuals are
    multiplied by the roots of the weights. `rss`, `sigma2` and `loo` are for least squares only.

    Attributes:
        models: (m, p) booleans: the columns of each model, kept ones included.
        valid: (m,) the models that may have weight. The others repeat an earlier row, hold an
            interaction without its margins or too many terms, have rank n, or fit exactly as a
            smaller one does.
        fittable: (m,) `valid`, but for that rule on exact fits.
        k, terms: (m,) ranks, intercept included; and how many free terms each model holds.
        rss: (m,) residual sums of squares.
        n, sigma2: as in `Data`.
        deviance: (m,) -2 log-likelihood, and n ln(RSS / n) for least squares.
        coefs: (m, p) each model's coefficients.
        bread: (m, p, p) the inverse of each model's block of `Data.gram`, padded with zeros. For a
            binomial or Poisson model it is the covariance matrix of `coefs`.
        residuals, loo: (n, m) ordinary and leave-one-out residuals.

    >>> import jaxavg as ja
    >>> @ja.estimator
    ... class Equal:
    ...     def estimate(self, data):
    ...         candidates = data.candidates("nested")
    ...         return candidates.average(candidates.valid / candidates.valid.sum())
    >>> ja.fit(Equal(), [0, 1, 2, 3], [1, 3, 5, 8]).coef.round(6).tolist()
    [1.15]
    """

    def __init__(self, problem: Problem, matrix: Any, admissible: Any = np.True_) -> None:
        """`matrix` (m, p) is in factor order, which has the kept columns first (see `Spec`).

        Only a model that is `admissible` (m,) can be valid: one that the call's options allow.
        """
        self.problem, self.matrix, self.admissible, self.n = problem, matrix, admissible, problem.n

    @property
    def models(self) -> Any:
        return self.problem.spec.restore(self.matrix)

    @property
    @abstractmethod
    def k(self) -> Array: ...

    @property
    def terms(self) -> Any:
        return terms_of(self.models, self.problem.spec).sum(axis=1)

    @cached_in_trace
    def rss(self) -> Array:
        # Exact fits tie at the floor, so that rounding noise never ranks them.
        return jnp.maximum(self.base_rss + self.excess, self.rss_floor)

    @property
    def sigma2(self) -> Array:
        return self.problem.sigma2 * poison(self.problem.rank < self.n)

    @cached_in_trace
    def deviance(self) -> Array:
        return barrier(deviance(self.rss, self.n))

    @cached_in_trace
    def fittable(self) -> Array:
        return self.admissible & (self.k < self.n)

    @cached_in_trace
    def valid(self) -> Array:
        exact = size_if_exact(self.rss, self.rss_floor, self._size, self.fittable)
        return self.fittable & ((exact == np.inf) | (exact == jnp.min(exact)))

    @property
    def coefs(self) -> Array:
        return self.problem.spec.restore(self._coefs)

    @property
    def bread(self) -> Array:
        return self.problem.spec.restore_square(self._bread)

    @property
    def residuals(self) -> Array:
        return self.problem.yc[:, None] - self.problem.Xc @ self._coefs.T

    @property
    @abstractmethod
    def loo(self) -> Array: ...

    def average(self, weights: Any, criterion: Any = None) -> Fit:
        """The fit whose coefficients are sum(weights * coefs). It fails if no model is valid.

        Args:
            weights: (m,). Give a model that is not `valid` weight 0.
            criterion: what `Fit.criterion` is to report.
        """
        weights = jnp.asarray(weights, dtype=float)
        if weights.shape != self.k.shape:
            raise ValueError(
                f"weights has shape {weights.shape}, but there are {len(self.k)} candidates: "
                "pass one weight for each."
            )
        fit = replace(self._average(weights), criterion=criterion, weights=weights)
        fit = complete(self.problem, replace(fit, models=self.models, k=self.k))
        fit = replace(fit, aliased=dropped_as_aliased(self.problem, fit.coef, fit.inclusion))
        return fit.or_failure(failure(~jnp.any(self.fittable), Status.NO_CANDIDATE))

    # What follows serves the built-in estimators and solvers.

    def spread(self, weights: Array, scales: Array, centre: Array) -> Array:
        """(p, p) sum_m weights_m d_m d_m' + scales_m bread_m, with d_m = coefs_m - centre.

        It is in factor order, and so is `centre`.
        """
        gaps = self._coefs - centre
        return (gaps.T * weights) @ gaps + self._sum_of_breads(scales)

    def classical(self, weights: Array) -> Classical:
        """Each model's estimate, and the weighted sum of their classical covariance matrices."""
        scales = weights * divide(self.rss, self.n - self.k, self.k < self.n)
        levels = jnp.full(len(scales), self.problem.y_mean)
        of_level = jnp.sum(scales) * self.problem.spec.intercept / self.n
        return Classical(
            jnp.column_stack([levels, self._coefs]),
            jnp.append(self.problem.y_mean * jnp.sum(weights), self._coef(weights)),
            block_diag(of_level, self._sum_of_breads(scales)),
            jnp.append(of_level, self._sum_of_diagonals(scales)),
        )

    @property
    def base_rss(self) -> Array:
        """The part of every model's RSS that no column explains."""
        return self.problem.factor.rss

    @property
    def rss_floor(self) -> Array:
        return self.problem.rss_floor

    @property
    @abstractmethod
    def residual_gap(self) -> Array:
        """(m, p) each model's residuals less the full model's, in the factor's basis."""

    @property
    def excess(self) -> Array:
        """(m,) each model's RSS less `base_rss`."""
        return jnp.sum(self.residual_gap**2, axis=1)

    @property
    def press(self) -> Array:
        """(m,) sums of squared leave-one-out residuals."""
        return jnp.sum(self.loo**2, axis=0)

    @abstractmethod
    def weighted_leverage(self) -> Array:
        """(m,) the sum over rows of the full model's squared residual times the hat value."""

    @property
    def _size(self) -> Any:
        """(m,) what says which of two exact fits is the smaller."""
        return self.k

    @property
    @abstractmethod
    def _coefs(self) -> Array:
        """`coefs` in factor order."""

    @property
    @abstractmethod
    def _bread(self) -> Array:
        """`bread` in factor order."""

    def _sum_of_breads(self, scales: Array) -> Array:
        return jnp.tensordot(scales, self._bread, 1)

    def _sum_of_diagonals(self, scales: Array) -> Array:
        return diagonal(self._sum_of_breads(scales))

    def _coef(self, weights: Array) -> Array:
        """(p,) the weighted sum of `_coefs`."""
        return weights @ self._coefs

    def _average(self, weights: Array) -> Fit:
        return Fit(self.problem.spec.restore(self._coef(weights)))
