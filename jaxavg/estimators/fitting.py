"""`fit`: arrays in, pytree out."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxavg.core.fingerprint import fingerprint
from jaxavg.core.fit import Fit
from jaxavg.core.inputs import aligned, as_data, check_values
from jaxavg.core.linalg import full_precision
from jaxavg.core.problem import Problem
from jaxavg.core.pytree import is_traced
from jaxavg.core.spec import Spec
from jaxavg.core.status import FitError, Status
from jaxavg.core.threads import (
    ONE_CORE,
    in_callers_thread,
    may_use_callers_thread,
    one_blas_thread,
)
from jaxavg.estimators.base import Estimator, run
from jaxavg.estimators.custom import as_estimator

_BRIEF = 2**17  # numbers in X, at most, for which waking a thread is a noticeable cost


def fit(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    keep: Any = (),
    groups: Any = None,
    sample_weight: Any = None,
    family: str = "gaussian",
) -> Fit:
    """Fit `estimator` to X (n, p) and y (n,). Works under jit, vmap, grad and jacfwd.

    Args:
        estimator: one of jaxavg's, or a JAX function of (X, y) that returns a `Fit` or `coef`.
        intercept: whether every model has an unpenalised intercept.
        keep: indices of columns that are in every model and never penalised.
        groups: a label per column. Columns that share one enter and leave together.
        sample_weight: (n,) weights on the squared residuals. A row of weight 0 does not count.
        family: "gaussian", "binomial" or "poisson".

    Raises:
        ValueError: on bad input or a failed solve. Under a transformation only wrong shapes
            raise; the rest give `ok == False` and NaN coefficients.

    >>> import jaxavg as ja
    >>> ja.fit(ja.OLS(), [0, 1, 2, 3], [1, 3, 5, 7]).coef.round(6).tolist()
    [2.0]
    """
    X, y, weight = as_data(X, y, sample_weight)
    spec = Spec.build(X.shape[1], intercept, keep, groups, family)
    return fit_arrays(as_estimator(estimator), spec, X, y, weight)


def fit_arrays(
    estimator: Estimator,
    spec: Spec,
    X: Any,
    y: Any,
    weight: Any,
    names: Sequence[str] | None = None,
) -> Fit:
    """`fit` on checked shapes. Warnings call the columns by `names`."""
    code, threaded = fingerprint(estimator), estimator.wakes_blas(spec)
    # Ctrl-C cannot reach a program in the caller's thread, so only a brief one runs there.
    if X.size <= _BRIEF and not (threaded or code) and may_use_callers_thread():
        result = _brief(estimator, spec, aligned(X), y, weight)
    else:
        with one_blas_thread() if threaded else nullcontext():
            result = _compiled(estimator, spec, code, X, y, weight)
            if is_traced(result.coef):
                return result
            result.status.block_until_ready()  # unlike NumPy's wait, this one heeds Ctrl-C
    if status := np.asarray(result.status).item():
        check_values(X, y, weight)
        raise FitError(Status(status).message)
    for remark in estimator.remarks(result, names):
        warnings.warn(remark, stacklevel=3)
    return result


@partial(jax.jit, static_argnums=(1, 2))
@full_precision()
def _compiled(
    estimator: Estimator, spec: Spec, code: str, X: Array, y: Array, weight: Array | None
) -> Fit:
    return run(estimator, Problem.from_rows(spec, X, y, weight))


@partial(jax.jit, static_argnums=1, compiler_options=ONE_CORE)
def _brief(estimator: Estimator, spec: Spec, *data: Any) -> Fit:
    fit = _compiled(estimator, spec, "", *data)
    return replace(fit, status=in_callers_thread(fit.status))
