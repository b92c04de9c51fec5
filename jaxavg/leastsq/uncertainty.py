"""Standard errors and confidence limits, of coefficients or of any combination of them.

Everything here works on NumPy arrays and on traced ones alike.
"""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy import special

from jaxavg.backend.linalg import eps
from jaxavg.leastsq.leverage import least_slack

_TABULATED = 1024  # degrees of freedom. Past them, three terms of an expansion give 12 digits


class Uncertainty(NamedTuple):
    """An estimate of theta = (the linear predictor at `x_mean`, the p coefficients).

    About the means, no variance is a small difference of large ones.
    """

    theta: Any  # (1 + p,)
    covariance: Any  # (1 + p, 1 + p)
    x_mean: Any  # (p,)
    df: Any  # of the critical value, and infinite for a normal one
    # What the data do not determine, or None if that is not to be reported:
    relations: Any = None  # (p, p) a column for each exact linear relation among the columns
    x_size: Any = None  # (p,) the columns' root mean squares
    fragile: Any = None  # (1 + p, 1 + p) the part of `bread` that one row or cluster supplies
    bread: Any = None
    variances: Any = None  # (1 + p,) the diagonal of `covariance`, if there is a quicker way to it

    def at(self, combinations: Any) -> tuple[Any, Any]:
        """(r,) the estimate and standard error of each row (r, 1 + p) times (intercept, coef)."""
        a = self._centred(combinations)
        return a @ self.theta, self._se(combinations, _quadratic(a, self.covariance))

    def limits(self, combinations: Any, level: float) -> tuple[Any, Any, Any]:
        """(r,) standard errors, and the lower and upper limits."""
        return self._limits(*self.at(combinations), level)

    def limits_of_coef(self, level: float) -> tuple[Any, Any, Any]:
        """`limits` of each coefficient, without the products that combinations need."""
        variances = self.covariance.diagonal() if self.variances is None else self.variances
        se = self._se(np.eye(len(self.theta))[1:], variances[1:])
        return self._limits(self.theta[1:], se, level)

    def _se(self, combinations: Any, variance: Any) -> Any:
        xp = self.theta.__array_namespace__()
        se = xp.where(variance > 0, xp.sqrt(xp.where(variance > 0, variance, 1)), 0 * variance)
        return xp.where(self.is_aliased(combinations) | self.is_fragile(combinations), np.nan, se)

    def _limits(self, centre: Any, se: Any, level: float) -> tuple[Any, Any, Any]:
        half_width = critical_value(level, self.df) * se
        return se, centre - half_width, centre + half_width

    def is_aliased(self, combinations: Any) -> Any:
        """(r,) whether it is not identified, because of a linear relation among the columns."""
        if self.relations is None:
            return np.zeros(len(combinations), bool)
        size = abs(combinations[:, 1:]) + abs(combinations[:, :1]) * self.x_size
        involved = abs(self._centred(combinations)[:, 1:] @ self.relations)
        return (involved > max(1e-9, 1000 * eps()) * size @ abs(self.relations)).any(axis=1)

    def is_fragile(self, combinations: Any) -> Any:
        """(r,) whether it would not be identified without some one row or cluster."""
        if self.fragile is None:
            return np.zeros(len(combinations), bool)
        a = self._centred(combinations)
        alone = _quadratic(a, self.fragile) > least_slack() * _quadratic(a, self.bread)
        return alone & ~self.is_aliased(combinations)

    def _centred(self, combinations: Any) -> Any:
        xp = self.theta.__array_namespace__()
        return combinations - combinations[:, :1] * xp.concat([xp.zeros(1), self.x_mean])


def _quadratic(a: Any, matrix: Any) -> Any:
    return (a @ matrix * a).sum(axis=1)


def critical_value(level: float, df: Any) -> Any:
    """Student's two-sided quantile, for a whole or infinite `df`, which may be traced."""
    xp, share = df.__array_namespace__(), (1 + level) / 2
    table = xp.asarray(special.stdtrit(np.arange(_TABULATED + 1), share))
    z = special.ndtri(share)
    terms = [(z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96]
    terms += [(3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384]
    large = z + sum(term / xp.maximum(df, 1) ** (i + 1) for i, term in enumerate(terms))
    return xp.where(df > _TABULATED, large, table[xp.astype(xp.clip(df, 0, _TABULATED), int)])
