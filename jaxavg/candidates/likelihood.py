"""Binomial and Poisson candidates, fitted together by maximum likelihood."""

from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jaxavg.backend.in_trace import cached_in_trace
from jaxavg.backend.linalg import invert_psd, restrict
from jaxavg.candidates.listed import Listed, ModelFactor
from jaxavg.leastsq.families import FAMILIES, Family
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure, first_failure
from jaxavg.solvers.glm import Model, Observations, firth_fit, maximum_likelihood

_PRODUCTS = 2**23  # numbers in the largest table of products that is worth sharing


class _Solution(NamedTuple):
    theta: Array  # (1 + p,) the coefficients on the basis of `Likelihood.rows`
    coef: Array  # (p,)
    deviance: Array
    status: Array


def refuse_least_squares(name: str, family: str) -> NoReturn:
    raise ValueError(
        f"`{name}` belongs to least squares, and has no meaning for family={family!r}. "
        "Judge binomial and Poisson candidates by their `deviance`."
    )


class Likelihood(Listed):
    """Ranks come from the least-squares factor. A separated model gets Firth's fit."""

    def __init__(
        self, problem: Problem, matrix: Any, admissible: Any = np.True_, firth: bool = True
    ) -> None:
        """Without `firth`, a separated model is a failure."""
        super().__init__(problem, matrix, admissible, problem.factor_rows)
        self.family: Family = FAMILIES[problem.spec.family]
        self.firth = firth

    @cached_in_trace
    def rows(self) -> Observations:
        problem = self.problem
        weight = jnp.ones(len(problem.y)) if problem.weight is None else problem.weight
        constant = jnp.full(len(weight), problem.spec.intercept / self.n**0.5)
        basis = jnp.column_stack([constant, (problem.X - problem.x_mean) @ problem.factor.inverse])
        basis *= (weight > 0)[:, None]  # a row of weight 0 must not overflow, nor look separated
        d = basis.shape[1]
        if len(self.matrix) < d / 2 or len(basis) * d**2 > _PRODUCTS:
            return Observations(basis, problem.y, weight)
        # Columns are picked by matrix products, which are quicker here than gathers.
        left, right = (basis @ np.eye(d)[:, i] for i in np.triu_indices(d))
        return Observations(basis, problem.y, weight, left * right)

    def _model(self, factor: ModelFactor) -> Model:
        intercept = self.problem.spec.intercept
        span = jnp.pad(self.problem.factor.r @ factor.inverse, (1, 0)).at[0, 0].set(intercept)
        return Model(self.rows, span, jnp.append(intercept, factor.factor.active))

    @cached_in_trace
    def _solved(self) -> tuple[_Solution, Array]:
        """Every model's solution, and which are separated."""
        rows, family, n, intercept = self.rows, self.family, self.n, self.problem.spec.intercept
        mean = (rows.weight @ rows.y + 0.5) / (n + 1)

        def solve(factor: ModelFactor, penalised: bool) -> _Solution:
            model = self._model(factor)
            start = np.eye(len(model.active))[0] * family.link(mean) * intercept * n**0.5
            if penalised:
                x, status = firth_fit(family, model, start)
            else:
                # From a constant, Newton's first step is least squares, which the factor has.
                step = jnp.pad(factor.factor.z, (1, 0)) * intercept / family.variance(mean)
                narrow = 2 * len(model.active) < len(model.span)
                x, status = maximum_likelihood(
                    family, model.alone() if narrow else model, start, step
                )
            theta = model.span @ x
            return _Solution(theta, factor.inverse @ x[1:], rows.deviance(family, theta), status)

        def solve_all(penalised: bool) -> _Solution:
            return self.each(lambda factor: solve(factor, penalised), len(rows.y))

        def mend() -> _Solution:
            def pick(penalised: Array, plain: Array) -> Array:
                return jnp.where(separated, penalised.T, plain.T).T

            return jax.tree.map(pick, solve_all(penalised=True), plain)

        plain = solve_all(penalised=False)
        separated = (plain.status == Status.SEPARATION) & self.admissible
        return self.problem.rarely(
            jnp.any(separated), mend, plain
        ) if self.firth else plain, separated

    @property
    def thetas(self) -> Array:
        """(m, 1 + p) the coefficients on `rows.basis`."""
        return self._solved[0].theta

    @property
    def separated(self) -> Array:
        """(m,) the models whose likelihood has no maximum."""
        return self._solved[1]

    @cached_in_trace
    def deviance(self) -> Array:
        return self._solved[0].deviance

    @cached_in_trace
    def fittable(self) -> Array:
        return jnp.broadcast_to(self.admissible, len(self.matrix))  # a saturated model competes

    @cached_in_trace
    def valid(self) -> Array:
        return self.fittable

    @property
    def residuals(self) -> Array:
        return self.problem.weigh(
            (self.rows.y - self.family.mean(self.rows.predictor(self.thetas))).T
        )

    @property
    def rss(self) -> Array:  # type: ignore[override]
        refuse_least_squares("rss", self.problem.spec.family)

    @property
    def sigma2(self) -> Array:
        refuse_least_squares("sigma2", self.problem.spec.family)

    @property
    def loo(self) -> Array:  # type: ignore[override]
        refuse_least_squares("loo", self.problem.spec.family)

    @property
    def _coefs(self) -> Array:  # type: ignore[override]
        return self._solved[0].coef

    @property
    def _bread(self) -> Array:
        return self._covariances[:, 1:, 1:]

    @property
    def _covariances(self) -> Array:
        """(m, 1 + p, 1 + p) each model's inverse information, in the terms of `classical`."""

        def covariance(factor: ModelFactor, theta: Array) -> Array:
            _, span, active = self._model(factor)
            information = span.T @ self.rows.expand(self.family, theta)[1] @ span
            root = block_diag(self.problem.spec.intercept / self.n**0.5, factor.inverse)
            return root @ invert_psd(restrict(information, active)) @ root.T

        return self.each(covariance, len(self.problem.y), self.thetas)

    def classical(self, weights: Array) -> tuple[Array, Array]:
        estimates = jnp.column_stack([self.thetas[:, 0] / self.n**0.5, self._coefs])
        return estimates, jnp.tensordot(weights, self._covariances, 1)

    def _average(self, weights: Array) -> Fit:
        problem, coef = self.problem, self._coef(weights)
        intercept = weights @ self.thetas[:, 0] / self.n**0.5 - problem.x_mean @ coef
        status = first_failure(
            failure(~jnp.all(self.family.admits(problem.y)), Status.BAD_RESPONSE),
            failure(jnp.any(self.separated) & (not self.firth), Status.SEPARATION),
            failure(jnp.any(self.fittable & (self._solved[0].status != 0)), Status.NOT_CONVERGED),
        )
        separated = self.models & self.separated[:, None]
        return Fit(problem.spec.restore(coef), intercept, separated=separated, status=status)
