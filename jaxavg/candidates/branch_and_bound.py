"""The best subset, by branch and bound.

A node is a list of terms whose first few are fixed. One factorisation fits every leading run of
the list. Child i fixes the terms before place i and drops the one there, so that each subset is a
leading run of some node (Gatu and Kontoghiorghes 2006). A model under a child pays for each term
that it takes, and fits worse for each that it leaves out: that bounds the criterion. Lists start
with the terms that matter most, which gives the large branches the high bounds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.candidates.listed import Listed
from jaxavg.candidates.mixture import Weighting
from jaxavg.candidates.models import check_limit, columns_of, needs_of, respects_margins, terms_of
from jaxavg.candidates.streamed import streamed_mixture
from jaxavg.candidates.subset_bounds import irreplaceable, least_press, losses, rise_in_rss
from jaxavg.leastsq.criteria import floored_press
from jaxavg.leastsq.factor import factorise
from jaxavg.leastsq.leverage import loo_residuals
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure

_MAX_TERMS = 50  # pure noise on twice as many rows then takes about half a minute
_WEAKLY_BOUNDED_TERMS = 30  # where bounds rule little out, each term doubles the time
_MAX_VISITS = 2**20  # past those terms, the search gives up after these: some two minutes
_WORD = 30  # terms in each of the two words of a model's code: float32 mode has no int64
_SPARSE_ROWS = 0.8  # rows a column, below which the bound on leave-one-out error rules nothing out


class _Standing(NamedTuple):
    """What orders models: the score, then fewer columns, then earlier ones."""

    score: Array
    columns: Array
    code: tuple[Array, Array]  # the terms in binary, the first term highest: larger is better


class _Node(NamedTuple):
    place: Array  # (t,) of each term in the list, and t for one that was dropped
    loss: Array  # (t,) roughly what dropping each term adds to RSS
    lower_bound: _Standing  # (t,) on the models under the child that drops each term


class _Search(NamedTuple):
    stack: _Node  # (t + 1,) the nodes above the next one
    best: _Standing
    depth: Array  # of the next node, and -1 at the end
    place: Array  # (t,) its list
    fixed: Array  # how many terms of that are fixed
    visits: Array


def shortlist(
    problem: Problem,
    score: Callable | None,
    tie: Callable,
    size: int | None,
    information: Callable | None,
) -> tuple[Listed, Array]:
    """A few of the subsets, the best among them, and a status.

    Args:
        score: a function of (rss, k) that rises with both, or None for leave-one-out error.
        tie: maps the best score to the difference that counts as none.
        size: the number of columns, if it is set.
        information: the score as a function of (deviance, k), if it is an information criterion.
    """
    spec, rows, constant = problem.spec, len(problem.y), problem.without_gradient()
    # Without spare rows the large models all fit exactly, and so bound nothing.
    crowded = rows <= spec.p + 2
    if crowded or not score:
        method = "best subset " + ("with so few rows" if crowded else "by 'cv'")
        check_limit("all", spec, _WEAKLY_BOUNDED_TERMS, method, "Stepwise or Lasso")
    check_limit("all", spec, _MAX_TERMS, "best subset", "Stepwise or Lasso")
    if information and crowded:
        rule = Weighting(lambda models: information(models.deviance, models.k))
    elif not score and rows < _SPARSE_ROWS * spec.p:
        rule = Weighting(lambda models: models.deviance)
    else:
        terms, finished = best_subset(constant, score, tie, size)
        return _listed(problem, terms[None]), failure(~finished, Status.SEARCH_TOO_LONG)
    fit = streamed_mixture(constant, rule, loo=not score).fit
    return _listed(problem, terms_of(fit.models, spec)), jnp.int32(Status.OK)


def _listed(problem: Problem, terms: Array) -> Listed:
    admissible = respects_margins(lambda which: terms[:, which], problem.spec)
    return Listed(problem, columns_of(terms, problem.spec), admissible, problem.factor_rows)


def best_subset(
    problem: Problem, score: Callable | None, tie: Callable, size: int | None
) -> tuple[Array, Array]:
    """(t,) the terms of the best model, and whether the search ended. See `shortlist`."""
    t = len(problem.spec.terms)

    def beats(a: _Standing, b: _Standing) -> Array:
        slack = jnp.where(b.score < np.inf, tie(b.score), 0)
        (high, low), (other_high, other_low) = a.code, b.code
        earlier = (high > other_high) | ((high == other_high) & (low > other_low))
        simpler = (a.columns < b.columns) | ((a.columns == b.columns) & earlier)
        return (a.score < np.inf) & (a.score < b.score + jnp.where(simpler, slack, -slack))

    def visit(search: _Search) -> _Search:
        stack, best, depth, place, fixed, visits = search
        node, runs = _expand(problem, score, size, place, fixed)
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
        listed = (place < t) & (place != fixed) & ~jnp.asarray(needs_of(problem.spec))[:, term]
        key = jnp.where(place < fixed, -np.inf, -stack.loss[depth])
        depth = jnp.where(depth < 0, -1, depth + 1)
        return _Search(stack, best, depth, _places(key, listed), fixed, visits + 1)

    def goes_on(search: _Search) -> Array:
        return (search.depth >= 0) & ((t <= _WEAKLY_BOUNDED_TERMS) | (search.visits < _MAX_VISITS))

    def blank(*shape: int) -> _Standing:
        return _Standing(
            jnp.full(shape, np.inf), jnp.zeros(shape), _code(np.zeros((*shape, t), bool))
        )

    loss = _by_term(problem, losses(problem.factor))
    root = _places(-jnp.maximum(loss, problem.rss_floor), np.ones(t, bool))
    stack = _Node(jnp.zeros((t + 1, t), root.dtype), jnp.zeros((t + 1, t)), blank(t + 1, t))
    zero = jnp.zeros((), root.dtype)
    # Each child is visited once at most, and never if its bound is NaN, so the loop ends.
    end = lax.while_loop(goes_on, visit, _Search(stack, blank(), zero, root, zero, zero))
    terms = jnp.any(jnp.stack(end.best.code)[:, None] & _place_values(t) > 0, axis=0)
    return terms, end.depth < 0


def _place_values(t: int) -> np.ndarray:
    """(2, t) each term's bit in the high and the low word of a code."""
    word, bit = np.divmod(np.arange(t), _WORD)
    return ((word == np.arange(2)[:, None]) * 2 ** (_WORD - 1 - bit)).astype(np.int32)


def _code(terms: Array | np.ndarray) -> tuple[Array, Array]:
    """Of the models with these (..., t) terms."""
    values = _place_values(terms.shape[-1])
    high, low = (jnp.sum(terms * word, axis=-1, dtype=np.int32) for word in values)
    return high, low


def _places(key: Array, listed: Any) -> Array:
    """The place of each listed entry in a stable sort by `key`, and len(key) for the others."""
    ahead = jnp.where(np.tri(len(key), k=-1), key <= key[:, None], key < key[:, None])
    return jnp.where(listed, jnp.sum(ahead & listed, axis=1), len(key))


def _by_term(problem: Problem, values: Array) -> Array:
    """(t,) the largest of the `values` (p,) in each term."""
    members = problem.spec.term_of == np.arange(len(problem.spec.terms))[:, None]
    return jnp.max(jnp.where(members, values, -np.inf), axis=1)


def _expand(
    problem: Problem,
    score: Callable | None,
    size: int | None,
    place: Array,
    fixed: Array,
) -> tuple[_Node, _Standing]:
    """The node with this list, and the (t + 1,) standings of its leading runs."""
    spec, full, floor, t = problem.spec, problem.factor, problem.rss_floor, len(place)
    column_place = jnp.append(-1, place)[spec.term_of + 1]
    listed = column_place < t
    order = (_places(column_place, listed)[:, None] == np.arange(spec.p)) * 1.0
    part = factorise(full.r @ order, full.z, problem.factor_rows.if_collinear)
    sure = order @ irreplaceable(part) > 0
    # Back in the order of the columns, each still has the basis vector that it brought.
    part = part._replace(
        inverse=order @ part.inverse @ order.T, z=order @ part.z, active=order @ part.active > 0
    )
    runs = column_place < np.arange(t + 1)[:, None]
    k = jnp.sum(runs * (part.active * 1.0), axis=1) + spec.intercept
    columns = jnp.sum(runs * 1.0, axis=1)
    codes = _code(place < np.arange(t + 1)[:, None])
    base = full.rss + part.rss
    rss = jnp.maximum(base + jnp.sum(~runs * part.z**2, axis=1), floor)

    if score is None:
        press = jnp.sum(loo_residuals(problem, part.inverse, runs, part.z) ** 2, axis=1)
        scores = floored_press(press, rss, floor)
        bounds = jnp.maximum(least_press(problem, part, column_place, sure), floor)
    else:
        taken = np.arange(spec.p + 1.0)
        rise = rise_in_rss(part, column_place, sure, rss[-1] / problem.n)
        # A child's new models add a term to its fixed part. One that adds no rank loses the tie,
        # unless another term needs it.
        least_k = k[column_place, None] + jnp.maximum(taken, not spec.margins)
        room = np.inf if size is None else size - columns[column_place, None]
        if spec.max_terms is not None:
            widest = max(map(len, spec.terms))
            room = jnp.minimum(room, (spec.max_terms - column_place[:, None]) * widest)
        bounds = score(jnp.maximum(base + rise, floor), least_k)
        scores, bounds = score(rss, k), jnp.min(jnp.where(taken <= room, bounds, np.inf), axis=1)

    later = (place > place[:, None]) & (place < t)  # (t, t) the terms that each child leaves open
    earlier = place < place[:, None]  # and those that it fixes
    viable = (
        (place >= fixed) & jnp.any(later, axis=1) & ~jnp.any(earlier & needs_of(spec).T, axis=1)
    )
    viable &= place < (spec.max_terms if spec.max_terms is not None else t)
    viable &= k[place] + (size is None and not spec.margins) < problem.n
    eligible = (k < problem.n) & respects_margins(
        lambda terms: place[terms] < np.arange(t + 1)[:, None], spec
    )
    wanted = columns[place] + 1
    if size is None:  # a fixed term that adds no rank would lose every tie
        useless = (k[place + 1] == k[place]) & ~needs_of(spec).any(axis=0)
        viable &= ~jnp.any(useless & earlier, axis=1)
    else:
        eligible &= columns == size
        viable &= (wanted <= size) & (columns[t] - columns[place + 1] + columns[place] >= size)
        wanted = jnp.full(t, float(size))
    earliest = later & (later @ np.tri(t).T <= (wanted - columns[place])[:, None])
    code = _code(earlier | earliest)
    lower_bound = _Standing(jnp.where(viable, _by_term(problem, bounds), np.inf), wanted, code)
    loss = jnp.maximum(_by_term(problem, losses(part)), floor)
    return _Node(place, loss, lower_bound), _Standing(
        jnp.where(eligible, scores, np.inf), columns, codes
    )
