"""The error variance that Mallows' criterion needs."""

from typing import Any

from jax import Array

from jaxavg.estimators.data import Data
from jaxavg.leastsq.status import Status, failure, unless_nonnegative


def error_variance(data: Data, sigma2: Any) -> tuple[Array, Array]:
    """The user's `sigma2` or else the full model's, and a status. It is never NaN."""
    if sigma2 is None:
        return data.problem.sigma2, failure(data.problem.rank >= data.n, Status.NO_VARIANCE)
    return sigma2, unless_nonnegative(sigma2)
