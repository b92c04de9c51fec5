"""A user's own function as an estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from jaxavg.backend.pytrees import parameters
from jaxavg.estimators.base import Continuous, Estimator
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem


@parameters
class Custom(Estimator):
    """`function(X, y)` gets centred, weighted rows and returns a `Fit` or `coef`.

    A binomial or Poisson y is not centred, so its intercept must come back in a `Fit`.
    """

    function: Callable

    families = tuple(FAMILIES)

    @property
    def needs_rows(self) -> bool:
        return True

    @property
    def smoothness(self) -> int:
        return int(isinstance(self.function, Continuous))

    def estimate(self, problem: Problem) -> Fit:
        spec = problem.spec
        gaussian = spec.family == "gaussian"
        result = self.function(spec.restore(problem.Xc), problem.yc if gaussian else problem.y)
        fit = result if isinstance(result, Fit) else Fit(jnp.asarray(result, dtype=float))
        if fit.coef.shape != (spec.p,):
            raise ValueError(
                f"The estimator returned shape {fit.coef.shape}: it must return a Fit or "
                f"{spec.p} coefficients, one per column and none for the intercept."
            )
        if not gaussian and (
            problem.weight is not None or (spec.intercept and fit.intercept is None)
        ):
            raise ValueError(
                f"With family={spec.family!r}, your own estimator takes no sample_weight, and must "
                "return its intercept: Fit(coef, intercept)."
            )
        coef = spec.arrange(fit.coef)
        shift = 0 if fit.intercept is None else fit.intercept
        return replace(
            fit,
            coef=coef,
            intercept=problem.y_mean * gaussian - problem.x_mean @ coef + shift,
            models=None if fit.models is None else spec.arrange(fit.models),
            inclusion=None if fit.inclusion is None else spec.arrange(fit.inclusion),
            separated=None,
            path=fit.path and fit.path._replace(coef=spec.arrange(fit.path.coef)),
        )


def as_estimator(estimator: Any) -> Estimator:
    if isinstance(estimator, Estimator):
        return estimator
    if isinstance(estimator, type):
        raise ValueError(f"The estimator is a class: call it, as in {estimator.__name__}(...).")
    if not callable(estimator):
        raise ValueError(
            "The estimator must be one of jaxavg's, such as MMA('nested'), or a function of "
            f"(X, y), but is a {type(estimator).__name__}."
        )
    return Custom(estimator)
