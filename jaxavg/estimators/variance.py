"""The error variance that Mallows' criterion needs."""

from typing import Any

from jax import Array

from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure, unless_nonnegative


def error_variance(problem: Problem, sigma2: Any) -> tuple[Array, Array]:
    """The user's `sigma2` or else the full model's, and a status."""
    if sigma2 is None:
        return problem.sigma2, failure(problem.rank >= problem.n, Status.NO_VARIANCE)
    return sigma2, unless_nonnegative(sigma2)
