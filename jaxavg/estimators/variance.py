"""Variances: of the errors for Mallows' criterion and QAIC, and of an estimate."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxavg.estimators.data import Data
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.status import Status, failure, unless_nonnegative


def error_variance(data: Data, sigma2: Any) -> tuple[Array, Array]:
    """The user's `sigma2` or else the full model's, and a status. It is never NaN."""
    if sigma2 is None:
        return data.problem.sigma2, failure(data.problem.rank >= data.n, Status.NO_VARIANCE)
    return sigma2, unless_nonnegative(sigma2)


def with_errors(fit: Fit, data: Data, covariance: Array, sigma2: Array) -> Fit:
    """With `se` and `intercept_se`. The mean of y is uncorrelated with the coefficients."""

    def root(variance: Array) -> Array:  # with a finite derivative at 0
        return jnp.where(variance <= 0, 0, jnp.sqrt(jnp.where(variance <= 0, 1, variance)))

    of_intercept = data.intercept * sigma2 / data.n + data.x_mean @ covariance @ data.x_mean
    return replace(fit, se=root(jnp.diagonal(covariance)), intercept_se=root(of_intercept))


def deviance_scale(data: Data, criterion: str) -> tuple[Any, Any]:
    """What `criterion` divides the deviance by, and a status."""
    if criterion != "qaic":
        return 1.0, Status.OK.value
    if data.family == "gaussian":
        raise ValueError("criterion='qaic' is for binomial and Poisson fits: use 'aic' or 'aicc'.")
    dispersion = data.dispersion
    return jnp.fmax(dispersion, 1), failure(data.problem.rank >= data.n, Status.NO_VARIANCE)
