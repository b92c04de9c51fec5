"""The uncertainty of an estimate, by each of the rules in use."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jaxavg.backend.linalg import eps, poison
from jaxavg.candidates.base import Candidates, Classical
from jaxavg.candidates.choose import listed
from jaxavg.candidates.likelihood import Likelihood
from jaxavg.candidates.listed import are_leading_runs
from jaxavg.candidates.mixture import Mixture
from jaxavg.candidates.nested import Nested
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.sandwich import FullModel, full_model
from jaxavg.leastsq.status import Status, failure
from jaxavg.leastsq.uncertainty import Uncertainty

_FEW = 64  # known models of which it is quicker to fit all, once for every cell, than to pick one


def of_full_model(problem: Problem) -> tuple[FullModel, Array]:
    """HC3, and a status. A likelihood fit counts as its last step of weighted least squares."""
    status = jnp.int32(Status.OK)
    if problem.spec.family != "gaussian":
        full = Likelihood(problem, np.ones((1, problem.spec.p), bool), firth=False)
        status, index = full.average(jnp.ones(1)).status, full.rows.predictor(full.thetas[0])
        mean = full.family.mean(index)
        variance = jnp.maximum(full.family.variance(mean), eps())
        working = index - full.rows.offset + (problem.y - mean) / variance
        gaussian = replace(problem.spec, family="gaussian")
        linearised = replace(
            problem, spec=gaussian, y=working, weight=None, offset=None, trials=None
        )
        problem = linearised.reweighted(full.rows.weight * variance)
    status = jnp.where(problem.rank < problem.n, status, Status.NO_VARIANCE)
    return full_model(problem), status


def naive(problem: Problem, models: Any, weights: Array) -> Uncertainty:
    """The classical errors of the heaviest of `models` (m, p), as if it had not been chosen."""
    heaviest = np.arange(len(weights)) == jnp.argmax(weights)
    if not isinstance(models, np.ndarray) or (len(models) > _FEW and not _nest(problem, models)):
        models, heaviest = jnp.asarray(models)[jnp.argmax(weights)][None], jnp.ones(1, bool)
    candidates, weights = _fitted(problem, models), heaviest * 1.0
    df = problem.n - weights @ candidates.k if problem.spec.family == "gaussian" else np.inf
    return _restored(candidates, weights, candidates.classical(weights), df)


def unconditional(problem: Problem, models: Any, weights: Array) -> tuple[Uncertainty, Array]:
    """Burnham and Anderson's (2004) sum_m w_m (V_m + (b_m - b)(b_m - b)'), and a status."""
    candidates = _fitted(problem, models)
    within = candidates.classical(weights)
    gaps = within.estimates - within.mean
    total = within._replace(
        covariance=within.covariance + (gaps.T * weights) @ gaps,
        variances=within.variances + weights @ gaps**2,
    )
    partial = jnp.abs(jnp.sum(weights) - 1) > eps() ** 0.4
    return _restored(candidates, weights, total, np.inf), failure(partial, Status.PARTIAL_WEIGHTS)


def of_mixture(problem: Problem, mixture: Mixture) -> Uncertainty:
    """The same as `unconditional`, from the sums over least-squares models that no fit lists."""
    of_level = mixture.variance * problem.spec.intercept / problem.n
    return Uncertainty(
        jnp.append(problem.y_mean, mixture.fit.coef),
        block_diag(of_level, mixture.covariance),
        problem.spec.restore(problem.x_mean),
        jnp.array(np.inf),
    )


def _nest(problem: Problem, models: Any) -> bool:
    """Whether the factor of the full model holds every one of them."""
    is_factored = problem.spec.family == "gaussian" and not problem.is_wide
    return is_factored and are_leading_runs(problem.spec.arrange(models))


def _fitted(problem: Problem, models: Any) -> Candidates:
    matrix = problem.spec.arrange(models)
    return Nested(problem, matrix) if _nest(problem, models) else listed(problem, matrix)


def _restored(candidates: Candidates, weights: Array, found: Classical, df: Any) -> Uncertainty:
    """In the user's order, and NaN if a model with weight leaves no rows for its variance."""
    problem, spec = candidates.problem, candidates.problem.spec
    has_rows = jnp.all((weights == 0) | (candidates.k < problem.n))
    spoil = poison(has_rows | (spec.family != "gaussian"))
    order = np.append(0, 1 + np.argsort(spec.order)) if spec.reorders else slice(None)
    return Uncertainty(
        found.mean[order],
        found.covariance[order][:, order] * spoil,
        spec.restore(problem.x_mean),
        jnp.asarray(df),
        variances=found.variances[order] * spoil,
    )
