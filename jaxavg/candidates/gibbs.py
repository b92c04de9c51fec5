"""One chain over the subsets, by weighted tempered Gibbs sampling (Zanella and Roberts 2019).

Every step flips a term, so none is spent on a proposal that is refused. Term j is picked at the
rate (q_j + e) / P(its present state | the others), where q_j is its chance of being in, given the
others. A state counts for 1 over the sum of its rates, which makes the averages right. The chain
thus drops even a term that it needs, at little weight, and takes back that one or any that can
replace it. That is the swap that twin columns and a cap on the terms call for.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import barrier, divide, eps
from jaxavg.candidates.mixture import Summary, Weighting
from jaxavg.candidates.models import needs_of
from jaxavg.candidates.swept_model import Neighbours, SweptModel, Update
from jaxavg.leastsq.criteria import deviance
from jaxavg.leastsq.spec import Spec

_EXPLORATION = 5.0  # e times the terms: the rate at which hopeless ones are tried, as in the paper
_DECISIVE = 100.0  # a difference in score that leaves no weight


class Visits(NamedTuple):
    """The states of a chain. One on the way to a model, such as half a group, has weight 0."""

    weight: Array
    terms: Array  # (t,)
    chances: Array  # (t,) of each term being in, given the others
    standing: Array  # the score, less the bonus of an exact fit
    score: Array
    k: Array
    scale: Array  # weight times variance
    coef: Array  # (p,)
    update: Update  # the move that follows


@dataclass(frozen=True, eq=False)
class Target:
    """The distribution over subsets. X and y are what the kept columns leave of the factor."""

    spec: Spec
    rule: Weighting
    X: Array  # (p, p) for the free columns, whose norms are at most 1
    y: Array
    n: Array
    base_k: Array  # the rank of the intercept and the kept columns
    base_rss: Array  # what no column explains
    rss_floor: Array

    @cached_property
    def term_of(self) -> np.ndarray:
        return self.spec.term_of[len(self.spec.kept) :]

    def walk(self, terms: Array, uniforms: Array) -> tuple[Array, Visits]:
        """From these (t,) `terms` to the last ones, in a step for each of the `uniforms`.

        The model is built afresh, so that rounding errors last for one walk only.
        """
        start = terms, SweptModel.empty(self.X, self.y)
        (terms, _), visits = lax.scan(self._step, start, uniforms)
        return terms, visits

    def _step(
        self, state: tuple[Array, SweptModel], uniform: Array
    ) -> tuple[tuple[Array, SweptModel], Visits]:
        """Sweep one column. If the model has caught up with the terms, flip one first."""
        terms, model = state
        held, squares = self._columns(terms), barrier(model.squares)
        due = model.due(held, squares)
        replaceable, misplaced = model.stand_ins(held & ~model.swept & ~due, squares)
        arrived = ~jnp.any(due | misplaced)

        neighbours = model.neighbours(self.term_of, held, squares, replaceable)
        models = self._summary(terms, jnp.sum(model.swept), neighbours)
        scores, standings = self._scores(terms, models)
        rates, chances, weight = self._rates(terms, barrier(standings))
        weight = jnp.where(arrived, weight, 0)
        passed = barrier(rates) @ np.tri(len(rates)).T
        flipped = arrived & (np.arange(len(terms)) == jnp.sum(passed <= uniform * passed[-1]))

        moved, update = model.moved(model.due(self._columns(terms ^ flipped), squares) | misplaced)
        here = jax.tree.map(lambda a: a[-1], models)
        scale = self.rule.scales(here, weight)
        visit = Visits(
            weight, terms, chances, standings[-1], scores[-1], here.k, scale, model.coef, update
        )
        return (terms ^ flipped, moved), visit

    def _columns(self, terms: Array) -> Array:
        return terms if len(terms) == len(self.term_of) else terms[self.term_of]

    def _summary(self, terms: Array, rank: Array, neighbours: Neighbours) -> Summary:
        """(t + 1,) of the model with each term flipped, and then of the model itself."""
        rss = self.base_rss + neighbours.rss + jnp.append(neighbours.rss_change, 0)
        rss = jnp.maximum(rss, self._floor)
        k = self.base_k + rank + jnp.append(neighbours.rank_change, 0)
        count = jnp.sum(terms) + jnp.append(jnp.where(terms, -1.0, 1.0), 0)
        return Summary(deviance(rss, self.n), rss, k, count)

    @property
    def _floor(self) -> Array:
        """A walk gathers more rounding error than one fit has."""
        return jnp.maximum(self.rss_floor, eps() ** 1.5 * self.y @ self.y)

    def _scores(self, terms: Array, models: Summary) -> tuple[Array, Array]:
        """(t + 1,) infinite for a model that is ruled out; and the same with exact fits first."""
        allowed = models.k < self.n
        if self.spec.max_terms is not None:
            allowed &= models.terms <= self.spec.max_terms
        if self.spec.margins:
            needs = needs_of(self.spec) * 1.0
            lacking, needing = needs @ ~terms, terms @ needs
            change = jnp.where(terms, needing - lacking, lacking - needing)
            allowed &= terms @ lacking + jnp.append(change, 0) == 0
        scores = jnp.where(allowed, self.rule.score(models), np.inf)
        if not self.rule.exact_wins:
            return scores, scores
        bonus = _DECISIVE * (self.spec.p + 2 - models.k)
        return scores, scores - jnp.where(models.rss <= self._floor, bonus, 0)

    def _rates(self, terms: Array, standings: Array) -> tuple[Array, Array, Array]:
        """(t + 1,) rates up to a factor, the last for staying; (t,) chances; and the weight.

        From a start that is ruled out, the chain drops terms at random.
        """
        exploration, allowed = _EXPLORATION / len(terms), standings[-1] < np.inf
        log_odds = jnp.where(allowed, (standings[-1] - standings) / 2, 0)
        top = jnp.max(log_odds)
        odds = jnp.exp(log_odds - top)
        flips = jax.nn.sigmoid(log_odds[:-1])
        chances = jnp.where(terms, 1 - flips, flips)
        rates = (chances + exploration) * (odds[:-1] + odds[-1]) * (standings[:-1] < np.inf)
        rates = jnp.append(jnp.where(allowed, rates, terms), odds[-1] / len(terms))
        return rates, chances, divide(odds[-1], jnp.sum(rates), allowed)
