"""Run an estimator on arrays, as one compiled program."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxavg.backend.programs import call
from jaxavg.backend.pytrees import is_traced
from jaxavg.backend.rare_cases import RareCases
from jaxavg.backend.threads import one_blas_thread
from jaxavg.estimators.base import Estimator
from jaxavg.estimators.custom import Custom
from jaxavg.estimators.data import Data
from jaxavg.estimators.padding import Padding
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.inputs import Inputs
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec


def fit_compiled(estimator: Estimator, spec: Spec, inputs: Inputs, seed: Any = 0) -> Fit:
    """`fit_traced`, compiled. The fit may have failed.

    The rest only saves compiling, and changes no estimate. Concrete data are padded to a shared
    shape, and first go to a program without the branches that few data sets need.
    """
    estimator = told_of_rows(estimator, inputs)
    with one_blas_thread():
        if (padding := Padding.for_call(estimator, spec, len(inputs.y))) is None:
            return _run(fit_traced, estimator, spec, inputs, seed)
        padded = padding.estimator(estimator), padding.spec(spec), padding.inputs(inputs)
        arguments = *padded, seed, padding.columns - padding.p
        if getattr(estimator, "is_rare", False):  # it is sure to need those branches
            return padding.removed_from(_run(fit_traced, *arguments))
        fit, is_rare = _run(_fit_if_ordinary, *arguments)
        return padding.removed_from(_run(fit_traced, *arguments) if np.asarray(is_rare) else fit)


def told_of_rows(estimator: Estimator, inputs: Inputs) -> Estimator:
    """A plain function gets only the rows of positive weight, if it is known how many they are."""
    if isinstance(estimator, Custom) and not (inputs.weight is None or is_traced(inputs.weight)):
        return replace(estimator, rows=max(1, int(np.count_nonzero(inputs.weight))))
    return estimator


def _run(function: Callable, *arguments: Any) -> Any:
    result = call(function, *arguments)
    return result if is_traced(result) else jax.block_until_ready(result)  # it heeds Ctrl-C


def fit_traced(
    estimator: Estimator,
    spec: Spec,
    inputs: Inputs,
    seed: Array,
    added_columns: Array | None = None,
    rare_cases: RareCases | None = None,
) -> Fit:
    """The whole fit as a pure function, from rows to `Fit`. The last two are as in `Problem`."""
    offset = inputs.offset
    comes_off_y = offset is not None and spec.family == "gaussian"
    if comes_off_y:
        inputs = inputs._replace(y=inputs.y - offset, offset=None)
    problem = Problem.from_rows(spec, *inputs)
    problem = replace(problem, added_columns=added_columns, rare_cases=rare_cases)
    fit = replace(Data(problem, jax.random.key(seed)).fit(estimator), has_offset=offset is not None)
    return replace(fit, fitted=fit.fitted + offset) if comes_off_y else fit


def _fit_if_ordinary(*arguments: Any) -> tuple[Fit, Array]:
    """The fit without rare branches, and whether it needed one, as collinear columns do."""
    rare_cases = RareCases()
    fit = fit_traced(*arguments, rare_cases=rare_cases)  # type: ignore[misc]
    return fit, rare_cases.met
