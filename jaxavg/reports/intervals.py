"""Confidence intervals from the full model, which hold their level whatever was selected.

The variance is the sum of the squared changes in a coefficient when each cluster is left out: CR3,
which is HC3 when every row is its own cluster. For the binomial and Poisson families the change
is one Newton step. Rows are read in blocks, so memory does not grow with them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.special import stdtrit

from jaxavg._fit import fit_arrays
from jaxavg.backend.linalg import eps
from jaxavg.backend.options import full_precision
from jaxavg.estimators.ols import OLS
from jaxavg.leastsq.factor import rank_tolerance
from jaxavg.leastsq.leverage import least_slack
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec
from jaxavg.leastsq.status import FitError

_BLOCK = 2**19  # numbers in one block of rows


class NoInterval(Exception):
    """The full model cannot be fitted, for the reason given."""


class Errors(NamedTuple):
    """The full model's coefficients, led by the intercept if there is one."""

    coef: np.ndarray
    se: np.ndarray
    df: int
    aliased: np.ndarray  # not identified, because of a linear relation among the columns
    fragile: np.ndarray  # not identified without some one row or cluster

    def bounds(self, level: float) -> np.ndarray:
        """(k, 2) lower and upper limits, NaN where the data cannot give any."""
        half = np.where(self.aliased | self.fragile, np.nan, self.se) * stdtrit(
            self.df, (1 + level) / 2
        )
        return np.column_stack([self.coef - half, self.coef + half])


@dataclass(frozen=True)
class FullModel:
    """Weighted least squares on every column, in an orthonormal basis of k = rank columns."""

    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    total: float  # of the weights
    intercept: bool
    x_mean: np.ndarray
    y_mean: float
    inverse: np.ndarray  # (p, k - intercept) from centred columns to the basis
    slopes: np.ndarray
    aliased: np.ndarray

    @classmethod
    def fit(
        cls, X: np.ndarray, y: np.ndarray, weight: Any, intercept: bool, family: str
    ) -> FullModel:
        n = len(y) if weight is None else np.count_nonzero(weight)
        if X.shape[1] + intercept >= n:
            raise NoInterval(
                f"the full model has {X.shape[1] + intercept} coefficients and only {n} rows"
            )
        if family != "gaussian":
            y, weight = _linearise(Spec.build(X.shape[1], intercept, family=family), X, y, weight)
        parts = jax.device_get(_factor(Spec.build(X.shape[1], intercept), X, y, weight))
        x_mean, y_mean, factor = jax.tree.map(
            lambda a: a if a.dtype == bool else a.astype(float), parts
        )
        weight = np.ones(len(y)) if weight is None else weight * (n / weight.sum())  # as factored
        total = weight.sum()
        aliased = _aliased(factor, x_mean, total)[1 - intercept :]
        inverse = factor.inverse[:, factor.active]
        return cls(X, y, weight, total, intercept, x_mean, y_mean, inverse, factor.coef, aliased)

    def errors(self, clusters: np.ndarray | None = None) -> Errors:
        """`clusters` (n,) numbers the cluster of each row."""
        rows = np.flatnonzero(self.weight)
        coef, to_coef = self._coefficients()
        k = to_coef.shape[1]
        if clusters is None:
            sizes, df = np.ones(len(rows), int), len(rows) - k
        else:
            rows = rows[np.argsort(clusters[rows], kind="stable")]
            sizes = np.unique(clusters[rows], return_counts=True)[1]
            df = len(sizes) - 1
        meat, lost = np.zeros((2, k, k))
        for batch in _batches(rows, sizes, k):
            changes, directions = self._leave_out(batch)
            meat += changes.T @ changes
            lost += directions.T @ directions

        def spread(matrix: np.ndarray) -> np.ndarray:
            return np.maximum(np.sum(to_coef @ matrix * to_coef, axis=1), 0)

        fragile = spread(lost) > least_slack() * np.sum(to_coef**2, axis=1)
        return Errors(coef, np.sqrt(spread(meat)), df, self.aliased, fragile & ~self.aliased)

    def _coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, and the matrix that takes a change in the basis to a change in them."""
        if not self.intercept:
            return self.slopes, self.inverse
        first = np.append(self.total**-0.5, -self.x_mean @ self.inverse)
        coef = np.append(self.y_mean - self.x_mean @ self.slopes, self.slopes)
        return coef, np.vstack([first, np.pad(self.inverse, ((0, 0), (1, 0)))])

    def _rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The basis (g, m, k) and the residuals (g, m, 1) in the rows (g, m)."""
        flat = rows.ravel()
        centred, root = self.X[flat] - self.x_mean, np.sqrt(self.weight[flat])
        residuals = (self.y[flat] - self.y_mean - centred @ self.slopes) * root
        constant = np.full((len(flat), int(self.intercept)), self.total**-0.5)
        basis = np.hstack([constant, centred @ self.inverse]) * root[:, None]
        return basis.reshape(*rows.shape, basis.shape[1]), residuals.reshape(*rows.shape, 1)

    def _leave_out(self, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For g clusters of m rows: the change (g, k) that leaving out each makes, and the
        directions that only one of them determines. The smaller Gram matrix is the one solved."""
        m, k = batch.shape[1], self.inverse.shape[1] + self.intercept
        if m <= k:
            basis, residuals = self._rows(batch)
            leverage, vectors = np.linalg.eigh(basis @ basis.mT)
            directions, effects = vectors.mT @ basis, vectors.mT @ residuals
        else:
            gram, score = np.zeros((len(batch), k, k)), np.zeros((len(batch), k, 1))
            for part in np.array_split(batch, 1 + m * k // _BLOCK, axis=1):
                basis, residuals = self._rows(part)
                gram += basis.mT @ basis
                score += basis.mT @ residuals
            leverage, vectors = np.linalg.eigh(gram)
            directions, effects = vectors.mT, vectors.mT @ score
        alone = 1 - leverage < least_slack()
        steps = effects[..., 0] / np.where(alone, np.inf, 1 - leverage)
        return np.einsum("gm,gmk->gk", steps, directions), directions[alone]


@partial(jax.jit, static_argnums=0)
@full_precision()
def _factor(spec: Spec, X: Array, y: Array, weight: Array | None) -> tuple:
    problem = Problem.from_rows(spec, X, y, weight)
    return problem.x_mean, problem.y_mean, problem.factor


def _linearise(spec: Spec, X: np.ndarray, y: np.ndarray, weight: Any) -> tuple[np.ndarray, ...]:
    """The response and weights whose least-squares fit is the maximum of the likelihood."""
    try:
        fit = fit_arrays(OLS(), spec, X, y, weight)
    except FitError as error:
        raise NoInterval(f"the full model cannot be fitted. {str(error).rstrip('.')}") from None
    mean = np.asarray(fit.fitted, float)
    variance = np.maximum(mean * (1 - mean) if spec.family == "binomial" else mean, eps())
    predictor = X @ np.asarray(fit.coef, float) + float(fit.intercept)
    return predictor + (y - mean) / variance, variance * (1 if weight is None else weight)


def _aliased(factor: Any, x_mean: np.ndarray, total: float) -> np.ndarray:
    """(1 + p,) the constant and the columns that take part in an exact linear relation."""
    relations = (factor.inverse @ factor.r - np.eye(len(x_mean)))[:, ~factor.active]
    norms = np.linalg.norm(factor.r, axis=0)
    shares = np.abs(relations) * norms[:, None]
    size = norms[~factor.active] * rank_tolerance()
    level = size / np.sqrt(total) + 1000 * eps() * np.abs(x_mean) @ np.abs(relations)
    constant = np.any(np.abs(x_mean @ relations) > level)
    return np.append(constant, np.any(shares > size, axis=1) | ~factor.active)


def _batches(rows: np.ndarray, sizes: np.ndarray, k: int) -> Iterator[np.ndarray]:
    """(g, m) arrays of `rows`, which are sorted by cluster, for g clusters of one size m."""
    starts = np.cumsum(sizes) - sizes
    for m in np.unique(sizes):
        alike, step = starts[sizes == m], max(1, _BLOCK // max(1, m * k))
        for first in range(0, len(alike), step):
            yield rows[alike[first : first + step, None] + np.arange(m)]
