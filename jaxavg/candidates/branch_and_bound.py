"""The best subset, by branch and bound.

A node is a list of terms whose first few are fixed. One factorisation fits every leading run of
the list. Child i fixes the terms before place i and drops the one there, so that each subset is a
leading run of some node (Gatu and Kontoghiorghes 2006). No model under a child fits better than
the whole of its list, nor is smaller than its fixed part: that bounds the criterion. Lists start
with the terms that matter most, which gives the large branches the high bounds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import divide, eps
from jaxavg.candidates.listed import Listed
from jaxavg.candidates.models import check_limit, columns_of, respects_margins, terms_of
from jaxavg.candidates.streamed import smoothed_in_blocks
from jaxavg.leastsq.criteria import floored_press
from jaxavg.leastsq.factor import Factor, factorise, rank_tolerance
from jaxavg.leastsq.leverage import leverage, loo_residuals
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec

_MAX_TERMS = 30  # a model's code has 32 bits
_SPARSE_ROWS = 0.8  # rows a column, below which the bound on leave-one-out error rules nothing out


class _Standing(NamedTuple):
    """What orders models: the score, then fewer columns, then earlier ones."""

    score: Array
    columns: Array
    code: Array  # the terms in binary, the first term highest: larger is better


class _Node(NamedTuple):
    place: Array  # (t,) of each term in the list, and t for one that was dropped
    loss: Array  # (t,) roughly what dropping each term adds to RSS
    lower_bound: _Standing  # (t,) on the models under the child that drops each term


def shortlist(
    problem: Problem,
    score: Callable | None,
    tie: Callable,
    size: int | None,
    information: Callable | None,
) -> Listed:
    """A few of the subsets, the best among them.

    Args:
        score: a function of (rss, k) that rises with both, or None for leave-one-out error.
        tie: maps the best score to the difference that counts as none.
        size: the number of columns, if it is set.
        information: the score as a function of (deviance, k), if it is an information criterion.
    """
    check_limit("all", problem.spec, _MAX_TERMS, "best subset", "Stepwise or Lasso")
    constant, rows, p = problem.without_gradient(), len(problem.y), problem.spec.p
    # Without spare rows the large models all fit exactly, and so bound nothing.
    if information and rows <= p + 2:
        fit = smoothed_in_blocks(constant, information)
    elif not score and rows < _SPARSE_ROWS * p:
        fit = smoothed_in_blocks(constant, lambda deviance, k: deviance, loo=True)
    else:
        return _listed(problem, best_subset(constant, score, tie, size)[None])
    return _listed(problem, terms_of(fit.models, problem.spec))


def _listed(problem: Problem, terms: Array) -> Listed:
    admissible = respects_margins(lambda which: terms[:, which], problem.spec)
    return Listed(problem, columns_of(terms, problem.spec), admissible, problem.factor_rows)


def best_subset(problem: Problem, score: Callable | None, tie: Callable, size: int | None) -> Array:
    """(t,) the terms of the best model. The arguments are those of `shortlist`."""
    t = len(problem.spec.terms)
    place_values = (2 ** np.arange(t)[::-1]).astype(np.int32)

    def beats(a: _Standing, b: _Standing) -> Array:
        slack = jnp.where(b.score < np.inf, tie(b.score), 0)
        simpler = (a.columns < b.columns) | ((a.columns == b.columns) & (a.code > b.code))
        return (a.score < np.inf) & (a.score < b.score + jnp.where(simpler, slack, -slack))

    def visit(state: tuple) -> tuple:
        stack, best, depth, place, fixed = state
        node, runs = _expand(problem, score, size, place, fixed, place_values)
        low = jnp.min(runs.score)
        shortest = jnp.argmax(runs.score <= low + tie(low))
        run = jax.tree.map(lambda a: a[shortest], runs)
        best = jax.tree.map(lambda a, b: jnp.where(beats(run, best), a, b), run, best)
        stack = jax.tree.map(lambda rows, row: rows.at[depth].set(row), stack, node)

        # Go on from the deepest node with a child that could win, to its child of least bound.
        alive = jnp.where(beats(stack.lower_bound, best), stack.lower_bound.score, np.inf)
        depth = jnp.max(jnp.where(jnp.min(alive, axis=1) < np.inf, np.arange(t + 1), -1))
        term = jnp.argmin(alive[depth])
        stack = stack._replace(
            lower_bound=stack.lower_bound._replace(score=alive.at[depth, term].set(np.inf))
        )
        place, fixed = stack.place[depth], stack.place[depth, term]
        listed = (place < t) & (place != fixed) & ~jnp.asarray(_needs(problem.spec))[:, term]
        key = jnp.where(place < fixed, -np.inf, -stack.loss[depth])
        return stack, best, jnp.where(depth < 0, -1, depth + 1), _places(key, listed), fixed

    def blank(*shape: int) -> _Standing:
        return _Standing(jnp.full(shape, np.inf), jnp.zeros(shape), jnp.zeros(shape, np.int32))

    loss = _by_term(problem, _losses(problem.factor))
    root = _places(-jnp.maximum(loss, problem.rss_floor), np.ones(t, bool))
    stack = _Node(jnp.zeros((t + 1, t), root.dtype), jnp.zeros((t + 1, t)), blank(t + 1, t))
    state = stack, blank(), 0, root, jnp.zeros((), root.dtype)
    # Each child is visited once at most, and never if its bound is NaN, so the loop ends.
    best = lax.while_loop(lambda s: s[2] >= 0, visit, state)[1]
    return best.code & place_values > 0


def _needs(spec: Spec) -> np.ndarray:
    """(t, t) whether the row's term needs the column's."""
    needs = np.zeros((len(spec.terms),) * 2, bool)
    for term, needed, _ in spec.margins:
        needs[term, needed] = True
    return needs


def _places(key: Array, listed: Any) -> Array:
    """The place of each listed entry in a stable sort by `key`, and len(key) for the others."""
    ahead = jnp.where(np.tri(len(key), k=-1), key <= key[:, None], key < key[:, None])
    return jnp.where(listed, jnp.sum(ahead & listed, axis=1), len(key))


def _losses(factor: Factor) -> Array:
    """(p,) what dropping each column adds to RSS, if no aliased column takes its place."""
    return divide(factor.coef**2, jnp.sum(factor.inverse**2, axis=1), factor.active)


def _irreplaceable(factor: Factor) -> Array:
    """(p,) the active columns whose place no aliased column can take."""
    spare = factor.r * ~factor.active
    scales = jnp.sum(factor.inverse**2, axis=1)[:, None] * jnp.sum(spare**2, axis=0)
    needed = (factor.inverse @ spare) ** 2 > rank_tolerance() ** 2 * scales
    return factor.active & ~jnp.any(needed, axis=1)


def _by_term(problem: Problem, values: Array) -> Array:
    """(t,) the largest of the non-negative `values` (p,) in each term."""
    spec = problem.spec
    return jnp.max(values * (spec.term_of == np.arange(len(spec.terms))[:, None]), axis=1)


def _expand(
    problem: Problem,
    score: Callable | None,
    size: int | None,
    place: Array,
    fixed: Array,
    place_values: np.ndarray,
) -> tuple[_Node, _Standing]:
    """The node with this list, and the (t + 1,) standings of its leading runs."""
    spec, full, floor, t = problem.spec, problem.factor, problem.rss_floor, len(place)
    column_place = jnp.append(-1, place)[spec.term_of + 1]
    listed = column_place < t
    order = (_places(column_place, listed)[:, None] == np.arange(spec.p)) * 1.0
    part = factorise(full.r @ order, full.z, problem.factor_rows.if_collinear)
    sure = order @ _irreplaceable(part) > 0
    # Back in the order of the columns, each still has the basis vector that it brought.
    part = part._replace(
        inverse=order @ part.inverse @ order.T, z=order @ part.z, active=order @ part.active > 0
    )
    runs = column_place < np.arange(t + 1)[:, None]
    k = jnp.sum(runs * (part.active * 1.0), axis=1) + spec.intercept
    columns = jnp.sum(runs * 1.0, axis=1)
    codes = jnp.sum((place < np.arange(t + 1)[:, None]) * place_values, axis=1, dtype=np.int32)
    base = full.rss + part.rss
    rss = jnp.maximum(base + jnp.sum(~runs * part.z**2, axis=1), floor)

    losses = _losses(part)
    loss = jnp.maximum(_by_term(problem, losses), floor)
    if score is None:
        scores, bounds = _leave_one_out(problem, part, runs, rss, column_place, sure)
    else:
        least = jnp.maximum(base + _by_term(problem, losses * sure) * (1 - eps() ** 0.4), floor)
        # A child's new models add a term to its fixed part. One that adds no rank loses the tie,
        # unless another term needs it.
        scores, bounds = score(rss, k), score(least, k[place] + (not spec.margins))

    later = (place > place[:, None]) & (place < t)  # (t, t) the terms that each child leaves open
    earlier = place < place[:, None]  # and those that it fixes
    viable = (place >= fixed) & jnp.any(later, axis=1) & ~jnp.any(earlier & _needs(spec).T, axis=1)
    viable &= k[place] + (size is None and not spec.margins) < problem.n
    eligible = (k < problem.n) & respects_margins(
        lambda terms: place[terms] < np.arange(t + 1)[:, None], spec
    )
    wanted = columns[place] + 1
    if size is None:  # a fixed term that adds no rank would lose every tie
        useless = (k[place + 1] == k[place]) & ~_needs(spec).any(axis=0)
        viable &= ~jnp.any(useless & earlier, axis=1)
    else:
        eligible &= columns == size
        viable &= (wanted <= size) & (columns[t] - columns[place + 1] + columns[place] >= size)
        wanted = jnp.full(t, float(size))
    earliest = later & (later @ np.tri(t).T <= (wanted - columns[place])[:, None])
    code = codes[place] + jnp.sum(earliest * place_values, axis=1, dtype=np.int32)
    lower_bound = _Standing(jnp.where(viable, bounds, np.inf), wanted, code)
    return _Node(place, loss, lower_bound), _Standing(
        jnp.where(eligible, scores, np.inf), columns, codes
    )


def _leave_one_out(
    problem: Problem, part: Factor, runs: Array, rss: Array, column_place: Array, sure: Array
) -> tuple[Array, Array]:
    """The (t + 1,) errors of the leading runs, and (t,) bounds on those under each child.

    Let r be orthogonal to a child's columns, and h the leverage in its fixed part. A model under
    it has residuals e with e'r = r'r and leverage above h, so by Cauchy-Schwarz its error is at
    least (r'r)^2 / |r (1 - h)|^2.
    """
    press = jnp.sum(loo_residuals(problem, part.inverse, runs, part.z) ** 2, axis=1)
    step = divide(part.coef, jnp.sum(part.inverse**2, axis=1), sure)
    coefs = part.coef[:, None] - part.inverse @ part.inverse.T * step  # without each column
    r = problem.yc - coefs.T @ problem.Xc.T
    before = column_place < column_place[:, None]
    squares = jnp.sum(r**2, axis=1)
    shrunk = jnp.sum((r * (1 - leverage(problem, part.inverse, before))) ** 2, axis=1)
    bounds = squares * divide(squares, shrunk, (squares > problem.rss_floor) & (shrunk > 0))
    bounds = _by_term(problem, bounds) * (1 - eps() ** 0.4)
    return floored_press(press, rss, problem.rss_floor), jnp.maximum(bounds, problem.rss_floor)
