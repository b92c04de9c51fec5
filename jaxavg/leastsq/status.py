"""Why a fit is not certified."""

from enum import IntEnum
from typing import Any

import jax.numpy as jnp
from jax import Array

_USE_A_CLASS = (
    "Write a class under @jaxavg.estimator, in which data.fit(...) passes on every option."
)


class FitError(ValueError):
    """A fit on concrete arrays failed. Under jit, vmap or grad it has `ok == False` instead.

    >>> import jaxavg as ja
    >>> ja.fit(ja.OLS(), [0, 1], [1, 3])  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    jaxavg.leastsq.status.FitError: No candidate model can be fitted...
    """


class Status(IntEnum):
    """The values of `Fit.status`, each with the `message` that a `FitError` gives.

    >>> import jax, jaxavg as ja
    >>> fit = jax.jit(lambda y: ja.fit(ja.OLS(), [0, 1, 2, 3], y))([1, 3, 5, float("nan")])
    >>> ja.Status(int(fit.status)).name
    'NOT_FINITE'
    """

    message: str

    def __new__(cls, code: int, message: str = "") -> Status:
        member = int.__new__(cls, code)
        member._value_, member.message = code, message
        return member

    @property
    def is_refusal(self) -> bool:
        """Whether the estimator cannot serve the call at all, and did not just fail on the data."""
        return self.name.startswith("BREAKS_") or self is Status.PARTIAL_WEIGHTS

    OK = 0
    NOT_FINITE = (
        1,
        "The data hold NaN, infinity, or numbers too large to square. Drop or rescale them.",
    )
    BAD_PARAMETER = (2, "A parameter is out of its range. Check the estimator's arguments.")
    NO_CANDIDATE = (
        3,
        "No candidate model can be fitted: each needs more rows than its rank (AICc needs up to "
        "three more). Use smaller models, more rows, or Lasso.",
    )
    NO_VARIANCE = (
        4,
        "The model with every column has rank n, so the error variance cannot be estimated. "
        "Pass sigma2, or use JMA, which needs none. In place of 'qaic', use 'aic'.",
    )
    NOT_CONVERGED = (
        5,
        "The solver could not certify its result. Drop nearly collinear columns, and use float64.",
    )
    BAD_RESULT = (
        6,
        "The estimator or its penalty function returned NaN or infinity. Check it on these data: "
        "sigma2, for one, is NaN where the model with every column has rank n.",
    )
    OVERFLOW = (
        7,
        "The optimal weights rest on more models than the solver has room for. "
        "Use fewer columns or a matrix of models.",
    )
    SEPARATION = (
        8,
        "The columns predict some responses perfectly (separation), so the likelihood has no "
        "maximum. Drop or merge the columns that separate y, or use Select, Smoothed or KLMA, "
        "which give such a model Firth's finite fit. Lasso needs lam above 0, a penalty on those "
        "columns, and a y that is not all failures or all successes.",
    )
    BAD_RESPONSE = (
        9,
        "y is invalid for this family: 'binomial' needs 0 or 1, or with trials a count of "
        "successes, and 'poisson' needs 0 or more. This is not separation: recode y.",
    )
    SATURATED_START = (
        10,
        "Stepwise cannot start from a model whose rank is the number of rows. Use start='empty', "
        "and keep fewer columns than there are rows.",
    )
    BREAKS_KEEP = (
        11,
        "A plain function is not told of `keep`, and this one drops or shrinks a kept column. "
        + _USE_A_CLASS,
    )
    BREAKS_GROUPS = (
        12,
        "A plain function is not told of `groups`, and this one takes part of a group. "
        + _USE_A_CLASS,
    )
    BREAKS_WEIGHTS = (
        13,
        "Under weights a plain function gets centred rows, multiplied by the roots of the weights. "
        "This one centres them again or fits an intercept, which undoes the weights. Have it do "
        "neither (intercept=False in an inner fit). " + _USE_A_CLASS.replace("Write", "Or write"),
    )
    BREAKS_INTERCEPT = (
        14,
        "The estimator returned an intercept, but none is to be fitted (intercept=False, or a DGP "
        "without one). Pass intercept=False to its inner fit. "
        + _USE_A_CLASS.replace("Write", "Or write"),
    )
    PARTIAL_WEIGHTS = (
        15,
        "Unconditional errors need every model that has weight, and the weights that this fit "
        "lists do not add up to 1. Use kind='full' or 'own', fewer terms, or a matrix of models.",
    )
    BREAKS_MAX_TERMS = (
        16,
        "The estimator's model has more free terms than max_terms. Use one that chooses among "
        "candidates, such as Select('all'), or leave max_terms out. For Lasso and LQA, pass larger "
        "values of lam, or None; a pure ridge drops no term.",
    )
    SEARCH_TOO_LONG = (
        17,
        "The search for the best subset gave up, because too many models fit about equally well. "
        "Use fewer terms, `keep` or `max_terms`, or else Stepwise or Smoothed('sampled').",
    )
    CHAINS_DISAGREE = (
        18,
        "The chains that sample the subsets disagree about which terms belong. Raise `draws`, or "
        "leave it out. If that fails too, the good models lie far apart: join terms that only work "
        "together in `groups`, move sure ones to `keep`, or set `max_terms` well below the rows.",
    )
    NOTHING_LEFT = (
        19,
        "A fold or a gap leaves out every row of positive weight. Use more folds, or lower gap.",
    )
    SEPARATED_FOLD = (
        20,
        "Without one of the folds, y has only one class or only zeros, or the unpenalised columns "
        "separate it, so that fold cannot be predicted. Pass folds= that spread the rare outcomes "
        "over several folds, or use tune='bic'.",
    )


def failure(failed: Any, status: Status) -> Array:
    """`status` where `failed`, else OK."""
    return jnp.where(failed, jnp.int32(status), 0)


def unless_nonnegative(parameter: Any) -> Array:
    """BAD_PARAMETER unless it is finite and 0 or more. A traced one escapes the constructor."""
    parameter = 0 if parameter is None else parameter
    return failure(~jnp.all(jnp.isfinite(parameter) & (parameter >= 0)), Status.BAD_PARAMETER)


def first_failure(*statuses: Any) -> Array:
    """The first of `statuses` that is not OK."""
    result = jnp.int32(Status.OK)
    for status in reversed(statuses):
        result = jnp.where(status != 0, status, result)
    return result
