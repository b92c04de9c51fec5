"""Smoothed weights over more subsets than fit in memory, one block at a time."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import eps
from jaxavg.candidates.givens_tree import Tree, rows_of
from jaxavg.candidates.models import bits, columns_of
from jaxavg.leastsq.criteria import deviance
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure

_LEVELS = 12  # terms that vary under each root
_ROOTS = 3  # terms that vary among the roots of a block
_LEADERS = 100


class _Totals(NamedTuple):
    """What the blocks so far add up to."""

    smallest: Array  # the least rank of an exact fit: larger exact fits do not count
    best: Array  # the least score
    sums: tuple  # of 1, coefficients and terms, each weighted by exp((best - score) / 2)
    scores: Array  # of the leading models
    terms: Array  # (leaders, t)


def sweep(problem: Problem, score: Callable[[Array, Array], Array], loo: bool = False) -> Fit:
    """Weights proportional to exp(-score(deviance, k) / 2). The fit lists the leading models.

    With `loo`, the deviance is that of the leave-one-out residuals.
    """
    spec, n = problem.spec, problem.n
    levels = min(_LEVELS, len(spec.terms))
    varying = min(_ROOTS, len(spec.terms) - levels)
    decided = len(spec.terms) - levels
    root_bits, leaf_bits = np.arange(2**varying), bits(np.arange(2**levels), levels)

    @jax.checkpoint
    def absorb(old: _Totals, block: Array) -> tuple[_Totals, None]:
        roots = bits(block << varying | root_bits, decided)
        tree = Tree(problem.factor, spec, roots)
        k, rss = tree.rank + float(spec.intercept), problem.factor.rss + tree.excess
        if loo:
            press = tree.press(*rows_of(problem))
            # Dividing by 1 - h magnifies the rounding error of an exact fit.
            exact = (rss <= problem.rss_floor) & (press * eps() ** 0.5 < problem.rss_floor)
            rss = jnp.where(exact, rss, press)
        scores = jnp.where(
            k < n, score(deviance(jnp.maximum(rss, problem.rss_floor), n), k), np.inf
        )
        tier = jnp.where((rss <= problem.rss_floor) & (scores < np.inf), k, np.inf)
        smallest = jnp.minimum(old.smallest, jnp.min(tier))
        scores = jnp.where(tier == smallest, scores, np.inf)
        earlier = jnp.where(old.smallest == smallest, 0, np.inf)  # a smaller exact fit voids them

        low = lax.stop_gradient(jnp.min(scores))
        best = jnp.minimum(low, old.best + earlier)
        shift = jnp.where(best < np.inf, best, 0)
        odds = jnp.exp((shift - scores) / 2)
        grid = odds.reshape(-1, len(roots))
        by_root = jnp.sum(grid, axis=0)
        terms = jnp.append(by_root @ roots, jnp.sum(grid, axis=1) @ leaf_bits)
        fade = jnp.exp((shift - old.best - earlier) / 2)
        new = jnp.sum(by_root), tree.coef(odds), terms
        sums = jax.tree.map(lambda a, b: a * fade + b, old.sums, new)

        def merge(leading: Array, terms: Array) -> tuple[Array, Array]:
            both = jnp.append(leading, scores)
            # top_k is only quick in float32, where differences from the best keep enough digits.
            place = lax.top_k(lax.stop_gradient(shift - both).astype(np.float32), _LEADERS)[1]
            leaf, root = jnp.divmod(place - _LEADERS, len(roots))
            fresh = jnp.column_stack([roots[root], bits(leaf, levels)])
            return both[place], jnp.where(place[:, None] < _LEADERS, terms[place], fresh)

        leaders = old.scores + earlier, old.terms
        leaders = lax.cond(low < jnp.max(leaders[0]), merge, lambda *same: same, *leaders)
        return _Totals(smallest, best, sums, *leaders), None

    nothing = jnp.zeros(()), jnp.zeros(spec.p), jnp.zeros(len(spec.terms))
    nobody = jnp.full(_LEADERS, np.inf), jnp.zeros((_LEADERS, len(spec.terms)), bool)
    start = _Totals(jnp.array(np.inf), jnp.array(np.inf), nothing, *nobody)
    totals = lax.scan(absorb, start, np.arange(2 ** (decided - varying)))[0]
    mass, coef, terms = totals.sums
    return Fit(
        coef / mass,
        criterion=jnp.min(totals.scores),
        models=columns_of(totals.terms, spec),
        weights=jnp.exp((totals.best - totals.scores) / 2) / mass,
        inclusion=jnp.append(1, terms / mass)[spec.term_of + 1],
        status=failure(~(totals.best < np.inf), Status.NO_CANDIDATE),
    )
