"""Binomial and Poisson candidates, fitted by maximum likelihood in one vmapped solve."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.core.candidates import Candidates, Listed, fit_candidates
from jaxavg.core.derived import derived
from jaxavg.core.family import FAMILIES, Family
from jaxavg.core.fit import Fit
from jaxavg.core.linalg import eps, restrict, solve_psd
from jaxavg.core.models import LISTED_TERMS, Models, check_limit, columns_of, model_matrix
from jaxavg.core.problem import Problem
from jaxavg.core.search import without_gradient
from jaxavg.core.status import Status, failure, first_failure
from jaxavg.solvers.newton import Proposal, newton


class Rows(NamedTuple):
    """The data in an orthonormal basis, where only the likelihood limits the conditioning."""

    basis: Array  # (n, 1 + p) the constant first
    y: Array
    weight: Array


class Local(NamedTuple):
    """The negative log-likelihood near a point, without its constant."""

    value: Array
    size: Array
    gradient: Array
    variance: Array  # (n,) each row's weight in the Hessian


def expand(family: Family, rows: Rows, theta: Array) -> Local:
    index = rows.basis @ theta
    mean, cumulant, fit = family.mean(index), family.cumulant(index), rows.y * index
    value, size = rows.weight @ (cumulant - fit), rows.weight @ (cumulant + jnp.abs(fit))
    gradient = (rows.weight * (mean - rows.y)) @ rows.basis
    return Local(value, size, gradient, rows.weight * family.variance(mean))


def is_settled(rows: Rows, theta: Array, step: Array) -> Array:
    """Whether `step` is so small that the next would be rounding error."""
    return jnp.all(jnp.abs(rows.basis @ step) <= eps() ** 0.45 * (1 + jnp.abs(rows.basis @ theta)))


def _propose(family: Family, x: Array, data: tuple[Rows, Array, Array]) -> Proposal:
    """Newton's step for the model whose orthonormal basis, in that of the rows, is `span`."""
    rows, span, active = data
    local = expand(family, rows, span @ x)
    hessian = span.T @ ((rows.basis.T * local.variance) @ rows.basis) @ span
    gradient = local.gradient @ span
    hessian += np.eye(len(x)) * eps() * lax.stop_gradient(jnp.trace(hessian))
    step = -solve_psd(restrict(hessian, active), gradient)
    # Where the maximum exists, steps shrink with the gain. Under separation some row's predictor
    # moves by 1 or more at every step, for ever less gain.
    scale = (rows.weight @ (1 + rows.y)) / jnp.sum(rows.weight > 0)
    stalled = -gradient @ step < eps() ** 0.65 * scale
    separated = stalled & (jnp.max(jnp.abs(rows.basis @ (span @ step))) > 0.5)
    settled = is_settled(rows, span @ x, span @ step)
    return Proposal(local.value, local.size, step, settled, failure(separated, Status.SEPARATION))


class Likelihood(Listed):
    """Candidates of a binomial or Poisson problem. Ranks come from the least-squares factor."""

    @property
    def family(self) -> Family:
        return FAMILIES[self.problem.spec.family]

    @derived
    def rows(self) -> Rows:
        problem = self.problem
        weight = problem.ones if problem.weight is None else problem.weight
        slopes = (problem.X - problem.x_mean) @ problem.factor.inverse
        constant = problem.ones * problem.spec.intercept / problem.total**0.5
        # A row of weight 0 must not overflow, nor look separated.
        return Rows(jnp.column_stack([constant, slopes]) * (weight > 0)[:, None], problem.y, weight)

    @derived
    def _solved(self) -> tuple[Array, Array, Array, Array]:
        problem, rows, family = self.problem, self.rows, self.family
        intercept, p = problem.spec.intercept, problem.spec.p
        level = family.link((rows.weight @ rows.y / problem.total * self.n + 0.5) / (self.n + 1))
        start = lax.stop_gradient(np.eye(1 + p)[0] * level * problem.total**0.5 * intercept)

        def solve(factor: Any) -> tuple[Array, Array, Array, Array]:
            span = jnp.pad(problem.factor.r @ factor.inverse, (1, 0)).at[0, 0].set(intercept)
            active = jnp.append(intercept, factor.active)
            x, status = newton(partial(_propose, family), start, (rows, span, active))
            return span @ x, factor.inverse @ x[1:], expand(family, rows, span @ x).value, status

        return self._map(solve, self.factors, len(rows.y))

    @property
    def thetas(self) -> Array:
        """(m, 1 + p) the coefficients on `rows.basis`."""
        return self._solved[0]

    def coef(self, weights: Array) -> Array:
        return weights @ self._solved[1]

    def deviance_of(self, value: Array) -> Array:
        """-2 log-likelihood, from `Local.value`."""
        return 2 * (value - self.rows.weight @ self.family.base(self.rows.y))

    @derived
    def deviance(self) -> Array:
        return self.deviance_of(self._solved[2])

    @derived
    def separated(self) -> Array:
        """(m,) the models whose likelihood has no maximum."""
        return (self._solved[3] == Status.SEPARATION) & (self.k < self.n)

    @derived
    def fittable(self) -> Array:
        return super().fittable & ~self.separated

    @derived
    def valid(self) -> Array:
        return self.fittable

    def average(self, weights: Array, criterion: Array, allowed: Array, *statuses: Any) -> Fit:
        """The fit with these weights. It fails if separation left only the smallest model."""
        problem, smallest = self.problem, self.k == jnp.min(self.k)
        larger = jnp.any(self.fittable & ~smallest) | (jnp.sum(self.fittable) > 1)
        fit = super().average(weights, criterion, allowed, *statuses)
        status = first_failure(
            failure(~jnp.all(self.family.admits(problem.y)), Status.BAD_RESPONSE),
            failure(jnp.any(self.separated) & ~(larger & jnp.any(allowed)), Status.SEPARATION),
            failure(jnp.any(self.fittable & (self._solved[3] != 0)), Status.NOT_CONVERGED),
            fit.status,
        )
        intercept = weights @ self.thetas[:, 0] / problem.total**0.5 - problem.x_mean @ fit.coef
        separated = self.models & self.separated[:, None]
        return replace(fit, intercept=intercept, separated=separated, status=status)


def candidates_of(problem: Problem, models: Models) -> Candidates:
    """Fit the candidates that `models` names, in the problem's family."""
    spec = problem.spec
    if spec.family == "gaussian":
        return fit_candidates(problem, models)
    check_limit(models, spec, LISTED_TERMS, f"family={spec.family!r}", "'nested' or Stepwise")
    return Likelihood(problem, model_matrix(models, spec))


class Around:
    """A model and those one term away from it, for `Stepwise`. Models are (t,) flags."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.frozen = problem, without_gradient(problem)

    @staticmethod
    def _fit(problem: Problem, terms: Array) -> Likelihood:
        flips = np.eye(len(terms) + 1, len(terms), -1, dtype=bool)
        return Likelihood(problem, columns_of(terms ^ flips, problem.spec))

    def __call__(self, terms: Array) -> tuple[Array, Array]:
        """(1 + t,) ranks and deviances, the model's first. A separated one's is infinite."""
        models = self._fit(self.frozen, terms)
        return models.k, jnp.where(models.separated, np.inf, models.deviance)

    def fit(self, terms: Array) -> tuple[Fit, Array]:
        """The model's fit, with its deviance as the criterion, and its rank."""
        models, first = self._fit(self.problem, terms), np.arange(len(terms) + 1) == 0
        return models.average(first * 1.0, models.deviance[0], first & models.fittable), models.k[0]
