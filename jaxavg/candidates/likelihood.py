"""Binomial and Poisson candidates, fitted by maximum likelihood in one vmapped solve."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.in_trace import cached_in_trace, shared
from jaxavg.backend.linalg import eps, restrict, solve_psd
from jaxavg.candidates.base import Candidates, Listed, fit_candidates
from jaxavg.candidates.branch_and_bound import without_gradient
from jaxavg.candidates.models import LISTED_TERMS, Models, check_limit, columns_of, model_matrix
from jaxavg.leastsq.families import FAMILIES, Family
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure, first_failure
from jaxavg.solvers.newton import Proposal, newton

_PRODUCTS = 2**23


class Rows(NamedTuple):
    """The data in an orthonormal basis, where only the likelihood limits the conditioning."""

    basis: Array  # (n, 1 + p) the constant first
    y: Array
    weight: Array
    products: Array | None  # (n, pairs) of each row's entries, if that table is small

    def predictor(self, theta: Array) -> Array:
        """(n,) the linear predictor. In this order, vmap puts the long axis last."""
        return theta @ self.basis.T

    def value(self, family: Family, theta: Array) -> Array:
        """-2 log-likelihood."""
        index = self.predictor(theta)
        return 2 * self.weight @ (family.cumulant(index) - self.y * index - family.base(self.y))

    def expand(self, family: Family, theta: Array) -> tuple[Array, Array]:
        """The gradient and Hessian of -log-likelihood, the latter damped at rounding level."""
        mean = family.mean(self.predictor(theta))
        variance = self.weight * family.variance(mean)
        if self.products is None:
            hessian = (self.basis.T * variance) @ self.basis
        else:  # under vmap, one matrix product serves every model
            pair = np.zeros((len(theta),) * 2, int)
            pair[np.triu_indices(len(theta))] = np.arange(self.products.shape[1])
            hessian = (variance @ self.products)[np.maximum(pair, pair.T)]
        damping = np.eye(len(theta)) * len(theta) * eps() * lax.stop_gradient(jnp.max(hessian))
        return (self.weight * (mean - self.y)) @ self.basis, hessian + damping

    def judge(self, theta: Array, step: Array) -> tuple[Array, Array]:
        """The step's `reach`, and whether it is so small that the next would be negligible."""
        moves = jnp.abs(self.predictor(step))
        relative = jnp.max(moves / (1 + jnp.abs(self.predictor(theta))))
        return jnp.max(moves), relative <= eps() ** (1 / 3)


def _propose(family: Family, x: Array, data: tuple[Rows, Array, Array]) -> Proposal:
    """Newton's step for the model whose orthonormal basis, in that of the rows, is `span`."""
    rows, span, active = data
    gradient, hessian = rows.expand(family, span @ x)
    gradient = gradient @ span
    step = -solve_psd(restrict(span.T @ hessian @ span, active), gradient)
    reach, settled = rows.judge(span @ x, span @ step)
    # Where the maximum exists, steps shrink with the gain. Under separation some row's predictor
    # moves by 1 or more at every step, for ever less gain.
    scale = (rows.weight @ (1 + rows.y)) / jnp.sum(rows.weight > 0)
    separated = (-gradient @ step < eps() ** 0.65 * scale) & (reach > 0.5)
    return Proposal(gradient, step, reach, settled, failure(separated, Status.SEPARATION))


class Likelihood(Listed):
    """Candidates of a binomial or Poisson problem. Ranks come from the least-squares factor."""

    @property
    def family(self) -> Family:
        return FAMILIES[self.problem.spec.family]

    @cached_in_trace
    def rows(self) -> Rows:
        problem = self.problem
        weight = problem.ones if problem.weight is None else problem.weight
        slopes = (problem.X - problem.x_mean) @ problem.factor.inverse
        constant = problem.ones * problem.spec.intercept / problem.total**0.5
        # A row of weight 0 must not overflow, nor look separated.
        basis = jnp.column_stack([constant, slopes]) * (weight > 0)[:, None]
        width = basis.shape[1]
        if len(self.models) < width / 2 or len(basis) * width**2 > _PRODUCTS:
            return Rows(basis, problem.y, weight, None)
        # Columns are picked by matrix products, which are quicker here than gathers.
        left, right = (basis @ np.eye(width)[:, i] for i in np.triu_indices(width))
        return Rows(basis, problem.y, weight, left * right)

    @cached_in_trace
    def _solved(self) -> tuple[Array, Array, Array, Array]:
        problem, rows, family = self.problem, self.rows, self.family
        intercept, p = problem.spec.intercept, problem.spec.p
        mean = (rows.weight @ rows.y / problem.total * self.n + 0.5) / (self.n + 1)
        level = family.link(mean) * intercept
        start = np.eye(1 + p)[0] * level * problem.total**0.5

        def solve(factor: Any) -> tuple[Array, Array, Array, Array]:
            span = jnp.pad(problem.factor.r @ factor.inverse, (1, 0)).at[0, 0].set(intercept)
            active = jnp.append(intercept, factor.active)
            # From a constant, Newton's first step is least squares, which the factor has.
            step = jnp.pad(factor.z, (1, 0)) * intercept / family.variance(mean)
            x, status = newton(partial(_propose, family), start, step, (rows, span, active))
            return span @ x, factor.inverse @ x[1:], rows.value(family, span @ x), status

        return self._map(solve, self.factors, len(rows.y))

    @property
    def thetas(self) -> Array:
        """(m, 1 + p) the coefficients on `rows.basis`."""
        return self._solved[0]

    def coef(self, weights: Array) -> Array:
        return weights @ self._solved[1]

    @cached_in_trace
    def deviance(self) -> Array:
        return self._solved[2]

    @cached_in_trace
    def separated(self) -> Array:
        """(m,) the models whose likelihood has no maximum."""
        return (self._solved[3] == Status.SEPARATION) & (self.k < self.n)

    @cached_in_trace
    def fittable(self) -> Array:
        return super().fittable & ~self.separated

    @cached_in_trace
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


@shared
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
        models, first = self._fit(self.problem, terms), jnp.arange(len(terms) + 1) == 0
        return models.average(first * 1.0, models.deviance[0], first & models.fittable), models.k[0]
