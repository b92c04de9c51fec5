"""A plain function of (X, y) as an estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import divide, eps
from jaxavg.estimators.base import Continuous, Estimator, estimator
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.status import Status, failure

if TYPE_CHECKING:
    from jaxavg.estimators.data import Data


@estimator
class Custom:
    """`function(X, y)` gets centred rows, multiplied by the roots of any weights.

    A binomial or Poisson y is not centred, so its intercept must come back in a `Fit`. The function
    is told nothing else, so its result is checked against the options of the call.
    """

    function: Callable
    rows: int | None = None  # how many have positive weight, if that is known: it gets only those

    @property
    def smoothness(self) -> int:
        return int(isinstance(self.function, Continuous))

    def estimate(self, data: Data) -> Fit:
        problem, gaussian = data.problem, data.family == "gaussian"
        X, y = problem.spec.restore(problem.Xc), problem.yc if gaussian else data.y
        weighted = problem.weight is not None
        if not gaussian and (weighted or problem.offset is not None):
            raise ValueError(
                f"With family={data.family!r}, a plain function takes no sample_weight, offset or "
                "trials. Write a class under @jaxavg.estimator, whose data holds them."
            )
        weight = data.weight
        if self.rows is not None:
            counted = jnp.nonzero(weight, size=self.rows)[0]
            X, y, weight = X[counted], y[counted], weight[counted]
        fit = as_fit(self.function(X, y), data)
        statuses = []
        if data.keep.any():
            honoured = self._frees(data.keep, X, y, fit) if gaussian else _holds(data, fit)
            statuses.append(failure(~honoured, Status.BREAKS_KEEP))
        if problem.spec.grouped:
            statuses.append(failure(_splits_a_group(data, fit), Status.BREAKS_GROUPS))
        if weighted:
            undone = (jnp.ptp(weight) > 0) & ~self._ignores_signs(X, y, fit)
            statuses.append(failure(undone, Status.BREAKS_WEIGHTS))
        if fit.intercept is not None:
            means = problem.y_mean * gaussian - problem.x_mean @ problem.spec.arrange(fit.coef)
            fit = replace(fit, intercept=fit.intercept + means)
        sound = (fit.status == 0) & jnp.isfinite(jnp.sum(fit.coef))
        return fit.or_failure(*(status * sound for status in statuses))

    def _refit(self, X: Array, y: Array) -> Array:
        result = self.function(*lax.stop_gradient((X, y)))
        return lax.stop_gradient(result.coef if isinstance(result, Fit) else jnp.asarray(result))

    def _frees(self, keep: np.ndarray, X: Array, y: Array, fit: Fit) -> Array:
        """Whether the kept columns are in and unpenalised: adding them to y then moves only them.

        The amount added turns their coefficients' signs, which an L1 penalty would feel.
        """
        size, norms = jnp.linalg.norm(y), jnp.linalg.norm(X, axis=0)
        step = divide(size, norms, keep & (norms > 0))
        shift = -2 * keep * fit.coef - jnp.where(fit.coef < 0, -step, step)
        miss = X @ (self._refit(X, y + X @ shift) - fit.coef - shift)
        return ~(jnp.linalg.norm(miss) > eps() ** 0.25 * size)

    def _ignores_signs(self, X: Array, y: Array, fit: Fit) -> Array:
        """Whether rows may change sign, as in weighted least squares. Centring would feel that."""
        signs = np.where(np.arange(len(y)) % 3 == 0, -1, 1)
        miss = X @ (self._refit(X * signs[:, None], y * signs) - fit.coef)
        miss = jnp.linalg.norm(miss) + (0 if fit.intercept is None else abs(fit.intercept))
        return ~(miss > eps() ** 0.5 * jnp.linalg.norm(y))


def _dropped(data: Data, fit: Fit) -> Array:
    """(p,) the columns whose coefficient is 0, though no earlier ones span them."""
    problem = data.problem
    return (fit.coef == 0) & problem.spec.restore(problem.factor.active)


def _holds(data: Data, fit: Fit) -> Array:
    return ~jnp.any(_dropped(data, fit) & data.keep)


def _splits_a_group(data: Data, fit: Fit) -> Array:
    spec = data.problem.spec
    members = spec.restore(spec.term_of) == np.arange(len(spec.terms))[:, None]
    return jnp.any(
        jnp.any(members & (fit.coef != 0), 1) & jnp.any(members & _dropped(data, fit), 1)
    )


def as_fit(result: Any, data: Data) -> Fit:
    """What an estimator returned as a `Fit`, with its shapes checked."""
    fit = result if isinstance(result, Fit) else Fit(result)
    is_array = isinstance(fit.coef, Array | np.ndarray | list | tuple)
    if is_array and not (isinstance(fit.coef, Array) and fit.coef.dtype.kind == "f"):
        fit = replace(fit, coef=jnp.asarray(fit.coef, dtype=float))
    if not is_array or fit.coef.shape != (data.p,):
        found = f"shape {fit.coef.shape}" if is_array else f"a {type(fit.coef).__name__}"
        raise ValueError(
            f"The estimator returned {found}: it must return a Fit or {data.p} coefficients, one "
            "per column and none for the intercept."
        )
    for name in ("inclusion", "se", "lower", "upper"):
        if (value := getattr(fit, name)) is not None and np.shape(value) != (data.p,):
            raise ValueError(f"Fit.{name} needs an entry per column, not shape {np.shape(value)}.")
    if np.ndim(fit.intercept):
        raise ValueError(f"Fit.intercept must be one number, not shape {np.shape(fit.intercept)}.")
    count = 1 if fit.models is None else len(fit.models)
    if (1,) * (fit.weights is None) + np.shape(fit.weights) != (count,):
        raise ValueError(
            "Fit.weights needs one weight for each row of Fit.models. Candidates.average sets "
            "both, and Fit.extra holds any other array."
        )
    if data.family != "gaussian" and data.intercept and fit.intercept is None:
        raise ValueError(
            f"With family={data.family!r}, your own estimator must return its intercept: "
            "Fit(coef, intercept)."
        )
    return fit


def as_estimator(estimator: Any) -> Estimator:
    if isinstance(estimator, type):
        raise ValueError(f"The estimator is a class: call it, as in {estimator.__name__}(...).")
    if hasattr(estimator, "estimate"):
        if jax.tree_util.all_leaves([estimator]):
            raise ValueError(f"Put @jaxavg.estimator above the class {type(estimator).__name__}.")
        return estimator
    if not callable(estimator):
        raise ValueError(
            "The estimator must be one of jaxavg's, such as MMA('nested'), your own class under "
            f"@jaxavg.estimator, or a function of (X, y), but is a {type(estimator).__name__}."
        )
    return Custom(estimator)
