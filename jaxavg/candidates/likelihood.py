"""Binomial and Poisson candidates, fitted together by maximum likelihood."""

from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import block_diag
from jax.scipy.special import logsumexp

from jaxavg.backend.in_trace import cached_in_trace
from jaxavg.backend.linalg import divide, invert_psd, poison, restrict
from jaxavg.candidates.base import Classical
from jaxavg.candidates.listed import Listed, ModelFactor
from jaxavg.leastsq.families import FAMILIES, Family, log_choose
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


def observations(problem: Problem, basis: Array) -> Observations:
    """The rows of a binomial or Poisson problem, with `basis` (rows, d) as their columns."""
    y, trials = problem.y, problem.trials
    weight = jnp.ones(len(y)) if problem.weight is None else problem.weight
    counts = weight > 0  # a row of weight 0 must not overflow, nor look separated
    offset = 0.0 if problem.offset is None else problem.offset * counts
    base = (
        FAMILIES[problem.spec.family].base(y) if trials is None else log_choose(trials, y * trials)
    )
    total = weight if trials is None else weight * trials
    return Observations(basis * counts[:, None], y, total, offset, weight @ base)


def dispersion(problem: Problem) -> Array:
    """The full model's Pearson chi-square over n - k, and NaN where its rank k is n."""
    full = Likelihood(problem, np.ones((1, problem.spec.p), bool))
    rows, spare = full.rows, problem.n - problem.rank
    mean = full.family.mean(rows.predictor(full.thetas[0]))
    variance = full.family.variance(mean)
    chi_square = rows.weight @ divide((rows.y - mean) ** 2, variance, variance > 0)
    return divide(chi_square, spare, spare > 0) * poison(spare > 0)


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
        ones = jnp.full(len(problem.y), problem.spec.intercept / self.n**0.5)
        slopes = (problem.X - problem.x_mean) @ problem.factor.inverse
        rows = observations(problem, jnp.column_stack([ones, slopes]))
        d = rows.basis.shape[1]
        if len(self.matrix) < d / 2 or len(rows.y) * d**2 > _PRODUCTS:
            return rows
        # Columns are picked by matrix products, which are quicker here than gathers.
        left, right = (rows.basis @ np.eye(d)[:, i] for i in np.triu_indices(d))
        return rows._replace(products=left * right)

    def _typical_offset(self) -> Any:
        """For Poisson, taking this off the log of the mean count fits the intercept alone."""
        if self.problem.offset is None:
            return 0.0
        offset, shares = lax.stop_gradient(
            (self.rows.offset, self.rows.weight / jnp.sum(self.rows.weight))
        )
        return shares @ offset if self.family.bounded else logsumexp(offset, b=shares)

    def _model(self, factor: ModelFactor) -> Model:
        intercept = self.problem.spec.intercept
        span = jnp.pad(self.problem.factor.r @ factor.inverse, (1, 0)).at[0, 0].set(intercept)
        return Model(self.rows, span, jnp.append(intercept, factor.factor.active))

    @cached_in_trace
    def _solved(self) -> tuple[_Solution, Array]:
        """Every model's solution, and which are separated."""
        rows, family, n, intercept = self.rows, self.family, self.n, self.problem.spec.intercept
        mean = (rows.weight @ rows.y + 0.5) / (jnp.sum(rows.weight) + 1)
        level = family.link(mean) - self._typical_offset()
        plain_rows = self.problem.offset is None and self.problem.trials is None

        def solve(factor: ModelFactor, penalised: bool) -> _Solution:
            model = self._model(factor)
            start = np.eye(len(model.active))[0] * level * intercept * n**0.5
            if penalised:
                x, status = firth_fit(family, model, start)
            else:
                # From a constant, Newton's first step is least squares, which the factor has.
                step = (
                    jnp.pad(factor.factor.z, (1, 0))
                    * (intercept and plain_rows)
                    / family.variance(mean)
                )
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

    def classical(self, weights: Array) -> Classical:
        estimates = jnp.column_stack([self.thetas[:, 0] / self.n**0.5, self._coefs])
        covariance = jnp.tensordot(weights, self._covariances, 1)
        return Classical(estimates, weights @ estimates, covariance, jnp.diagonal(covariance))

    def _average(self, weights: Array) -> Fit:
        problem, coef = self.problem, self._coef(weights)
        intercept = weights @ self.thetas[:, 0] / self.n**0.5 - problem.x_mean @ coef
        status = first_failure(
            failure(~jnp.all(self.family.admits(problem.y, problem.trials)), Status.BAD_RESPONSE),
            failure(jnp.any(self.separated) & (not self.firth), Status.SEPARATION),
            failure(jnp.any(self.fittable & (self._solved[0].status != 0)), Status.NOT_CONVERGED),
        )
        separated = self.models & self.separated[:, None]
        return Fit(problem.spec.restore(coef), intercept, separated=separated, status=status)
