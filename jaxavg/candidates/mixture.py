"""Averages whose weights are proportional to exp(-score / 2): what they share, and listed ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.linalg import barrier, divide
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.models import columns_of
from jaxavg.leastsq.completion import dropped_as_aliased
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure

LEADERS = 100  # models that the fit lists, where it cannot list all


class Summary(NamedTuple):
    """What a rule may read of some models. The names are those of `Candidates`."""

    deviance: Array
    rss: Array
    k: Array
    terms: Array


type Rule = Callable[[Summary | Candidates], Array]


class Weighting(NamedTuple):
    """See `Data.mixture`."""

    score: Rule
    variance: Rule | None = None
    exact_wins: bool = True

    def scales(self, models: Summary | Candidates, weights: Array) -> Array:
        """The weights times the variances, which may be NaN where a model has no weight."""
        if self.variance is None:
            return jnp.zeros_like(weights)
        return weights * jnp.where(weights > 0, self.variance(models), 0)


class Mixture(NamedTuple):
    """See `Data.mixture`. Without a rule for the variance, there is only the fit."""

    fit: Fit
    covariance: Any = None
    variance: Any = None


class Leaders(NamedTuple):
    """The models with the least scores so far."""

    scores: Array  # (LEADERS,) in order, and infinite where there is no model
    k: Array
    terms: Array  # (LEADERS, t)

    @classmethod
    def none(cls, terms: int) -> Leaders:
        return cls(jnp.full(LEADERS, np.inf), jnp.zeros(LEADERS), jnp.zeros((LEADERS, terms), bool))


class Moments(NamedTuple):
    """Weighted sums over the models so far, in factor order."""

    mass: Array
    mean: Array  # (p,) of the coefficients
    spread: Array  # (p, p) as `Candidates.spread` gives it, about the mean
    variance: Array  # the sum of the scales

    @classmethod
    def none(cls, p: int) -> Moments:
        return cls(jnp.zeros(()), jnp.zeros(p), jnp.zeros((p, p)), jnp.zeros(()))

    def faded(self, factor: Array) -> Moments:
        """With every weight multiplied by `factor`."""
        return Moments(self.mass * factor, self.mean, self.spread * factor, self.variance * factor)

    def plus(
        self, weights: Array, scales: Array, total: Array, spread: Callable[[Array], Array] | None
    ) -> Moments:
        """With more models: their weighted `total` of coefficients, and `spread` about a point.

        Sums of squares about the moving mean lose no digits (Chan, Golub and LeVeque 1983).
        """
        mass = self.mass + jnp.sum(weights)
        mean = divide(self.mass * self.mean + total, mass, mass > 0)
        if spread is None:
            return self._replace(mass=mass, mean=mean)
        moved = self.mass * jnp.outer(self.mean - mean, self.mean - mean)
        return Moments(
            mass, mean, self.spread + moved + spread(mean), self.variance + jnp.sum(scales)
        )


def listed_mixture(candidates: Candidates, rule: Weighting) -> Mixture:
    spec = candidates.problem.spec
    competes = candidates.valid if rule.exact_wins else candidates.fittable
    scores = jnp.where(competes, rule.score(candidates), np.inf)
    best = jnp.min(scores)
    odds = barrier(jnp.exp((best - scores) / 2))
    weights = odds / jnp.sum(odds)
    fit = replace(candidates.average(weights, best), scores=scores)
    fit = fit.or_failure(fit.status, failure(best == np.inf, Status.NO_CANDIDATE))
    if rule.variance is None:
        return Mixture(fit)
    scales = rule.scales(candidates, weights)
    covariance = candidates.spread(weights, scales, spec.arrange(fit.coef))
    return Mixture(fit, spec.restore_square(covariance), jnp.sum(scales))


def unlisted_mixture(
    problem: Problem,
    rule: Weighting,
    moments: Moments,
    inclusion: Array,
    leaders: Leaders,
    weights: Array,
) -> Mixture:
    """From sums over all the models, each term's (t,) `inclusion`, and the leaders' `weights`."""
    spec = problem.spec
    coef = spec.restore(moments.mean)
    inclusion = spec.restore(jnp.append(1, inclusion)[spec.term_of + 1])
    best = jnp.min(leaders.scores)
    fit = Fit(
        coef,
        criterion=best,
        models=spec.restore(columns_of(leaders.terms, spec)),
        weights=weights,
        inclusion=inclusion,
        k=leaders.k,
        scores=leaders.scores,
        aliased=dropped_as_aliased(problem, coef, inclusion),
        status=failure(~(best < np.inf), Status.NO_CANDIDATE),
    )
    if rule.variance is None:
        return Mixture(fit)
    covariance = spec.restore_square(moments.spread) / moments.mass
    return Mixture(fit, covariance, moments.variance / moments.mass)
