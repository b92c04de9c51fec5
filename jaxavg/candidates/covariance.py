"""The uncertainty of an estimate, by each of the rules in use."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jaxavg.backend.linalg import eps, poison
from jaxavg.candidates.choose import listed
from jaxavg.candidates.likelihood import Likelihood
from jaxavg.candidates.mixture import Mixture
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
    if not isinstance(models, np.ndarray) or len(models) > _FEW:
        models, heaviest = jnp.asarray(models)[jnp.argmax(weights)][None], jnp.ones(1, bool)
    uncertainty, k = _mixture(problem, models, heaviest * 1.0)
    return (
        uncertainty._replace(df=problem.n - k) if problem.spec.family == "gaussian" else uncertainty
    )


def unconditional(problem: Problem, models: Any, weights: Array) -> tuple[Uncertainty, Array]:
    """Burnham and Anderson's (2004) sum_m w_m (V_m + (b_m - b)(b_m - b)'), and a status."""
    partial = jnp.abs(jnp.sum(weights) - 1) > eps() ** 0.4
    return _mixture(problem, models, weights)[0], failure(partial, Status.PARTIAL_WEIGHTS)


def of_mixture(problem: Problem, mixture: Mixture) -> Uncertainty:
    """The same as `unconditional`, from the sums over least-squares models that no fit lists."""
    of_level = mixture.variance * problem.spec.intercept / problem.n
    return Uncertainty(
        jnp.append(problem.y_mean, mixture.fit.coef),
        block_diag(of_level, mixture.covariance),
        problem.spec.restore(problem.x_mean),
        jnp.array(np.inf),
    )


def _mixture(problem: Problem, models: Any, weights: Array) -> tuple[Uncertainty, Array]:
    """The mean and covariance of a model drawn with these weights, and its mean rank."""
    spec = problem.spec
    candidates = listed(problem, spec.arrange(models))
    thetas, within = candidates.classical(weights)
    theta = weights @ thetas
    covariance = within + ((thetas - theta).T * weights) @ (thetas - theta)
    if spec.family == "gaussian":
        covariance *= poison(jnp.all((weights == 0) | (candidates.k < problem.n)))
    order = np.append(0, 1 + np.argsort(spec.order))
    x_mean, normal = spec.restore(problem.x_mean), jnp.array(np.inf)
    return Uncertainty(
        theta[order], covariance[order][:, order], x_mean, normal
    ), weights @ candidates.k
