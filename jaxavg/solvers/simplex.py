"""Convex quadratic programs on the simplex: minimise w'Qw / 2 + c'w over w >= 0, sum(w) = 1.

1. jaxopt's accelerated projected gradient iterates towards the minimum.
2. An exact solve on the support of its weights follows.
3. Active-set steps drop or add a model at a time, if that support was wrong.
4. The certificate decides: no model's gradient may lie below the weighted mean of them all.

Derivatives are those of the exact solve.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxavg.backend.linalg import diagonal, eps, invert_psd, minima, restrict, tiny
from jaxavg.backend.products import inner_products
from jaxavg.solvers.gram import Gram
from jaxavg.solvers.isotonic import isotonic
from jaxavg.solvers.iteration import Stopping, iterate, load_jaxopt, stopping
from jaxavg.solvers.supports import damping, least_pivot, solve_on_support, step_limit

# By then jaxopt has the support of nested models, and of most others. A batch waits for its slowest
# member, and a study of listed models that waits for every support takes 1.7 times as long.
_ITERATIONS = 64


def quadratic(
    residuals: Array, costs: ArrayLike, allowed: Array, origin: Array | None = None
) -> tuple[Array, Array]:
    """Q and c for |residuals w|^2 + costs'w, halved and less a constant.

    They keep their digits at any n if they are measured from an `origin` near the optimal
    residuals. By default that is the shortest allowed column.
    """
    if origin is None:
        squares = jnp.sum(lax.stop_gradient(residuals) ** 2, axis=0)
        origin = residuals[:, jnp.argmin(jnp.where(allowed, squares, np.inf))]
    _, c, Q = inner_products(origin, residuals - origin[:, None])
    return Q, c + costs / 2


def solve_simplex(
    Q: Array, c: Array, allowed: Array, nested: bool = False, solver: str = "auto"
) -> tuple[Array, Array]:
    """The optimal weights, and whether they are certified.

    Args:
        Q, c: (m, m) and (m,), finite even where not allowed. Q is convex on the simplex.
        allowed: (m,) the models that may have weight.
        nested: whether each model holds the one before it, which jaxopt can make use of.
        solver: "jaxopt" runs the first stage to convergence.
    """
    if len(c) == 1:
        return jnp.ones(1), allowed[0]
    fixed = lax.stop_gradient((Q, c))
    start = (approach_nested if nested else approach)(*fixed, allowed, solver)
    w, certified = finish(*fixed, allowed, start)
    return at_optimum(Q, c, w), certified


def approach(Q: Array, c: Array, allowed: Array, solver: str, start: Array | None = None) -> Array:
    """jaxopt's weights, from `start` or else from the best single model.

    That model takes what the others leave, so the unknowns are x >= 0 with sum(x) <= 1.
    """
    best = jnp.argmin(jnp.where(allowed, diagonal(Q) / 2 + c, np.inf))
    is_best = np.arange(len(c)) == best
    free, gradient = allowed & ~is_best, Q[best] + c
    H, b = hessian_about(Q, best) * (free[:, None] & free), (gradient - gradient[best]) * free
    metric = _metric(diagonal(H), b)

    def project(x: Array) -> Array:
        # Each entry falls by level / metric. Comparing all pairs is quicker than sorting.
        height, give = x * metric, free / metric
        above = height >= height[:, None]
        levels = (jnp.sum(above * x, axis=1) - 1) / (jnp.sum(above * give, axis=1) + tiny())
        return jnp.maximum(x - jnp.max(levels, initial=0) * give, 0)

    x = jnp.zeros_like(b) if start is None else start * free
    x = _descend(H, b, metric, project, x, stopping(solver, 1, max(_ITERATIONS, len(c) // 2)))
    return x + is_best * (1 - jnp.sum(x))


def approach_nested(Q: Array, c: Array, allowed: Array, solver: str) -> Array:
    """jaxopt's weights for nested models.

    The unknowns are g, the total weight of each model after the first and of all larger ones. They
    fall from 1 to 0, and their Hessian is nearly diagonal.
    """
    free = allowed[1:]
    H, b = hessian_of_totals(Q) * (free[:, None] & free), jnp.diff(Q[0] + c) * free
    metric = _metric(diagonal(H), b)

    def project(g: Array) -> Array:
        return jnp.clip(isotonic(g * metric * free, metric * free), 0, 1)

    g = _descend(H, b, metric, project, jnp.zeros_like(b), stopping(solver, 1, _ITERATIONS))
    return -jnp.diff(g, prepend=1, append=0)


def hessian_about(Q: Array, pivot: Array) -> Array:
    """(m, m) the Hessian in the other weights, when the weight `pivot` takes up their changes."""
    return Q - Q[pivot] - Q[pivot][:, None] + Q[pivot, pivot]


def hessian_of_totals(Q: Array) -> Array:
    """(m - 1, m - 1) the Hessian in the total weights of the models from the second on."""
    return jnp.diff(jnp.diff(Q, axis=0), axis=1)


def _metric(curvature: Array, b: Array) -> Array:
    """The Hessian's diagonal, with a floor where it is rounding error or far below the slope."""
    return jnp.abs(curvature) + eps() ** 0.75 * jnp.max(curvature) + eps() ** 0.5 * abs(b) + tiny()


def _descend(
    H: Array,
    b: Array,
    metric: Array,
    project: Callable[[Array], Array],
    start: Array,
    stop: Stopping,
) -> Array:
    """Minimise x'Hx / 2 + b'x over a set, on which `project` projects in the diagonal `metric`."""
    # In that metric, this bounds the Hessian's eigenvalues, and so gives a safe step.
    root = lax.rsqrt(metric)
    steps = 1 / (metric * jnp.max(root * jnp.sum(jnp.abs(H) * root, axis=1), initial=1))

    def objective(x: Array) -> tuple[Array, Array]:
        gradient = H @ x + b
        return x @ (gradient + b) / 2, steps * gradient

    solver = load_jaxopt().ProjectedGradient(
        objective, lambda x, _: project(x), value_and_grad=True, stepsize=1.0, jit=False
    )

    def update(x: Array, old: Any) -> tuple[Array, Any]:
        # Drop momentum that points uphill (O'Donoghue and Candes 2015), or convergence is slow.
        new, state = solver.update(x, old)
        uphill = jnp.sum(metric * (old.velocity - new) * (new - x)) > 0
        return new, state._replace(t=jnp.where(uphill, 1, state.t))

    return iterate(update, start, solver.init_state(start), stop)


class _Iterate(NamedTuple):
    w: Array
    support: Array
    certified: Array
    steps: Array


def finish(Q: Array, c: Array, allowed: Array, start: Array) -> tuple[Array, Array]:
    """Solve on the support of `start`, and repair it. Returns w, and whether it is certified."""
    models = np.arange(len(c))

    def step(old: _Iterate) -> _Iterate:
        # Go to the minimum on the support, or as far as the first weight that reaches 0.
        face = _Face.through(Q, c, old.w, old.support)
        side = face.side(Q @ old.w + c)[:, None]
        solution, pivots = solve_on_support(Gram(face.H), face.ridge, face.free, side)
        # jaxopt may spread weight over models that others span. The repairs never do.
        spanned = (old.steps == 0) & face.free & ~(pivots > least_pivot() * face.size)
        move = face.move(solution[:, 0])
        reach = jnp.where(move < 0, old.w / -move, np.inf)
        length, independent = minima(jnp.minimum(reach, 1), ~spanned)
        support = old.support & jnp.where(independent, reach > length, ~spanned)
        w = jnp.where(independent, jnp.maximum(old.w + length * move, 0), old.w) * support
        w /= jnp.sum(w)

        # How far each gradient lies from the mean one, in units of its rounding error.
        gradient, size = Q @ w + c, jnp.sum(jnp.abs(Q) * w, axis=1) + jnp.abs(c)
        gaps = allowed * (gradient - gradient @ w) / rounding(size + size @ w)
        solved, lowest = minima(jnp.abs(gaps) * support <= 1, gaps)
        enters = models == jnp.argmax(gaps < jnp.minimum(lowest + 1, -1))  # the first in a tie
        support |= enters & solved & (lowest < -1)
        return _Iterate(w, support, solved & (lowest >= -1), old.steps + 1)

    def unfinished(state: _Iterate) -> Array:
        return ~state.certified & (state.steps < step_limit(len(c))) & jnp.isfinite(state.w.sum())

    start = jnp.where(allowed & (start > eps() ** 0.5), start, 0)
    total = jnp.sum(start)
    start = jnp.where(total > 0, start / total, models == jnp.argmax(allowed))
    end = lax.while_loop(unfinished, step, _Iterate(start, start > 0, jnp.bool(0), jnp.int32(0)))
    return end.w, end.certified


def rounding(size: Array) -> Array:
    """How far rounding can move an entry of Q or of the gradient, whose terms add up to `size`."""
    return 128 * eps() * size + tiny()


class _Face(NamedTuple):
    """Newton's equations on a face of the simplex. The heaviest model keeps the sum at 1."""

    pivot: Array
    free: Array  # (m,) the other models of the face
    H: Array
    size: Array  # (m,) of the terms in H's diagonal, which sets its rounding error

    @classmethod
    def through(cls, Q: Array, c: Array, w: Array, support: Array) -> _Face:
        pivot = jnp.argmax(w)
        size = abs(diagonal(Q)) + abs(Q[pivot]) + abs(Q[pivot, pivot]) + eps() * abs(c - c[pivot])
        free = support & (np.arange(len(w)) != pivot)
        return cls(pivot, free, hessian_about(Q, pivot), size)

    @property
    def ridge(self) -> Array:
        return 2 * damping(len(self.H)) * self.size + tiny()

    def side(self, gradient: Array) -> Array:
        return (gradient[self.pivot] - gradient) * self.free

    def move(self, solution: Array) -> Array:
        return solution - (np.arange(len(solution)) == self.pivot) * jnp.sum(solution)


@jax.custom_jvp
def at_optimum(Q: Array, c: Array, w: Array) -> Array:
    """The optimal weights `w`, with the derivative that keeps them optimal on their support."""
    return w


@at_optimum.defjvp
def _at_optimum_jvp(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    (Q, c, _), (dQ, dc, _) = primals, tangents
    w = at_optimum(*primals)
    face = _Face.through(Q, c, w, w > 0)
    inverse = invert_psd(restrict(face.H, face.free, face.ridge))
    return w, face.move(inverse @ face.side(dQ @ w + dc))
