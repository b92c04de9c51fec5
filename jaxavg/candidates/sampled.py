"""A mixture of more subsets than can be visited, from independent chains.

The chains go in rounds. The first is discarded, and later rounds count for more than early ones, so
that the start is soon forgotten. Their spread gives the Monte Carlo error.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import search
from jaxavg.backend.guards import guarded
from jaxavg.backend.linalg import divide, largest
from jaxavg.candidates.choose import candidates_of
from jaxavg.candidates.gibbs import Target, Visits
from jaxavg.candidates.mixture import (
    LEADERS,
    Leaders,
    Mixture,
    Moments,
    Weighting,
    listed_mixture,
    unlisted_mixture,
)
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec
from jaxavg.leastsq.status import Status, failure

MAX_TERMS, MAX_COLUMNS = 200, 400  # that are free: a step costs the square of the columns
TARGET_SE = 0.005  # of inclusion, at which the chains stop
_FAILING_SE = 0.05
_STUCK = 0.25  # the share of a term's variance that lies between chains, if they hardly mix
_CHAINS = 32
_DRAWS = 4  # by each chain in a round. A draw is a step for every free column
_LEAST_STEPS = 128  # in a round, so that its bookkeeping stays the smaller part
# The steps of a chain by default. Inclusion can be precise sooner, but coefficients are not.
_LEAST_RUN = 2**12
_MOST_RUN, _MOST_WORK = 2**19, 2**31  # the second is over columns squared: a few minutes

_NO_DERIVATIVE = (
    "models='sampled' has no derivative, because the chains jump as the data or the parameters "
    "move. Use models='all' or a matrix of models, or sensitivity(steps=) for a risk."
)


class _Ranking(NamedTuple):
    """Models, with what tells them apart and the weight of the visits to each."""

    leaders: Leaders
    standings: Array
    hashes: Array
    visited: Array


class _Run(NamedTuple):
    rounds: Array
    terms: Array  # (chains, t) where each is now
    mass: Array  # (chains,) the weight of its visits
    chances: Array  # (chains, t) their weighted sum
    moments: Moments  # of the free columns, as the target scales them
    ranking: _Ranking

    @property
    def inclusion(self) -> Array:
        return jnp.sum(self.chances, axis=0) / jnp.sum(self.mass)

    @property
    def inclusion_se(self) -> Array:
        """By the delta method, for a ratio of two means over the chains."""
        gaps = (self.chances - self.mass[:, None] * self.inclusion) / jnp.sum(self.mass)
        return jnp.sqrt(jnp.sum(gaps**2, axis=0) * _CHAINS / (_CHAINS - 1))

    @property
    def disagrees(self) -> Array:
        """Even one chain that stays apart is a failure: its models may be the better ones."""
        se, variance = self.inclusion_se, self.inclusion * (1 - self.inclusion)
        stuck = (se > 2 * TARGET_SE) & (_CHAINS * se**2 > _STUCK * variance)
        return jnp.any(stuck | ~(se <= _FAILING_SE))


def sampled_mixture(problem: Problem, rule: Weighting, key: Array, draws: int | None) -> Mixture:
    """Over all subsets, from about so many `draws`, or as many as `TARGET_SE` takes."""
    spec, factor, kept = problem.spec, problem.factor, len(problem.spec.kept)
    _check(spec)
    if not spec.terms:
        only = listed_mixture(candidates_of(problem, "nested"), rule)
        return only._replace(fit=replace(only.fit, inclusion_se=jnp.zeros(spec.p)))
    norms = jnp.linalg.norm(factor.r[:, kept:], axis=0)
    unit = divide(1, norms, norms > 0)
    base_k = jnp.sum(factor.active[:kept]) + float(spec.intercept)
    X, y = factor.r[kept:, kept:] * unit, factor.z[kept:]
    target = Target(spec, rule, X, y, problem.n, base_k, factor.rss, problem.rss_floor)
    run = guarded(lambda: search(lambda: _run(target, key, draws)), _NO_DERIVATIVE)

    # The kept columns' coefficients are those of least squares on what the free ones leave.
    base = factor.inverse[:, :kept]
    to_all = (np.eye(spec.p)[:, kept:] - base @ factor.r[:kept, kept:]) * unit
    moments = run.moments._replace(
        mean=base @ factor.z[:kept] + to_all @ run.moments.mean,
        spread=run.moments.variance * base @ base.T + to_all @ run.moments.spread @ to_all.T,
    )
    # The leaders' odds are known exactly, and only their total is taken from the chains.
    share = jnp.sum(run.ranking.visited) / moments.mass
    weights = share * jax.nn.softmax(-run.ranking.standings / 2)
    mixture = unlisted_mixture(problem, rule, moments, run.inclusion, run.ranking.leaders, weights)
    se = spec.restore(jnp.append(0, run.inclusion_se)[spec.term_of + 1])
    fit = replace(mixture.fit, inclusion_se=se)
    disagreement = failure(run.disagrees, Status.CHAINS_DISAGREE)
    return mixture._replace(fit=fit.or_failure(fit.status, disagreement))


def _check(spec: Spec) -> None:
    if spec.family != "gaussian":
        raise ValueError(
            f"models='sampled' does not apply to family={spec.family!r}: use 'all' with "
            "max_terms, 'nested' or a matrix of models."
        )
    terms, columns = len(spec.terms), spec.p - len(spec.kept)
    if terms > MAX_TERMS or columns > MAX_COLUMNS:
        raise ValueError(
            f"models='sampled' has a limit of {MAX_TERMS} free terms in {MAX_COLUMNS} columns, but "
            f"there are {terms} in {columns}. Move some to `keep`, or use Lasso."
        )


def _run(target: Target, key: Array, draws: int | None) -> _Run:
    t, p = len(target.spec.terms), len(target.y)
    steps = max(_DRAWS * p, _LEAST_STEPS)
    start_key, walk_key = jax.random.split(key)

    def one_round(run: _Run) -> _Run:
        uniforms = jax.random.uniform(jax.random.fold_in(walk_key, run.rounds), (steps, _CHAINS))
        terms, visits = jax.vmap(target.walk, (0, 1), (0, 1))(run.terms, uniforms)
        importance = jnp.sqrt(run.rounds * 1.0)
        visits = visits._replace(weight=visits.weight * importance, scale=visits.scale * importance)
        return _Run(
            run.rounds + 1,
            terms,
            run.mass + jnp.sum(visits.weight, axis=0),
            run.chances + jnp.sum(visits.weight[..., None] * visits.chances, axis=0),
            _with_moments(run.moments, visits, target.rule),
            _with_leaders(run.ranking, visits),
        )

    def goes_on(run: _Run) -> Array:
        if draws is not None:
            return run.rounds <= -(-draws * p // (_CHAINS * steps))
        imprecise = jnp.max(run.inclusion_se) > TARGET_SE
        length = jnp.where(imprecise, min(_MOST_RUN, _MOST_WORK // p**2), _LEAST_RUN)
        return run.rounds * steps <= length

    # From the empty model to the full one, so that chains which cannot meet will disagree.
    terms = jax.random.uniform(start_key, (_CHAINS, t)) < np.linspace(0, 1, _CHAINS)[:, None]
    leaders = Leaders.none(t)
    ranking = _Ranking(leaders, leaders.scores, jnp.zeros(LEADERS, np.uint32), jnp.zeros(LEADERS))
    sums = jnp.zeros(_CHAINS), jnp.zeros((_CHAINS, t)), Moments.none(p)
    return lax.while_loop(goes_on, one_round, _Run(jnp.int32(0), terms, *sums, ranking))


def _with_moments(moments: Moments, visits: Visits, rule: Weighting) -> Moments:
    weight, coefs = visits.weight.ravel(), visits.coef.reshape(visits.weight.size, -1)

    def spread(centre: Array) -> Array:
        # A walk's bread is the sum of its updates, so each counts for all the later visits.
        later = lax.cumsum(visits.scale, reverse=True) - visits.scale
        factors = (later * visits.update.factor).ravel()
        vectors, gaps = visits.update.vector.reshape(coefs.shape), coefs - centre
        return (gaps.T * weight) @ gaps + (vectors.T * factors) @ vectors

    wanted = rule.variance is not None
    return moments.plus(weight, visits.scale, weight @ coefs, spread if wanted else None)


def _with_leaders(old: _Ranking, visits: Visits) -> _Ranking:
    weight, terms = visits.weight.ravel(), visits.terms.reshape(visits.weight.size, -1)
    codes = np.random.default_rng(0).integers(2**32, size=terms.shape[1], dtype=np.uint32)
    hashes = (weight > 0) * (1 + jnp.sum(terms * codes, axis=1, dtype=np.uint32))  # 0 is no model
    leaders = Leaders(visits.score.ravel(), visits.k.ravel(), terms)
    new = _Ranking(leaders, visits.standing.ravel(), hashes, weight)
    both = jax.tree.map(lambda a, b: jnp.concatenate([a, b]), old, new)
    # The first entry of each model stands for them all.
    order = jnp.argsort(both.hashes, stable=True)
    starts = jnp.diff(both.hashes[order], prepend=np.uint32(0)) != 0
    first = jnp.empty_like(order).at[order].set(order[lax.cummax(starts * np.arange(len(order)))])
    stands = (first == np.arange(len(order))) & (both.hashes != 0)
    visited = jnp.zeros(len(order)).at[first].add(both.visited)
    standings = jnp.where(stands, both.standings, np.inf)
    # In a tie the earlier entry wins, so an empty place stays empty.
    best = largest(jnp.where(stands, jnp.min(standings) - standings, -np.inf), LEADERS)
    return jax.tree.map(lambda a: a[best], both._replace(visited=visited))
