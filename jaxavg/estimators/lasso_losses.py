"""What the Lasso needs of its loss, for least squares and for a binomial or Poisson likelihood."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.in_trace import InTrace, cached_in_trace
from jaxavg.candidates.likelihood import observations
from jaxavg.leastsq.criteria import deviance
from jaxavg.leastsq.families import FAMILIES, Family
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure, first_failure
from jaxavg.solvers.elastic_net import Penalty
from jaxavg.solvers.glm import Observations
from jaxavg.solvers.glm_lasso import glm_path, hat_traces, unpenalised_fit
from jaxavg.solvers.grid import default_grid
from jaxavg.solvers.lasso import FEW, degrees_of_freedom, lasso_path
from jaxavg.solvers.standardised import Standardised

_LAMS_AT_ONCE = 10  # fits whose predictors are held for every row


class Solution(NamedTuple):
    b: Array  # (g, d) on the standardised columns
    reached: Array  # how many leading rows of it may be used
    status: Array  # why none may, if that is so


class Summary(NamedTuple):
    """The fit at each lam, in the data's units."""

    coef: Array  # (g, p)
    intercept: Array
    df: Array
    deviance: Array  # -2 log-likelihood, or n ln(RSS / n)
    residual_deviance: Array  # its excess over that of a perfect fit, or RSS


@dataclass(frozen=True, eq=False)
class _Loss(InTrace):
    """The loss on one set of rows, with the arguments of `Lasso` that shape the penalty."""

    problem: Problem
    standardize: bool
    penalty_weights: Array | None
    l1_ratio: float
    solver: str


class SquaredError(_Loss):
    @cached_in_trace
    def standardised(self) -> Standardised:
        return Standardised.of(self.problem, self.standardize, self.penalty_weights)

    @property
    def penalty(self) -> Penalty:
        return self.standardised.penalty(self.l1_ratio)

    def default_grid(self) -> Array:
        return default_grid(self.standardised, self.l1_ratio)

    def solve(self, lams: Array, given: bool, many: bool) -> Solution:
        """A minimum exists at every lam, so the path is whole or it fails."""
        b, certified = lasso_path(self.standardised, self.penalty, lams, given, self.solver, many)
        return Solution(b, jnp.int32(len(lams)), failure(~jnp.all(certified), Status.NOT_CONVERGED))

    def summary(self, lams: Array, b: Array) -> Summary:
        standardised, penalty, problem = self.standardised, self.penalty, self.problem
        df = degrees_of_freedom(standardised, penalty, lams, b) + problem.spec.intercept
        rss = standardised.rss(b, lams[:, None] * penalty.gradient(b))
        return Summary(
            standardised.coef(b), standardised.intercept(b), df, deviance(rss, problem.n), rss
        )

    def total(self, b: Array, weight: Array) -> Array:
        """(g,) the sum of squared errors, with this `weight` on each row."""
        train, coef = self.problem, b * self.standardised.unit

        def squared_errors(rows: Problem) -> Array:
            fitted = coef @ (rows.X - train.x_mean).T
            return jnp.sum(rows.weigh((rows.y - train.y_mean - fitted).T) ** 2, axis=0)

        return replace(train, weight=weight).sum_over_rows(squared_errors)


class Deviance(_Loss):
    """b starts with the intercept. A row of many trials counts as that many rows of one."""

    @property
    def family(self) -> Family:
        return FAMILIES[self.problem.spec.family]

    @cached_in_trace
    def standardised(self) -> Standardised:
        trials = self.problem.trials
        problem = self.problem if trials is None else self.problem.reweighted(trials)
        return Standardised.of(problem, self.standardize, self.penalty_weights)

    @cached_in_trace
    def penalty(self) -> Penalty:
        return Penalty(*(jnp.pad(p, (1, 0)) for p in self.standardised.penalty(self.l1_ratio)))

    @cached_in_trace
    def basis(self) -> Array:
        """(rows, 1 + p) the constant and the standardised columns."""
        problem, unit = self.standardised.problem, self.standardised.unit
        constant = jnp.full(len(problem.y), float(problem.spec.intercept))
        return jnp.column_stack([constant, (problem.X - problem.x_mean) * unit])

    @cached_in_trace
    def rows(self) -> Observations:
        rows = observations(self.problem, self.basis)
        return rows._replace(weight=rows.weight / jnp.sum(rows.weight))

    @cached_in_trace
    def used(self) -> Array:
        return jnp.append(self.problem.spec.intercept, self.standardised.unit > 0)

    @cached_in_trace
    def null(self) -> tuple[Array, Array]:
        """The fit of the unpenalised columns alone, and its status."""
        spec, free = self.problem.spec, jnp.append(True, self.standardised.penalty().l1 == 0)
        only_kept = self.penalty_weights is None and (spec.intercept or not self.standardize)
        most = len(spec.kept) if only_kept else min(spec.p, len(self.problem.y))
        return unpenalised_fit(self.family, self.rows, self.used & free, 1 + most)

    def default_grid(self) -> Array:
        """That of least squares on the null fit's residuals, whose correlations are the same."""
        mean = self.family.mean(self.rows.predictor(self.null[0]))
        residuals = replace(self.standardised.problem, y=self.rows.y - mean, drawn=None)
        standardised = Standardised.of(residuals, self.standardize, self.penalty_weights)
        variance = self.rows.weight @ self.family.variance(mean)
        return default_grid(standardised, self.l1_ratio, variance)

    def solve(self, lams: Array, given: bool, many: bool) -> Solution:
        """The path ends where it cannot be certified, and before 0 if the data are separated."""
        problem, (start, null_status) = self.problem, self.null
        plain_status = self._status_without_penalty(lams) if given else jnp.int32(Status.OK)
        lams = jnp.where((null_status != 0) | ((lams == 0) & (plain_status != 0)), np.nan, lams)
        lead_in = 2 * jnp.sum(self.used) > problem.n if given and problem.spec.p > FEW else None
        b, certified = glm_path(
            self.family, self.rows, self.penalty, lams, start, self.solver, lead_in
        )
        status = first_failure(
            failure(~jnp.all(self.family.admits(problem.y, problem.trials)), Status.BAD_RESPONSE),
            null_status,
            plain_status * jnp.isnan(lams[0]),
            failure(~certified[0], Status.NOT_CONVERGED),
        )
        return Solution(b, jnp.sum(certified, dtype=np.int32), status)

    def _status_without_penalty(self, lams: Array) -> Array:
        """Whether the likelihood itself has a maximum, if the grid asks for that."""
        most = min(len(self.used), 1 + len(self.problem.y))

        def status() -> Array:
            return unpenalised_fit(self.family, lax.stop_gradient(self.rows), self.used, most)[1]

        return self.problem.rarely(jnp.any(lams == 0), status, jnp.int32(Status.OK))

    def summary(self, lams: Array, b: Array) -> Summary:
        problem, standardised = self.problem, self.standardised
        count = jnp.sum(b[:, 1:] != 0, axis=1, dtype=float) + problem.spec.intercept
        df = problem.rarely(
            self.penalty.has_ridge,
            lambda: hat_traces(self.family, self.rows, self.penalty, lams, b),
            count,
        )
        intercept = b[:, 0] - (b[:, 1:] * standardised.unit) @ standardised.problem.x_mean
        rows = observations(problem, self.basis)
        perfect = 2 * (rows.weight @ self.family.entropy(rows.y) - rows.constant)
        residual = self.total(b, rows.weight)
        return Summary(standardised.coef(b[:, 1:]), intercept, df, perfect + residual, residual)

    def total(self, b: Array, weight: Array) -> Array:
        """(g,) the residual deviance, with this `weight` on each row's share of successes."""
        offset = 0.0 if self.problem.offset is None else self.problem.offset

        def one(b: Array) -> Array:
            index = jnp.where(weight > 0, b @ self.basis.T + offset, 0)  # others may overflow
            return 2 * weight @ self.family.divergence(self.problem.y, index)

        return lax.map(one, b, batch_size=_LAMS_AT_ONCE)
