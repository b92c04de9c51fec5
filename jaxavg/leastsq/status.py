"""Why a fit is not certified."""

from enum import IntEnum
from typing import Any

import jax.numpy as jnp
from jax import Array


class FitError(ValueError):
    """A fit on concrete arrays failed. Under jit, vmap or grad it has `ok == False` instead."""


class Status(IntEnum):
    """The values of `Fit.status`, each with the message that a `FitError` gives."""

    message: str

    def __new__(cls, code: int, message: str = "") -> Status:
        member = int.__new__(cls, code)
        member._value_, member.message = code, message
        return member

    OK = 0
    NOT_FINITE = (
        1,
        "The data hold NaN, infinity, or numbers too large to square. Drop or rescale them.",
    )
    BAD_PARAMETER = (2, "A parameter is out of its range. Check the estimator's arguments.")
    NO_CANDIDATE = (
        3,
        "No candidate model can be fitted: each needs more rows than its rank (AICc needs three "
        "more). Use smaller models, more rows, or Lasso.",
    )
    NO_VARIANCE = (
        4,
        "The model with every column has rank n, so the error variance cannot be estimated. "
        "Pass sigma2, or use JMA, which needs none.",
    )
    NOT_CONVERGED = (
        5,
        "The solver could not certify its result. Drop nearly collinear columns, and use float64.",
    )
    BAD_RESULT = (
        6,
        "The estimator or its penalty function returned NaN or infinity. Check it on these data.",
    )
    OVERFLOW = (
        7,
        "The optimal weights rest on more models than the solver has room for. "
        "Use fewer columns or a matrix of models.",
    )
    SEPARATION = (
        8,
        "The columns predict some responses perfectly (separation), so the likelihood has no "
        "maximum. Drop or merge the columns that separate y.",
    )
    BAD_RESPONSE = (
        9,
        "y is invalid for this family: 'binomial' needs 0 or 1, and 'poisson' needs counts of 0 "
        "or more. This is not separation: recode y.",
    )
    SATURATED_START = (
        10,
        "Stepwise cannot start from a model whose rank is the number of rows. Use start='empty', "
        "and keep fewer columns than there are rows.",
    )


def failure(failed: Any, status: Status) -> Array:
    """`status` where `failed`, else OK."""
    return jnp.where(failed, jnp.int32(status), 0)


def unless_nonnegative(parameter: Any) -> Array:
    """BAD_PARAMETER unless it is finite and 0 or more. A traced one escapes the constructor."""
    return failure(~jnp.all(jnp.isfinite(parameter) & (parameter >= 0)), Status.BAD_PARAMETER)


def first_failure(*statuses: Any) -> Array:
    """The first of `statuses` that is not OK."""
    result = jnp.int32(Status.OK)
    for status in reversed(statuses):
        result = jnp.where(status != 0, status, result)
    return result
