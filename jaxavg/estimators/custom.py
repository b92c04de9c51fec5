"""A user's own function as an estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from jaxavg.core.fit import Fit
from jaxavg.core.problem import Problem
from jaxavg.core.pytree import parameters
from jaxavg.estimators.base import Continuous, Estimator


@parameters
class Custom(Estimator):
    """`function(X, y)` gets centred, weighted rows and returns a `Fit` or `coef`."""

    function: Callable

    @property
    def needs_rows(self) -> bool:
        return True

    @property
    def smoothness(self) -> int:
        return int(isinstance(self.function, Continuous))

    def estimate(self, problem: Problem) -> Fit:
        spec = problem.spec
        result = self.function(spec.restore(problem.Xc), problem.yc)
        fit = result if isinstance(result, Fit) else Fit(jnp.asarray(result, dtype=float))
        if fit.coef.shape != (spec.p,):
            raise ValueError(
                f"The estimator returned shape {fit.coef.shape}: it must return a Fit or "
                f"{spec.p} coefficients, one per column and none for the intercept."
            )
        coef = spec.arrange(fit.coef)
        shift = 0 if fit.intercept is None else fit.intercept
        return replace(
            fit,
            coef=coef,
            intercept=problem.y_mean - problem.x_mean @ coef + shift,
            models=None if fit.models is None else spec.arrange(fit.models),
            inclusion=None if fit.inclusion is None else spec.arrange(fit.inclusion),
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
