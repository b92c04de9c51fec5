"""Convex quadratic programs on the simplex: minimise w'Qw / 2 + c'w over w >= 0, sum(w) = 1.

jaxopt's projected gradient finds the support, or nearly. Active-set steps then solve exactly on
it and repair it until the optimality gap closes. Derivatives are those of the exact solve.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import cholesky, eps, invert_psd, poison, restrict, solve_psd, tiny
from jaxavg.backend.options import full_precision
from jaxavg.backend.pytrees import is_traced
from jaxavg.leastsq.inputs import as_real, check_finite
from jaxavg.leastsq.status import FitError, Status
from jaxavg.solvers.backend import load_jaxopt
from jaxavg.solvers.isotonic import isotonic


def simplex_qp(Q: Any, c: Any) -> Array:
    """The w (m,) on the simplex that minimises w'Qw / 2 + c'w, certified and differentiable.

    Q (m, m) must be positive semidefinite, and may be singular. Bad input raises a ValueError, or
    gives NaN under jit, vmap or grad.

    >>> simplex_qp([[2.0, 0.0], [0.0, 6.0]], [0.0, 0.0]).round(6).tolist()
    [0.75, 0.25]
    """
    Q, c = as_real("Q", Q), as_real("c", c)
    if c.ndim != 1 or len(c) == 0 or Q.shape != (len(c), len(c)):
        raise ValueError(f"Q must be (m, m) and c (m,), but they are {Q.shape} and {c.shape}.")
    w, convex = _checked(Q, c)
    if not is_traced(w) and np.isnan(w).any():
        check_finite(Q=Q, c=c)
        raise FitError(
            Status.NOT_CONVERGED.message if convex else "Q must be positive semidefinite."
        )
    return w


@jax.jit
@full_precision()
def _checked(Q: Array, c: Array) -> tuple[Array, Array]:
    Q = (Q + Q.T) / 2
    slack = jnp.diag(eps() ** 0.5 * jnp.abs(jnp.diagonal(Q)) + tiny())
    convex = jnp.all(jnp.isfinite(cholesky(lax.stop_gradient(Q + slack))))
    w, certified = solve_simplex(Q, c, jnp.ones(len(c), bool))
    return w * poison(certified & convex), convex


def solve_simplex(Q: Array, c: Array, allowed: Array, nested: bool = False) -> tuple[Array, Array]:
    """The weights, which are 0 where not `allowed`, and whether they are certified.

    Q and c must be finite even where not allowed. Set `nested` if consecutive weights belong to
    nested models.
    """
    if len(c) == 1:
        return jnp.ones(1), allowed[0]
    guess = _cumulative_start if nested else _plain_start
    start = guess(lax.stop_gradient(Q), lax.stop_gradient(c), allowed)
    return polish(Q, c, allowed, start)


def project_simplex(x: Array) -> Array:
    """The nearest point of the simplex. Comparing all pairs beats sorting at these sizes."""
    above = x[:, None] >= x
    level = (jnp.sum(above * x[:, None], axis=0) - 1) / jnp.sum(above, axis=0)
    return jnp.maximum(x - jnp.max(level), 0)


def _descend(H: Array, b: Array, project: Callable, start: Array, steps: int) -> Array:
    """Accelerated projected gradient on x'Hx / 2 + b'x, scaled so that the step is 1."""
    bound = jnp.max(jnp.sum(jnp.abs(H), axis=0)) + eps() * jnp.max(jnp.abs(b)) + tiny()
    H, b = H / bound, b / bound

    def objective(x: Array) -> tuple[Array, Array]:
        slope = H @ x + b
        return x @ (slope + b) / 2, slope

    solver = load_jaxopt().ProjectedGradient(
        objective,
        lambda x, _: project(x),
        value_and_grad=True,
        stepsize=1.0,
        maxiter=steps,
        tol=2e-3,
        implicit_diff=False,
        unroll=False,
    )
    return solver.run(start).params


def _plain_start(Q: Array, c: Array, allowed: Array) -> Array:
    best = jnp.argmin(jnp.where(allowed, jnp.diagonal(Q) / 2 + c, np.inf))
    H, slope = _about(Q, best) * allowed * allowed[:, None], Q[best] + c
    vertex = (np.arange(len(c)) == best) * 1.0

    def project(x: Array) -> Array:
        return project_simplex(jnp.where(allowed, x, jnp.min(x) - 2))

    return _descend(H, (slope - slope[best]) * allowed, project, vertex, steps=10)


def _cumulative_start(Q: Array, c: Array, allowed: Array) -> Array:
    """In g, the weight on each model and all larger ones, the Hessian is nearly diagonal."""
    H, b = jnp.diff(jnp.diff(Q, axis=0), axis=1), jnp.diff(Q[0] + c)
    weights = jnp.maximum(jnp.diagonal(H), 1e4 * eps() * jnp.max(jnp.diagonal(H)) + tiny())
    scale = jnp.sqrt(weights)

    def project(x: Array) -> Array:
        return scale * jnp.clip(isotonic(x * scale, weights), 0, 1)

    x = _descend(H / scale / scale[:, None], b / scale, project, project(-b / scale), steps=8)
    w = -jnp.diff(x / scale, prepend=1, append=0)
    return jnp.where(w > 8 * eps(), w, 0)


def _about(Q: Array, pivot: Array) -> Array:
    """The Hessian in the other weights, when the weight `pivot` takes up their changes."""
    return Q - Q[pivot] - Q[pivot][:, None] + Q[pivot, pivot]


def _newton(Q: Array, c: Array, w: Array, support: Array, solve: Callable) -> Callable:
    """The map from a gradient to the step that cancels it on `support` and keeps the sum.

    The step is damped at the level of rounding. That leaves the solution as it is, and turns a
    flat direction of a singular Q into a long step, which ends at the simplex's edge.
    """
    pivot = jnp.argmax(w)
    is_pivot = np.arange(len(w)) == pivot
    free = support & ~is_pivot
    size = jnp.diagonal(Q) + Q[pivot, pivot] + eps() * jnp.abs(c - c[pivot])
    H = restrict(_about(Q, pivot), free, 8 * len(w) ** 0.5 * eps() * size + tiny())

    def step(gradient: Array) -> Array:
        move = -solve(H, (gradient - gradient[pivot]) * free)
        return move - is_pivot * jnp.sum(move)

    return step


def gap_tolerance(size: Any) -> Any:
    """How far rounding can move a gradient entry whose terms add up to `size`."""
    return 128 * eps() * size


@jax.custom_jvp
def polish(Q: Array, c: Array, allowed: Array, start: Array) -> tuple[Array, Array]:
    """Active-set steps from the weights `start` to the optimum, and whether it was certified."""

    def step(state: tuple) -> tuple:
        w, support, _, count = state
        move = _newton(Q, c, w, support, solve_psd)(Q @ w + c)
        reach = jnp.where(move < 0, w / -move, np.inf)
        length = jnp.minimum(jnp.min(reach), 1)
        support &= reach > length
        w = jnp.maximum(w + length * move, 0) * support
        w /= jnp.sum(w)

        gradient, size = Q @ w + c, jnp.abs(Q) @ w + jnp.abs(c)
        gaps = (gradient @ w - gradient) / (gap_tolerance(size + size @ w) + tiny())
        gaps = jnp.where(allowed, gaps, 0)
        solved = jnp.all(jnp.abs(gaps) * support <= 1)
        worst = jnp.max(gaps)
        enters = solved & (worst > 1) & (np.arange(len(w)) == jnp.argmax(gaps))
        return w, support | enters, solved & (worst <= 1), count + 1

    def unfinished(state: tuple) -> Array:
        w, _, certified, count = state
        return ~certified & (count < 10 * len(c) + 50) & jnp.isfinite(jnp.sum(w))

    start = jnp.where(allowed & (start > 0), start, 0)
    start = jnp.where(jnp.sum(start) > 0, start, np.arange(len(c)) == jnp.argmax(allowed))
    state = (start / jnp.sum(start), start > 0, jnp.array(False), 0)
    w, _, certified, _ = lax.while_loop(unfinished, step, state)
    return w, certified


@polish.defjvp
def _polish_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (Q, c, _, _), (dQ, dc, _, _) = primals, tangents
    w, certified = polish(*primals)
    step = _newton(Q, c, w, w > 0, lambda H, b: invert_psd(H) @ b)
    return (w, certified), (step(dQ @ w + dc), np.zeros((), jax.dtypes.float0))
