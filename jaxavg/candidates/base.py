"""Least-squares fits of a list of candidate models, from the factor."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.in_trace import InTrace, cached_in_trace, shared
from jaxavg.backend.linalg import barrier, eps, poison
from jaxavg.candidates.models import Models, model_matrix
from jaxavg.leastsq.criteria import deviance
from jaxavg.leastsq.factor import Factor, factorise
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.leverage import leverage, loo_residuals
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure, first_failure

_BLOCK = 2**20  # numbers in the working arrays of one block of models


class Candidates(InTrace, ABC):
    """m candidate models. A user's penalty function reads `k`, `rss`, `n` and `sigma2`."""

    def __init__(self, problem: Problem, models: Any) -> None:
        self.problem, self.models, self.n = problem, models, problem.n

    @property
    @abstractmethod
    def k(self) -> Array:
        """(m,) ranks, intercept included."""

    @property
    @abstractmethod
    def residual_gap(self) -> Array:
        """(m, p) each model's residuals less the full model's, in the factor's basis."""

    @property
    @abstractmethod
    def loo(self) -> Array:
        """(n, m) leave-one-out residuals."""

    @abstractmethod
    def weighted_leverage(self) -> Array:
        """(m,) the sum over rows of the full model's squared residual times the hat value."""

    @abstractmethod
    def coef(self, weights: Array) -> Array:
        """(p,) the weighted sum of the models' coefficients."""

    @property
    def excess(self) -> Array:
        """(m,) each model's RSS less the full model's."""
        return jnp.sum(self.residual_gap**2, axis=1)

    @property
    def press(self) -> Array:
        """(m,) sums of squared leave-one-out residuals."""
        return jnp.sum(self.loo**2, axis=0)

    @cached_in_trace
    def rss(self) -> Array:
        """(m,) residual sums of squares. Exact fits tie, so rounding noise never ranks them."""
        return jnp.maximum(self.problem.factor.rss + self.excess, self.problem.rss_floor)

    @property
    def sigma2(self) -> Array:
        """The full model's estimate of the error variance, and NaN where there is none."""
        return self.problem.sigma2 * poison(self.problem.rank < self.n)

    @cached_in_trace
    def deviance(self) -> Array:
        """(m,) -2 log-likelihood, up to a constant."""
        return barrier(deviance(self.rss, self.n))

    @cached_in_trace
    def fittable(self) -> Array:
        """(m,) the models with rank below n, less repeats of an earlier row."""
        if not isinstance(self.models, np.ndarray):
            return self.k < self.n
        first = np.unique(self.models, axis=0, return_index=True)[1]
        return (self.k < self.n) & np.isin(np.arange(len(self.models)), first)

    @cached_in_trace
    def valid(self) -> Array:
        """(m,) the fittable models, less exact fits that are larger than another."""
        exact = self.rss <= self.problem.rss_floor
        smallest = jnp.min(jnp.where(exact, self.k, np.inf))
        return self.fittable & ~(exact & (self.k > smallest))

    def average(self, weights: Array, criterion: Array, allowed: Array, *statuses: Any) -> Fit:
        """The fit with these weights, which fails if no model was `allowed`."""
        status = first_failure(failure(~jnp.any(allowed), Status.NO_CANDIDATE), *statuses)
        coef = self.coef(weights)
        return Fit(coef, criterion=criterion, models=self.models, weights=weights, status=status)


class Nested(Candidates):
    """Leading runs of columns. The factor of the full model holds them all."""

    @cached_in_trace
    def valid(self) -> Array:
        exact = self.rss <= self.problem.rss_floor
        return self.fittable & ~jnp.pad(exact[:-1], (1, 0))

    @cached_in_trace
    def k(self) -> Array:
        columns = self.models * 1.0 @ self.problem.factor.active
        return jnp.asarray(columns + self.problem.spec.intercept)

    @property
    def residual_gap(self) -> Array:
        return ~self.models * self.problem.factor.z

    @property
    def excess(self) -> Array:
        return self.problem.factor.z**2 @ (~self.models.T * 1.0)

    def weighted_leverage(self) -> Array:
        return self.problem.sum_over_rows(
            lambda rows: leverage(rows, rows.factor.inverse, self.models) @ rows.residuals**2
        )

    @property
    def press(self) -> Array:
        return self.problem.sum_over_rows(
            lambda rows: jnp.sum(Nested(rows, self.models).loo ** 2, axis=0)
        )

    @cached_in_trace
    def loo(self) -> Array:
        factor = self.problem.factor
        return loo_residuals(self.problem, factor.inverse, self.models, factor.z).T

    @property
    def same_span(self) -> Array:
        """(m, m) whether two models span the same space."""
        return self.k[:, None] == self.k

    def coef(self, weights: Array) -> Array:
        shares = barrier(weights @ (self.models * 1.0))
        return self.problem.factor.inverse @ barrier(self.problem.factor.z * shares)


class Listed(Candidates):
    """Any models, traced or not. Each is factored from the full factor, whatever n is."""

    def _map(self, f: Any, over: Any, rows: int) -> Any:
        return lax.map(f, over, batch_size=max(1, _BLOCK // max(1, rows * self.problem.spec.p)))

    @cached_in_trace
    def factors(self) -> Factor:
        full = self.problem.factor
        if isinstance(self.models, np.ndarray) and np.all(
            self.models[:, 1:] <= self.models[:, :-1]
        ):
            return jax.vmap(full.leading)(self.models)
        return self._map(lambda model: factorise(full.r * model, full.z), self.models, len(full.r))

    @cached_in_trace
    def coefs(self) -> Array:
        return jnp.einsum("mij,mj->mi", self.factors.inverse, self.factors.z)

    @cached_in_trace
    def k(self) -> Array:
        return jnp.sum(self.factors.active * 1.0, axis=1) + self.problem.spec.intercept

    @cached_in_trace
    def residual_gap(self) -> Array:
        return self.problem.factor.z - self.coefs @ self.problem.factor.r.T

    def weighted_leverage(self) -> Array:
        residuals = self.problem.residuals

        def total(f: Factor) -> Array:
            return leverage(self.problem, f.inverse, f.active[None])[0] @ residuals**2

        return self._map(total, self.factors, len(self.problem.y))

    @cached_in_trace
    def loo(self) -> Array:
        def column(f: Factor) -> Array:
            return loo_residuals(self.problem, f.inverse, f.active[None], f.z)[0]

        return self._map(column, self.factors, len(self.problem.y)).T

    @property
    def same_span(self) -> Array:
        # Two spaces are the same if a generic vector has the same projection on both.
        probe = np.random.default_rng(0).standard_normal(self.problem.spec.p)
        bases = lax.stop_gradient(self.problem.factor.r @ self.factors.inverse)
        image = jnp.einsum("mij,mj->mi", bases, probe @ bases)
        close = jnp.sum((image[:, None] - image) ** 2, axis=-1) <= 100 * eps()
        return close & (self.k[:, None] == self.k)

    def coef(self, weights: Array) -> Array:
        return weights @ self.coefs


@shared
def fit_candidates(problem: Problem, models: Models) -> Candidates:
    """Fit the candidates that `models` names."""
    if models == "all":
        from jaxavg.candidates.subsets import Subsets  # which builds on this module

        return Subsets(problem)
    kind = Nested if models == "nested" else Listed
    return kind(problem, model_matrix(models, problem.spec))
