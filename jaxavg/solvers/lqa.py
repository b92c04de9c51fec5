"""Local quadratic approximation, and certified stationary points under SCAD and MCP.

The grid is the last axis of every array, so that one elementwise program serves all of it.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree import static

from jaxavg.backend.batching import looped
from jaxavg.backend.linalg import divide, eps
from jaxavg.solvers.optimality import tolerance
from jaxavg.solvers.path import Tall
from jaxavg.solvers.supports import damping, solve_each

_LIMIT = 2000  # steps of either iteration
_LEAD = 6  # LQA steps that choose the basin, before exact steps finish


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Folded:
    """A penalty on t = scale * |b|. Its slope is lam, then falls in a line to 0 at t = a lam."""

    lams: Array  # (g,)
    a: Any
    scale: Array  # (p, 1), and 0 for a column without a penalty
    kind: str = static()
    nonnegative: bool = static()

    @property
    def knots(self) -> tuple[Array, Array]:
        """The t at which the slope starts to fall, and the t at which it reaches 0."""
        return self.lams * (self.kind == "scad"), self.a * self.lams

    @property
    def rate(self) -> Any:
        return 1 / (self.a - (self.kind == "scad"))

    def slope(self, b: Array) -> Array:
        """The derivative in |b|."""
        if self.kind == "l1":
            return self.scale * self.lams
        falling = (self.knots[1] - self.scale * jnp.abs(b)) * self.rate
        return self.scale * jnp.where(falling > self.lams, self.lams, jnp.maximum(falling, 0))

    def curvature(self, b: Array) -> Array:
        t, (low, high) = self.scale * jnp.abs(b), self.knots
        return jnp.where((low < t) & (t < high), -self.rate * self.scale**2, 0)

    def ridge(self, b: Array) -> Array:
        """The curvature of the quadratic that touches the penalty at b."""
        return divide(self.slope(b), jnp.abs(b), b != 0)

    def barred(self, b: Array) -> Array:
        return (b < 0) & (self.scale > 0) & self.nonnegative


def _slope(loss: Tall, b: Array) -> Array:
    return loss.c[:, None] - loss.G @ b


def _solve(loss: Tall, ridge: Array, b: Array, side: Array) -> Array:
    return solve_each(loss.G, ridge, b != 0, side[:, None])[:, 0]


def _lqa_step(
    loss: Tall, penalty: Folded, start: Array, b: Array, least: Array
) -> tuple[Array, Array]:
    """b = (G + D)^-1 c, and the pull on the old b.

    As a correction to b, its errors do not add up. Measured from the least-squares `start`, where
    c - Gb is 0, it keeps that fit's digits.
    """
    ridge = penalty.ridge(b)
    pull = loss.G @ (start[:, None] - b) - ridge * b
    return _prune(penalty, b + _solve(loss, ridge, b, pull), least), pull


def _prune(penalty: Folded, b: Array, least: Array) -> Array:
    small = (penalty.scale > 0) & (penalty.scale * jnp.abs(b) < least)
    return jnp.where(small | penalty.barred(b), 0, b)


def effective_df(G: Array, ridge: Array, support: Array) -> Array:
    """(g,) the trace of (G + diag(ridge))^-1 G on each support."""
    sides = jnp.broadcast_to(G[..., None], (len(G), *support.shape))
    return jnp.trace(solve_each(G, ridge, support, sides))


def _thresholded(
    loss: Tall, penalty: Folded, start: Array, threshold: Array, reversible: bool
) -> tuple[Array, Array]:
    def squares(b: Array) -> Array:
        return jnp.sum((penalty.scale * b) ** 2, axis=0)

    def step(state: tuple) -> tuple:
        b, moving, count = state
        new, pull = _lqa_step(loss, penalty, start, b, threshold)
        new = jnp.where(moving, new, b)
        # The bound of 1e-6 is too loose for tiny coefficients, and out of reach for huge ones.
        share = jnp.where(count < _LIMIT // 4, max(1e-10, 100 * eps() ** 2), 1e-5)
        size = jnp.minimum(squares(new), squares(loss.size))  # collinearity inflates b, but not y
        enough = jnp.maximum(jnp.minimum(1e-6, 1e-5 * squares(start[:, None])), share * size)
        # Near-twin columns magnify the others' steps, and rounding alone keeps them moving.
        noise = 16 * eps() * jnp.sum(jnp.abs(start[:, None]) + jnp.abs(b), axis=0)
        driven = (new - b) * ((jnp.abs(pull) > noise) | (new == 0))
        return new, jnp.minimum(squares(new - b), 1e4 * squares(driven)) > enough, count + 1

    def unfinished(state: tuple) -> Array:
        return jnp.any(state[1]) & (state[2] < _LIMIT)

    b = _prune(penalty, start[:, None] + jnp.zeros_like(penalty.lams), jnp.zeros(()))
    state = b, jnp.ones(len(penalty.lams), bool), 0
    if reversible:
        guarded = jax.checkpoint(lambda s, _: (lax.cond(unfinished(s), step, lambda s: s, s), None))
        state = lax.scan(guarded, state, length=_LIMIT)[0]
    else:
        state = lax.while_loop(unfinished, step, state)
    return state[0], ~state[1]


@jax.custom_jvp
@looped  # so that no data set waits for the slowest of a batch
def thresholded(loss: Tall, penalty: Folded, start: Array, threshold: Array) -> tuple[Array, Array]:
    """LQA from `start` (p,), dropping what falls below `threshold`: b (p, g), and which stopped."""
    return _thresholded(loss, penalty, start, threshold, reversible=False)


@thresholded.defjvp
def _thresholded_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    # The loop stops short of its fixed point, so the derivative has to go through the steps.
    return jax.jvp(partial(_thresholded, reversible=True), primals, tangents)


def _sweep(loss: Tall, penalty: Folded, b: Array, allowed: Array) -> Array:
    """Coordinate descent on the penalty's tangent. It lets columns enter and leave."""
    price = jnp.where(allowed[:, None], penalty.slope(b), np.inf)
    floor = jnp.where(penalty.barred(-jnp.ones(1)), 0, -np.inf)

    def update(j: Array, b: Array) -> Array:
        z = b[j] + loss.c[j] - loss.G[j] @ b
        return b.at[j].set(jnp.maximum(z - jnp.clip(z, -price[j], price[j]), floor[j]))

    return lax.fori_loop(0, len(b), update, b)


def _newton(loss: Tall, penalty: Folded, b: Array) -> tuple[Array, Array]:
    """A step that lowers the objective on b's support, and whether it stopped at a zero.

    The objective is quadratic until a coefficient reaches 0 or a knot, so the step is exact.
    """
    pull = (_slope(loss, b) - penalty.slope(b) * jnp.sign(b)) * (b != 0)
    curvature = penalty.curvature(b)
    move = _solve(loss, curvature + damping(len(b)), b, pull)
    gain, convex = jnp.sum(pull * move, axis=0), jnp.sum(move * (loss.G @ move), axis=0)
    bend = convex + jnp.sum(curvature * move**2, axis=0)

    def reach(knot: Any) -> Array:
        time = (knot - penalty.scale * jnp.abs(b)) / (penalty.scale * move * jnp.sign(b))
        return jnp.where(time > 0, time, np.inf)

    to_zero, (low, high) = reach(0), penalty.knots
    to_knot = jnp.min(jnp.minimum(reach(low), reach(high)), axis=0)
    length = jnp.minimum(jnp.where(bend > 0, gain / bend, np.inf), to_knot * (1 + eps() ** 0.5))
    # Under the penalty's tangent, which lies above it, this length is safe across any knot.
    length = jnp.minimum(jnp.maximum(length, gain / convex), jnp.min(to_zero, axis=0))
    length = jnp.where((gain > 0) & (length < np.inf), jnp.maximum(length, 0), 0)
    leaves = to_zero <= length
    return jnp.where(leaves, 0, b + length * move), jnp.any(leaves, axis=0)


@jax.custom_jvp
@looped
def stationary(loss: Tall, penalty: Folded, start: Array, allowed: Array) -> tuple[Array, Array]:
    """Descend from `start` (p,) to a stationary b (p, g), and say which are certified."""

    def holds(b: Array) -> Array:
        slope, price = _slope(loss, b), penalty.slope(b)
        pull = jnp.where(penalty.barred(slope), 0, jnp.abs(slope)) - price
        excess = jnp.where(b == 0, pull, jnp.abs(slope - price * jnp.sign(b)))
        return jnp.all((excess <= tolerance(loss.size, b, 0)) | ~allowed[:, None], axis=0)

    def step(state: tuple) -> tuple:
        old, blocked, certified, count = state
        # A column that has just left stays out until the rest have settled, or the two zigzag.
        b = jnp.where(blocked, old, _sweep(loss, penalty, old, allowed))
        b, blocked = _newton(loss, penalty, b)
        b = jnp.where(certified, old, jnp.where(jnp.abs(b) > tolerance(loss.size, b, 0) / 16, b, 0))
        return b, blocked, holds(b), count + 1

    def unfinished(state: tuple) -> Array:
        return ~jnp.all(state[2]) & (state[3] < _LIMIT) & jnp.isfinite(jnp.sum(state[0]))

    least = eps() * loss.size * penalty.scale  # keeps the ridge finite
    b = _prune(penalty, start[:, None] + jnp.zeros_like(penalty.lams), least)
    plain = (penalty.lams == 0) & holds(b)  # least squares keeps the digits of the factor
    led = lax.fori_loop(0, _LEAD, lambda _, b: _lqa_step(loss, penalty, start, b, least)[0], b)
    state = jnp.where(plain, b, led), jnp.zeros_like(plain), plain, 0
    b, _, certified, _ = lax.while_loop(unfinished, step, state)
    return b, certified


@stationary.defjvp
def _stationary_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    b, certified = stationary(*primals)
    loss, penalty = primals[:2]

    def conditions(loss: Tall, penalty: Folded) -> Array:
        return _slope(loss, b) - penalty.slope(b) * jnp.sign(b)

    push = jax.jvp(conditions, primals[:2], tangents[:2])[1]
    eye = jnp.broadcast_to(jnp.eye(len(b))[..., None], (len(b), *b.shape))
    inverse = solve_each(loss.G, penalty.curvature(b), b != 0, eye)
    change = jnp.sum(inverse * push, axis=1)
    return (b, certified), (change, np.zeros(certified.shape, jax.dtypes.float0))
