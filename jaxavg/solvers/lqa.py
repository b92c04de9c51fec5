"""Local quadratic approximation (LQA), and certified stationary points under SCAD and MCP."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree import static

from jaxavg.backend.batching import anywhere, looped, when
from jaxavg.backend.linalg import UNROLLED, divide, eps, restrict, solve_psd
from jaxavg.solvers.elastic_net import Loss
from jaxavg.solvers.supports import damping, effective_df, safe_damping

_LIMIT = 2000  # steps of either iteration
_LEADING = 6  # LQA steps that choose the basin, before exact steps finish
# Columns up to which flipped pivots stand in for an indefinite Hessian. The stand-in can decide
# which stationary point is reached, so results depend on this number.
_FEW = 8
_SQUARED_STEP = 1e-6  # thresholded LQA stops below this, if the coefficients' size is about 1
# As a share of that size, squared, the bound is at most the first of these and at least the second.
# Otherwise it would be too loose for tiny coefficients, and out of reach for huge ones.
_LOOSEST, _TIGHTEST = 1e-5, 1e-10
_MAGNIFIED = 100  # a step counts as at most this many times its part that is not rounding error


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FoldedConcave:
    """A penalty on t = scale |b|. Its derivative is lam, then falls in a line to 0 at t = a lam."""

    lam: Array  # one value, or a grid for `for_each_lam`
    a: Array | float
    scale: Array  # (p,) and 0 for a column without a penalty
    kind: str = static()
    nonnegative: bool = static()

    def for_each_lam[T](self, f: Callable[..., T], *arrays: Array) -> T:
        """Stack f(the penalty at one lam, that row of each of `arrays`) over a grid of lam."""

        def one(row: tuple[Array, ...]) -> T:
            return f(replace(self, lam=row[0]), *row[1:])

        rows = self.lam, *arrays
        return jax.vmap(one)(rows) if len(self.scale) <= UNROLLED else lax.map(one, rows)

    @property
    def knots(self) -> tuple[Array, Array]:
        """The t at which the derivative starts to fall, and the t at which it reaches 0."""
        return self.lam * (self.kind == "scad"), self.a * self.lam

    @property
    def concavity(self) -> Array | float:
        """How fast it falls between them."""
        return 1 / (self.a - (self.kind == "scad"))

    def derivative(self, b: Array) -> Array:
        """(p,) in |b|."""
        if self.kind == "l1":
            return self.scale * self.lam
        falling = (self.knots[1] - self.scale * jnp.abs(b)) * self.concavity
        return self.scale * jnp.where(falling > self.lam, self.lam, jnp.maximum(falling, 0))

    def curvature(self, b: Array) -> Array:
        """(p,) the second derivative."""
        t, (low, high) = self.scale * jnp.abs(b), self.knots
        return jnp.where((low < t) & (t < high), -self.concavity * self.scale**2, 0)

    def ridge(self, b: Array) -> Array:
        """(p,) the curvature of the quadratic that touches the penalty at b."""
        return divide(self.derivative(b), jnp.abs(b), b != 0)

    def forbids(self, b: Array) -> Array:
        return (b < 0) & (self.scale > 0) & self.nonnegative

    def prune(self, b: Array, least: Array | float) -> Array:
        """b, with 0 for each penalised coefficient that is forbidden or has t below `least`."""
        small = (self.scale > 0) & (self.scale * jnp.abs(b) < least)
        return jnp.where(small | self.forbids(b), 0, b)


type _Arguments = tuple[Loss, FoldedConcave, Array, Array]


def _solve(loss: Loss, ridge: Array | float, b: Array, side: Array) -> Array:
    """(G + diag(ridge))^-1 side on the support of b, or NaN if that is not positive definite."""
    if b.ndim == 2:  # a column for each lam
        return jax.vmap(partial(_solve, loss), in_axes=1, out_axes=1)(ridge, b, side)
    return solve_psd(restrict(loss.gram.block(slice(None)), b != 0, ridge), side)


def _solve_downhill(loss: Loss, curvature: Array, b: Array, side: Array, few: Array) -> Array:
    """The same for a negative `curvature`. Where it leaves no minimum, a definite matrix stands in.

    If only the first `_FEW` columns count, that has its negative pivots flipped. Otherwise it is G.
    """

    def by_stand_in() -> Array:
        H = restrict(loss.gram.block(slice(_FEW)), b[:_FEW] != 0, curvature[:_FEW])
        flipped = curvature.at[:_FEW].add(_flips(H))
        return _solve(loss, jnp.where(few, flipped, safe_damping(len(b))), b, side)

    x = _solve(loss, curvature, b, side)
    return when(jnp.isnan(x.ravel()[0]), by_stand_in, x)


def _flips(H: Array) -> Array:
    """What to add to the diagonal of H, for each negative pivot to change sign."""

    def eliminate(H: Array, j: Array) -> tuple[Array, Array]:
        pivot = jnp.maximum(jnp.abs(H[j, j]), safe_damping(len(H)))
        return H - jnp.outer(H[j], H[j]) / pivot, pivot - H[j, j]

    return lax.scan(eliminate, H, jnp.arange(len(H)))[1]


def _lqa_step(
    loss: Loss, penalty: FoldedConcave, start: Array, b: Array, least: Array
) -> tuple[Array, Array]:
    """The ridge regression whose penalty touches this one at b, and the descent direction at b.

    As a correction to b, its errors do not add up. Measured from the least-squares `start`, where
    the correlations are 0, it keeps that fit's digits.
    """
    ridge = penalty.ridge(b)
    descent = loss.gram.block(slice(None)) @ (start - b) - ridge * b
    move = _solve(loss, ridge + safe_damping(len(b)), b, descent * (b != 0))
    return penalty.prune(b + move, least), descent


class _Iterate(NamedTuple):
    b: Array
    converged: Array
    steps: Array


def _repeat_lqa(
    loss: Loss, penalty: FoldedConcave, start: Array, threshold: Array, reversible: bool
) -> tuple[Array, Array]:
    """LQA at one lam, or at a grid of them, on a last axis of b."""

    def squares(b: Array) -> Array:
        return jnp.sum((penalty.scale * b) ** 2, axis=0)

    def step(old: _Iterate) -> _Iterate:
        b, descent = _lqa_step(loss, penalty, start, old.b, threshold)
        b = jnp.where(old.converged, old.b, b)
        # A loop that has run for long settles for the loosest bound.
        share = jnp.where(old.steps < _LIMIT // 4, max(_TIGHTEST, 100 * eps() ** 2), _LOOSEST)
        size = jnp.minimum(squares(b), squares(loss.rms))  # collinearity inflates b, but not y
        enough = jnp.maximum(jnp.minimum(_SQUARED_STEP, _LOOSEST * squares(start)), share * size)
        # Near-twin columns magnify the others' steps, and rounding alone keeps them moving.
        noise = 16 * eps() * jnp.sum(jnp.abs(start) + jnp.abs(old.b), axis=0)
        driven = (b - old.b) * ((jnp.abs(descent) > noise) | (b == 0))
        moving = jnp.minimum(squares(b - old.b), squares(_MAGNIFIED * driven)) > enough
        return _Iterate(b, ~moving, old.steps + 1)

    def unfinished(state: _Iterate) -> Array:
        return ~jnp.all(state.converged) & (state.steps < _LIMIT)

    b = penalty.prune(start + 0 * penalty.lam, 0)
    state = _Iterate(b, jnp.zeros(b.shape[1:], bool), jnp.int32(0))
    if reversible:
        guarded = jax.checkpoint(lambda s, _: (lax.cond(unfinished(s), step, lambda s: s, s), None))
        state = lax.scan(guarded, state, length=_LIMIT)[0]
    else:
        state = lax.while_loop(unfinished, step, state)
    return state.b, state.converged


def _thresholded(
    loss: Loss, penalty: FoldedConcave, start: Array, threshold: Array, reversible: bool
) -> tuple[Array, Array]:
    if len(start) > UNROLLED:
        return penalty.for_each_lam(
            lambda one: _repeat_lqa(loss, one, start, threshold, reversible)
        )
    # With so few columns, a study is quicker if the grid is the last axis.
    penalty = replace(penalty, scale=penalty.scale[:, None])
    b, converged = _repeat_lqa(loss, penalty, start[:, None], threshold, reversible)
    return b.T, converged


@jax.custom_jvp
@looped  # so that no data set waits for the slowest of a batch
def thresholded(
    loss: Loss, penalty: FoldedConcave, start: Array, threshold: Array
) -> tuple[Array, Array]:
    """LQA from `start` (p,), dropping what falls below `threshold`: b (g, p), and which stopped."""
    return _thresholded(loss, penalty, start, threshold, reversible=False)


@thresholded.defjvp
def _thresholded_jvp(primals: _Arguments, tangents: _Arguments) -> tuple[Any, Any]:
    # The loop stops short of its fixed point, so the derivative has to go through the steps.
    return jax.jvp(partial(_thresholded, reversible=True), primals, tangents)


def _coordinate_cycle(loss: Loss, penalty: FoldedConcave, b: Array, allowed: Array) -> Array:
    """One cycle of coordinate descent on the penalty's tangent. Columns can enter and leave."""
    G, bound = loss.gram.block(slice(None)), jnp.where(allowed, penalty.derivative(b), np.inf)
    floor = jnp.where(penalty.forbids(-jnp.ones(1)), 0, -np.inf)

    def update(j: Array, b: Array) -> Array:
        z = b[j] + loss.c[j] - G[j] @ b
        shrunk = jnp.maximum(z - jnp.clip(z, -bound[j], bound[j]), floor[j])
        return jnp.where(np.arange(len(b)) == j, shrunk, b)

    return lax.fori_loop(0, len(b), update, b)


def _newton_step(loss: Loss, penalty: FoldedConcave, b: Array, few: Array) -> tuple[Array, Array]:
    """A step that lowers the objective on b's support, and whether it stopped at a zero.

    The objective is quadratic until a coefficient reaches 0 or a knot, so the step is exact.
    """
    descent = (loss.correlations(b) - penalty.derivative(b) * jnp.sign(b)) * (b != 0)
    curvature = penalty.curvature(b)
    move = _solve_downhill(loss, curvature + damping(len(b)), b, descent, few)
    gain, convex = jnp.sum(descent * move), jnp.sum(move * loss.gram.times(move))
    bend = convex + jnp.sum(curvature * move**2)

    def reach(knot: Array | int) -> Array:
        length = (knot - penalty.scale * jnp.abs(b)) / (penalty.scale * move * jnp.sign(b))
        return jnp.where(length > 0, length, np.inf)

    to_zero, (low, high) = reach(0), penalty.knots
    to_knot = jnp.min(jnp.minimum(reach(low), reach(high)))
    length = jnp.minimum(jnp.where(bend > 0, gain / bend, np.inf), to_knot * (1 + eps() ** 0.5))
    # Under the penalty's tangent, which lies above it, this length is safe across any knot.
    length = jnp.minimum(jnp.maximum(length, gain / convex), jnp.min(to_zero))
    length = jnp.where((gain > 0) & (length < np.inf), jnp.maximum(length, 0), 0)
    leaves = to_zero <= length
    return jnp.where(leaves, 0, b + length * move), jnp.any(leaves)


def _stationary(
    loss: Loss, penalty: FoldedConcave, start: Array, allowed: Array
) -> tuple[Array, Array]:
    def holds(b: Array) -> Array:
        correlations, derivative = loss.correlations(b), penalty.derivative(b)
        outside = jnp.where(penalty.forbids(correlations), 0, jnp.abs(correlations)) - derivative
        violation = jnp.where(b == 0, outside, jnp.abs(correlations - derivative * jnp.sign(b)))
        return jnp.all((violation <= loss.tolerance(b)) | ~allowed)

    def step(state: tuple[_Iterate, Array]) -> tuple[_Iterate, Array]:
        old, just_left = state
        # A column that has just left stays out until the rest have settled, or the two zigzag.
        b = jnp.where(just_left, old.b, _coordinate_cycle(loss, penalty, old.b, allowed))
        b, just_left = _newton_step(loss, penalty, b, ~jnp.any(allowed[_FEW:]))
        b = jnp.where(old.converged, old.b, jnp.where(jnp.abs(b) > loss.tolerance(b) / 16, b, 0))
        return _Iterate(b, holds(b), old.steps + 1), just_left

    def unfinished(state: tuple[_Iterate, Array]) -> Array:
        b, converged, steps = state[0]
        return anywhere(~converged & jnp.isfinite(jnp.sum(b))) & (steps < _LIMIT)

    least = eps() * loss.rms * penalty.scale  # keeps the ridge finite
    b = penalty.prune(start, least)
    plain = (penalty.lam == 0) & holds(b)  # least squares keeps the digits of the factor
    led = lax.fori_loop(0, _LEADING, lambda _, b: _lqa_step(loss, penalty, start, b, least)[0], b)
    first = _Iterate(jnp.where(plain, b, led), plain, jnp.int32(0)), jnp.bool(False)
    end = lax.while_loop(unfinished, step, first)[0]
    return end.b, end.converged


@jax.custom_jvp
@looped
def stationary(
    loss: Loss, penalty: FoldedConcave, start: Array, allowed: Array
) -> tuple[Array, Array]:
    """Descend from `start` (p,) to a stationary b (g, p), and say which rows are certified."""
    return penalty.for_each_lam(lambda one: _stationary(loss, one, start, allowed))


@stationary.defjvp
def _stationary_jvp(primals: _Arguments, tangents: _Arguments) -> tuple[Any, Any]:
    (path, certified), (loss, penalty) = stationary(*primals), primals[:2]
    few = ~jnp.any(primals[3][_FEW:])

    def conditions(loss: Loss, penalty: FoldedConcave) -> Array:
        gradients = penalty.for_each_lam(lambda one, b: one.derivative(b) * jnp.sign(b), path)
        return (loss.correlations(path) - gradients) * (path != 0)

    def change(one: FoldedConcave, b: Array, push: Array) -> Array:
        return _solve_downhill(loss, one.curvature(b), b, jnp.eye(len(b)), few) @ push

    push = jax.jvp(conditions, primals[:2], tangents[:2])[1]
    no_change = np.zeros(certified.shape, jax.dtypes.float0)
    return (path, certified), (penalty.for_each_lam(change, path, push), no_change)


def degrees_of_freedom(loss: Loss, penalty: FoldedConcave, path: Array) -> Array:
    """(g,) Fan and Li's: those of the ridge regression that touches the penalty at each fit."""
    return penalty.for_each_lam(lambda one, b: effective_df(loss.gram, one.ridge(b), b != 0), path)
