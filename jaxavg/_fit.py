"""`fit`: arrays in, pytree out."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxavg.backend.programs import call
from jaxavg.backend.pytrees import is_traced
from jaxavg.backend.threads import (
    one_blas_thread,
)
from jaxavg.estimators.base import Estimator, run
from jaxavg.estimators.custom import as_estimator
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.inputs import as_data, check_values
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec
from jaxavg.leastsq.status import FitError, Status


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
    with one_blas_thread():
        result = call(_fit, estimator, spec, X, y, weight)
        if is_traced(result.coef):
            return result
        result.status.block_until_ready()  # unlike NumPy's wait, this one heeds Ctrl-C
    if status := np.asarray(result.status).item():
        check_values(X, y, weight)
        raise FitError(Status(status).message)
    for remark in estimator.remarks(result, names):
        warnings.warn(remark, stacklevel=3)
    return result


def _fit(estimator: Estimator, spec: Spec, X: Array, y: Array, weight: Array | None) -> Fit:
    return run(estimator, Problem.from_rows(spec, X, y, weight))
