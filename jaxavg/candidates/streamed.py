"""A mixture of more subsets than fit in memory, one block at a time."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import largest
from jaxavg.candidates.givens_tree import GivensTree, rows_of
from jaxavg.candidates.mixture import (
    LEADERS,
    Leaders,
    Mixture,
    Moments,
    Summary,
    Weighting,
    unlisted_mixture,
)
from jaxavg.candidates.models import bits, check_limit, respects_margins
from jaxavg.leastsq.criteria import deviance, floored_press, size_if_exact
from jaxavg.leastsq.problem import Problem

_MAX_TERMS = 30  # each term doubles the time, and these take most of a minute
_LEVELS = 12  # terms that vary under each root
_ROOTS = 3  # terms that vary among the roots of a block: 2^15 models stay in cache


class _Totals(NamedTuple):
    """What the blocks so far add up to, with the weights exp((best - score) / 2)."""

    smallest_exact: Array  # the least rank of an exact fit: then no other model counts
    best: Array  # the least score
    moments: Moments
    terms: Array  # (t,) the weight of the models that hold each
    leaders: Leaders


def streamed_mixture(problem: Problem, rule: Weighting, loo: bool = False) -> Mixture:
    """Over all subsets, exactly. With `loo`, RSS is that of the leave-one-out residuals."""
    check_limit("all", problem.spec, _MAX_TERMS, "a sum over every model", "models='sampled'")
    spec, n, rss_floor = problem.spec, problem.n, problem.rss_floor
    levels = min(_LEVELS, len(spec.terms))
    varying = min(_ROOTS, len(spec.terms) - levels)
    decided = len(spec.terms) - levels
    leaf_index = np.arange(2**levels, dtype=np.int32)

    @jax.checkpoint
    def absorb(old: _Totals, block: Array) -> tuple[_Totals, None]:
        root_index = block << varying | np.arange(2**varying, dtype=np.int32)
        roots = bits(root_index, decided)
        index = (leaf_index[:, None] << decided | root_index).ravel()
        tree = GivensTree(problem.factor, spec, roots)
        k, rss = tree.rank + float(spec.intercept), problem.factor.rss + tree.excess
        if loo:
            rss = floored_press(tree.press(*rows_of(problem)), rss, rss_floor)
        rss = jnp.maximum(rss, rss_floor)
        models = Summary(deviance(rss, n), rss, k, jnp.bitwise_count(index).astype(float))
        eligible = (k < n) & respects_margins(lambda terms: bits(index, terms), spec)
        scores = jnp.where(eligible, rule.score(models), np.inf)
        exact = size_if_exact(rss, rss_floor, k, (scores < np.inf) & rule.exact_wins)
        smallest = jnp.minimum(old.smallest_exact, jnp.min(exact))
        scores = jnp.where(exact == smallest, scores, np.inf)
        voided = jnp.where(old.smallest_exact == smallest, 0, np.inf)  # by a smaller exact fit

        low = lax.stop_gradient(jnp.min(scores))
        best = jnp.minimum(low, old.best + voided)
        shift = jnp.where(best < np.inf, best, 0)
        odds, fade = jnp.exp((shift - scores) / 2), jnp.exp((shift - old.best - voided) / 2)
        grid = odds.reshape(-1, len(roots))
        by_root, by_leaf = jnp.sum(grid, axis=0), jnp.sum(grid, axis=1)
        terms = jnp.append(by_root @ roots, by_leaf @ bits(leaf_index, levels))
        scales = rule.scales(models, odds)
        spread = None if rule.variance is None else partial(tree.spread, odds, scales)
        moments = old.moments.faded(fade).plus(by_root, scales, tree.coef(odds), spread)

        def merge(leaders: Leaders) -> Leaders:
            both = jnp.append(leaders.scores, scores)
            place = largest(lax.stop_gradient(shift - both), LEADERS)
            fresh = bits(index[place - LEADERS], len(spec.terms))
            terms = jnp.where(place[:, None] < LEADERS, leaders.terms[place], fresh)
            return Leaders(both[place], jnp.append(leaders.k, k)[place], terms)

        leaders = old.leaders._replace(scores=old.leaders.scores + voided)
        leaders = lax.cond(low < jnp.max(leaders.scores), merge, lambda same: same, leaders)
        return _Totals(smallest, best, moments, old.terms * fade + terms, leaders), None

    t, unknown = len(spec.terms), jnp.array(np.inf)
    start = _Totals(unknown, unknown, Moments.none(spec.p), jnp.zeros(t), Leaders.none(t))
    blocks = np.arange(2 ** (decided - varying), dtype=np.int32)
    _, best, moments, terms, leaders = lax.scan(absorb, start, blocks)[0]
    weights = jnp.exp((best - leaders.scores) / 2) / moments.mass
    return unlisted_mixture(problem, rule, moments, terms / moments.mass, leaders, weights)
