"""`fit`: arrays in, pytree out.

`fit_traced` makes the arrays a `Problem`, and `Data.fit` hands that to the estimator's `estimate`,
which holds the statistics. `complete` then adds the intercept, fitted values and R-squared.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxavg.backend.arguments import require_count
from jaxavg.backend.pytrees import is_traced
from jaxavg.estimators.base import Estimator
from jaxavg.estimators.compiled import fit_compiled
from jaxavg.estimators.custom import as_estimator
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.inputs import Inputs
from jaxavg.leastsq.spec import Spec
from jaxavg.leastsq.status import FitError, Status

_NAMED = 8  # separated models that a warning lists


def fit(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    intercept: bool = True,
    keep: Sequence[int] = (),
    groups: Sequence[Any] | None = None,
    sample_weight: ArrayLike | None = None,
    family: str = "gaussian",
    offset: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    max_terms: int | None = None,
    seed: int = 0,
) -> Fit:
    """Fit an estimator to arrays. It works under jit, vmap, grad and jacfwd.

    Args:
        estimator: one of jaxavg's, your own class under `@estimator`, or a JAX function of (X, y)
            that returns a `Fit` or `coef`.
        X, y: (n, p) without a constant column, and (n,).
        intercept: whether every model has an unpenalised intercept.
        keep: indices of columns that are in every model and never penalised.
        groups: a label per column. Columns that share one enter and leave together.
        sample_weight: (n,) weights on the squared residuals or log-likelihoods. Only their ratios
            matter, and a row of weight 0 does not count.
        family: "gaussian", "binomial" or "poisson".
        offset: (n,) a known part of the linear predictor, such as the log of a count's exposure.
        trials: (n,) for the binomial family. y is then the count of successes among them.
        max_terms: the most columns or groups that a model may have, kept ones aside.
        seed: for an estimator that draws random numbers from `data.key`.

    Raises:
        ValueError: on bad input or a failed solve. Under a transformation only wrong shapes
            raise; the rest give `ok == False` and NaN coefficients.

    >>> import jaxavg as ja
    >>> ja.fit(ja.OLS(), [0, 1, 2, 3], [1, 3, 5, 7]).coef.round(6).tolist()
    [2.0]
    """
    inputs = Inputs.checked(X, y, sample_weight, offset, trials)
    spec = Spec.build(inputs.X.shape[1], intercept, keep, groups, family).with_max_terms(max_terms)
    return fit_inputs(as_estimator(estimator), spec, inputs, seed)


def fit_inputs(
    estimator: Estimator, spec: Spec, inputs: Inputs, seed: int, names: Sequence[str] | None = None
) -> Fit:
    """`fit` on checked shapes. Warnings call the columns by `names`."""
    if inputs.trials is not None and spec.family != "binomial":
        raise ValueError("trials needs family='binomial'. For exposure, use offset=log(exposure).")
    if not is_traced(seed):
        require_count("seed", seed, 0)
    result = fit_compiled(estimator, spec, inputs, seed)
    if is_traced(result):
        return result
    if status := np.asarray(result.status).item():
        inputs.check_values(spec.family)  # if the data are to blame, this names the row
        raise FitError(Status(status).message)
    for remark in _remarks(estimator, jax.device_get(result), names):
        warnings.warn(remark, stacklevel=3)
    return result


def _remarks(estimator: Estimator, fit: Fit, names: Sequence[str] | None) -> list[str]:
    """Warnings about a fit that succeeded."""
    remarks = estimator.remarks(fit) if hasattr(estimator, "remarks") else []
    if fit.separated is None or not np.any(fit.separated):
        return remarks
    labels, rows = np.array(names or range(len(fit.coef))), np.asarray(fit.separated)
    places = np.flatnonzero(rows.any(axis=1))
    shown = [f"model {i} with columns {labels[rows[i]].tolist()}" for i in places[:_NAMED]]
    if len(places) > _NAMED:
        shown.append(f"and {len(places) - _NAMED} more, listed in Fit.separated")
    separation = (
        "Because of separation, these candidates have no maximum likelihood, and compete with "
        f"Firth's finite fit instead: {'; '.join(shown)}."
    )
    return [*remarks, separation]
