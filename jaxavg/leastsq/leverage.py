"""Leverage and leave-one-out residuals, for a chain of nested models that share a basis.

Rows go on the last axis, which is long and so vectorises.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import barrier, divide, eps
from jaxavg.leastsq.factor import rank_tolerance
from jaxavg.leastsq.problem import Problem

_CACHED = 2**20  # numbers in X, at most, for which a transposed copy pays


def least_slack() -> float:
    """A row has leverage 1 if 1 - h is no more than this."""
    return max(1e-10, 100 * eps())


def base_leverage(problem: Problem) -> Array:
    """(n,) the hat values of the model without columns."""
    return (jnp.ones(len(problem.y)) if problem.weight is None else problem.weight) * (
        problem.spec.intercept / problem.n
    )


def _basis(problem: Problem, inverse: Array) -> Array:
    """(p, n) the orthonormal basis Xc inverse, transposed."""
    if problem.X.size > _CACHED:
        return (problem.Xc @ inverse).T
    return barrier(inverse.T) @ barrier(problem.Xc.T)


def _hat(problem: Problem, basis: Array, chain: Any) -> Array:
    return base_leverage(problem) + (chain * 1.0) @ basis**2


def leverage(problem: Problem, inverse: Array, chain: Any) -> Array:
    """(m, n) the hat values of the models `chain` (m, p), whose basis is Xc inverse."""
    return _hat(problem, _basis(problem, inverse), chain)


def loo_residuals(problem: Problem, inverse: Array, chain: Any, z: Array) -> Array:
    """(m, n) what refitting without each row, under the rank rule, would leave in that row."""
    basis, effects = _basis(problem, inverse), z * chain
    residuals, slack = problem.yc - effects @ basis, 1 - _hat(problem, basis, chain)
    loo = residuals * divide(1, slack, slack > least_slack())
    if problem.drawn is not None or problem.spec.p == 0:  # Gaussian rows never have leverage 1
        return loo

    def refitted() -> Array:
        # Without such a row the columns obey X v = 0, and the last one involved is aliased.
        v = inverse @ _basis(problem, inverse)  # anew, or the branch would hold a copy
        size = lax.stop_gradient(jnp.abs(v) * jnp.sqrt(problem.squares)[:, None])
        involved = size > rank_tolerance() * jnp.max(size, axis=0)
        columns = np.arange(problem.spec.p)[:, None]
        last = columns == jnp.max(jnp.where(involved, columns, -1), axis=0)
        return jnp.where(slack > least_slack(), loo, effects @ inverse.T @ divide(1, v, last))

    # Leverage grows along the chain, so a row that ever has leverage 1 has it in the last model.
    return problem.rarely(jnp.min(slack[-1]) <= 2 * least_slack(), refitted, loo)
