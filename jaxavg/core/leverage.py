"""Leverage and leave-one-out residuals, for a chain of nested models that share a basis."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.core.batching import when
from jaxavg.core.factor import rank_tolerance
from jaxavg.core.linalg import divide, eps
from jaxavg.core.problem import Problem


def least_slack() -> float:
    """A row has leverage 1 if 1 - h is no more than this."""
    return max(1e-10, 100 * eps())


def base_leverage(problem: Problem) -> Array:
    """(n,) the hat values of the model without columns."""
    return problem.weigh(problem.ones) ** 2 / problem.total * problem.spec.intercept


def leverage(problem: Problem, inverse: Array, chain: Any) -> Array:
    """(n, m) the hat values of the models `chain` (m, p), whose basis is Xc inverse."""
    return base_leverage(problem)[:, None] + (problem.Xc @ inverse) ** 2 @ (chain.T * 1.0)


def loo_residuals(problem: Problem, inverse: Array, chain: Any, z: Array) -> Array:
    """(n, m) what refitting without each row, under the rank rule, would leave in that row."""
    basis, effects = problem.Xc @ inverse, z[:, None] * chain.T
    residuals = problem.yc[:, None] - basis @ effects
    slack = 1 - leverage(problem, inverse, chain)
    loo = residuals * divide(1, slack, slack > least_slack())
    if problem.known is not None or problem.spec.p == 0:  # Gaussian rows never have leverage 1
        return loo

    def refitted() -> Array:
        # Without such a row the columns obey X v = 0, and the last one involved is aliased.
        v = basis @ inverse.T
        size = jnp.abs(lax.stop_gradient(v)) * jnp.sqrt(lax.stop_gradient(problem.squares))
        involved = size > rank_tolerance() * jnp.max(size, axis=1, keepdims=True)
        columns = np.arange(problem.spec.p)
        last = columns == jnp.max(jnp.where(involved, columns, -1), axis=1, keepdims=True)
        return jnp.where(slack > least_slack(), loo, divide(1, v, last) @ (inverse @ effects))

    # Leverage grows along the chain, so a row that ever has leverage 1 has it in the last model.
    return when(jnp.min(slack[:, -1]) <= 2 * least_slack(), refitted, loo)
