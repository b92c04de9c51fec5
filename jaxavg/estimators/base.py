"""What an estimator declares, and how its estimate becomes a full `Fit`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static

from jaxavg.backend.linalg import barrier, divide, eps, poison
from jaxavg.backend.pytrees import parameters
from jaxavg.candidates.models import Models, freeze, is_vast
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec
from jaxavg.leastsq.status import Status, failure, first_failure


class Estimator(ABC):
    """A rule from one `Problem` to a `Fit`. Batching happens outside."""

    families: ClassVar[tuple[str, ...]] = ("gaussian",)

    @abstractmethod
    def estimate(self, problem: Problem) -> Fit:
        """`coef` and whatever else is particular to the estimator, in factor order."""

    @property
    def needs_rows(self) -> bool:
        """Whether it looks at single rows, so that rotated ones will not do."""
        return False

    @property
    def needs_means(self) -> bool:
        """Whether it reads the columns' means, which rotated rows hold only with an intercept."""
        return False

    @property
    def smoothness(self) -> int:
        """How many derivatives of its risk may be taken through the draws.

        0 if the fit can jump as the data move, 1 if it is continuous with kinks, 2 if smooth.
        """
        return 0

    def wakes_blas(self, spec: Spec) -> bool:
        """Whether it solves systems so large that BLAS would start its threads."""
        return spec.p >= 64

    def remarks(self, fit: Fit, names: Sequence[str] | None = None) -> list[str]:
        """Warnings about a concrete, certified fit. `names` label the columns."""
        if fit.separated is None or not np.any(fit.separated):
            return []
        labels, rows = np.array(names or range(len(fit.coef))), np.asarray(fit.separated)
        places = np.flatnonzero(rows.any(axis=1))
        number = "model {} with " * (len(rows) == len(fit.models))
        shown = [f"{number.format(i)}columns {labels[rows[i]].tolist()}" for i in places[:8]]
        shown += [f"and {len(places) - 8} more, listed in Fit.separated"] * (len(places) > 8)
        return [
            f"Because of separation, these candidates have no maximum likelihood and get weight 0: "
            f"{'; '.join(shown)}. To use them, drop or merge the columns that predict y perfectly."
        ]


@parameters
class OverModels(Estimator):
    """An estimator that weighs or chooses among candidate models."""

    models: Models = static()

    def __post_init__(self) -> None:
        object.__setattr__(self, "models", freeze(self.models))

    def wakes_blas(self, spec: Spec) -> bool:
        return super().wakes_blas(spec) or is_vast(self.models, spec)


@dataclass(frozen=True)
class Continuous:
    """A function that its author declared continuous."""

    function: Callable

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        return self if owner is None else MethodType(self, owner)


def continuous(function: Callable) -> Continuous:
    """Declare that your estimator, metric, penalty or `draw` never jumps as its inputs move.

    Derivatives of risk then go through the draws, which is less noisy and needs no `log_prob`.
    They are wrong if the declaration is.
    """
    return Continuous(function)


def run(estimator: Estimator, problem: Problem) -> Fit:
    """Apply `estimator`, and fill in what every fit has, in the user's column order."""
    spec = problem.spec
    if spec.family not in estimator.families:
        raise ValueError(
            f"{type(estimator).__name__} does not fit family={spec.family!r}. "
            "Use OLS, Select, Smoothed, Stepwise or KLMA."
        )
    fit = estimator.estimate(problem)
    status = first_failure(
        failure(~problem.finite, Status.NOT_FINITE),
        fit.status,
        failure(~jnp.isfinite(jnp.sum(fit.coef)), Status.BAD_RESULT),
    )
    spoil = poison(status == 0)
    coef = barrier(fit.coef * spoil)
    if fit.intercept is None:
        intercept = problem.y_mean - problem.x_mean @ coef
    else:
        intercept = fit.intercept * spoil
    models = (fit.coef != 0)[None] if fit.models is None else fit.models
    weights = (jnp.ones(1) if fit.weights is None else fit.weights) * spoil
    inclusion = weights @ (models * 1.0) if fit.inclusion is None else fit.inclusion * spoil
    fitted = FAMILIES[spec.family].mean(problem.X @ coef + problem.ones * intercept)
    r2, explained = _shares(problem, fitted)
    return replace(
        fit,
        coef=spec.restore(coef),
        intercept=intercept,
        fitted=fitted,
        residuals=problem.y - fitted,
        r2=r2,
        explained=explained,
        criterion=None if fit.criterion is None else fit.criterion * spoil,
        models=spec.restore(models),
        weights=weights,
        inclusion=spec.restore(inclusion),
        path=fit.path and fit.path._replace(coef=spec.restore(fit.path.coef) * spoil),
        separated=None if fit.separated is None else spec.restore(fit.separated),
        status=status,
        family=spec.family,
    )


def _shares(problem: Problem, fitted: Array) -> tuple[Array, Array]:
    """`r2` and `explained`. For a constant y they are 1 if it is fitted exactly, and 0 if not."""

    def squares(a: Array) -> Array:
        return jnp.sum(problem.weigh(a) ** 2)

    if problem.spec.intercept:
        level, tss = problem.ones * problem.y_mean, problem.tss
    else:
        level = problem.ones * problem.mean("y")
        tss = squares(problem.y - level)
    rss, noise = squares(problem.y - fitted), (8 * eps() * problem.y_norm) ** 2
    varies = tss > noise
    exact = ~varies & (rss <= noise)
    return divide(tss - rss, tss, varies) + exact, divide(
        squares(fitted - level), tss, varies
    ) + exact
