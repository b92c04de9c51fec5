"""Smoothed weights over more subsets than fit in memory, one block at a time."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.candidates.givens_tree import GivensTree, rows_of
from jaxavg.candidates.models import bits, check_limit, columns_of, respects_margins
from jaxavg.leastsq.completion import dropped_as_aliased
from jaxavg.leastsq.criteria import deviance, floored_press, size_if_exact
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure

_MAX_TERMS = 30  # each term doubles the time, and these take most of a minute
_LEVELS = 12  # terms that vary under each root
_ROOTS = 3  # terms that vary among the roots of a block: 2^15 models stay in cache
_LEADERS = 100  # models that the fit lists


class _Totals(NamedTuple):
    """What the blocks so far add up to."""

    smallest_exact: Array  # the least rank of an exact fit: then no other model counts
    best: Array  # the least score
    sums: tuple  # of 1, coefficients and terms, each weighted by exp((best - score) / 2)
    scores: Array  # of the leading models
    terms: Array  # (leaders, t)


def smoothed_in_blocks(
    problem: Problem, score: Callable[[Array, Array], Array], loo: bool = False
) -> Fit:
    """Weights proportional to exp(-score(deviance, k) / 2). The fit lists the leading models.

    With `loo`, the deviance is that of the leave-one-out residuals.
    """
    check_limit("all", problem.spec, _MAX_TERMS, "smoothed weights", "'nested' or Lasso")
    spec, n, rss_floor = problem.spec, problem.n, problem.rss_floor
    levels = min(_LEVELS, len(spec.terms))
    varying = min(_ROOTS, len(spec.terms) - levels)
    decided = len(spec.terms) - levels
    leaf_index = np.arange(2**levels, dtype=np.int32)

    @jax.checkpoint
    def absorb(old: _Totals, block: Array) -> tuple[_Totals, None]:
        root_index = block << varying | np.arange(2**varying, dtype=np.int32)
        roots, index = (
            bits(root_index, decided),
            (leaf_index[:, None] << decided | root_index).ravel(),
        )
        tree = GivensTree(problem.factor, spec, roots)
        k, rss = tree.rank + float(spec.intercept), problem.factor.rss + tree.excess
        if loo:
            rss = floored_press(tree.press(*rows_of(problem)), rss, rss_floor)
        eligible = (k < n) & respects_margins(lambda terms: bits(index, terms), spec)
        scores = jnp.where(eligible, score(deviance(jnp.maximum(rss, rss_floor), n), k), np.inf)
        exact = size_if_exact(rss, rss_floor, k, scores < np.inf)
        smallest = jnp.minimum(old.smallest_exact, jnp.min(exact))
        scores = jnp.where(exact == smallest, scores, np.inf)
        voided = jnp.where(old.smallest_exact == smallest, 0, np.inf)  # by a smaller exact fit

        low = lax.stop_gradient(jnp.min(scores))
        best = jnp.minimum(low, old.best + voided)
        shift = jnp.where(best < np.inf, best, 0)
        odds = jnp.exp((shift - scores) / 2)
        grid = odds.reshape(-1, len(roots))
        by_root, by_leaf = jnp.sum(grid, axis=0), jnp.sum(grid, axis=1)
        terms = jnp.append(by_root @ roots, by_leaf @ bits(leaf_index, levels))
        fade = jnp.exp((shift - old.best - voided) / 2)
        new = jnp.sum(by_root), tree.coef(odds), terms
        sums = jax.tree.map(lambda a, b: a * fade + b, old.sums, new)

        def merge(leading: Array, terms: Array) -> tuple[Array, Array]:
            both = jnp.append(leading, scores)
            # top_k is only quick in float32, where differences from the best keep enough digits.
            place = lax.top_k(lax.stop_gradient(shift - both).astype(np.float32), _LEADERS)[1]
            fresh = bits(index[place - _LEADERS], len(spec.terms))
            return both[place], jnp.where(place[:, None] < _LEADERS, terms[place], fresh)

        leaders = old.scores + voided, old.terms
        leaders = lax.cond(low < jnp.max(leaders[0]), merge, lambda *same: same, *leaders)
        return _Totals(smallest, best, sums, *leaders), None

    nothing = jnp.zeros(()), jnp.zeros(spec.p), jnp.zeros(len(spec.terms))
    nobody = jnp.full(_LEADERS, np.inf), jnp.zeros((_LEADERS, len(spec.terms)), bool)
    start = _Totals(jnp.array(np.inf), jnp.array(np.inf), nothing, *nobody)
    totals = lax.scan(absorb, start, np.arange(2 ** (decided - varying), dtype=np.int32))[0]
    mass, coef, terms = totals.sums
    coef = spec.restore(coef / mass)
    inclusion = spec.restore(jnp.append(1, terms / mass)[spec.term_of + 1])
    return Fit(
        coef,
        criterion=jnp.min(totals.scores),
        models=spec.restore(columns_of(totals.terms, spec)),
        weights=jnp.exp((totals.best - totals.scores) / 2) / mass,
        inclusion=inclusion,
        scores=totals.scores,
        aliased=dropped_as_aliased(problem, coef, inclusion),
        status=failure(~(totals.best < np.inf), Status.NO_CANDIDATE),
    )
