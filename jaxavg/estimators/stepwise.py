"""Stepwise selection."""

from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import betainc, gammaincc

from jaxavg.backend.arguments import require_choice, require_count, require_scalar
from jaxavg.backend.linalg import tiny
from jaxavg.candidates.models import columns_of
from jaxavg.candidates.one_term_moves import one_term_moves
from jaxavg.estimators.base import estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.variance import deviance_scale
from jaxavg.leastsq.completion import dropped_as_aliased
from jaxavg.leastsq.criteria import information, tie_tolerance
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.spec import Spec
from jaxavg.leastsq.status import Status, failure


@estimator
class Stepwise:
    """Add or drop one term at a time, until no move helps.

    A move is judged by the change in AIC or BIC, or by its F test (the likelihood-ratio test for a
    binomial or Poisson family). An interaction enters after the terms that it contains, and leaves
    before them. Efroymson (1960), "Multiple regression analysis".

    Args:
        criterion: "aic", "bic" or "qaic" make the moves of R's `step`. "f" drops the least
            significant term while its p-value is above `p_remove`, and otherwise adds the most
            significant while its p-value is below `p_enter`.
        direction: "both", "forward" or "backward".
        start: "full" or "empty". Forward selection starts empty. So must any walk when the model
            with every column has rank n.
        size: go one way from the start, by RSS, until the model has this many columns, kept ones
            included. With groups it may end with fewer.
        p_enter, p_remove: the levels of the tests, for "f".

    >>> import jaxavg as ja
    >>> ja.fit(ja.Stepwise(), [0, 1, 2, 3], [1, 3, 2, 6]).coef.round(6).tolist()
    [1.4]
    """

    _: KW_ONLY
    criterion: str = "aic"
    direction: str = "both"
    start: str = "full"
    p_enter: float = 0.05
    p_remove: float = 0.10
    size: int | None = None

    def __post_init__(self) -> None:
        require_choice("criterion", self.criterion, ("aic", "bic", "qaic", "f"))
        require_choice("direction", self.direction, ("both", "forward", "backward"))
        require_choice("start", self.start, ("full", "empty"))
        for name in ("p_enter", "p_remove"):
            require_scalar(name, getattr(self, name), lambda x: 0 <= x <= 1, "between 0 and 1")
        if self.size is not None:
            require_count("size", self.size, 0)
        if (self.direction, self.start) == ("backward", "empty"):
            raise ValueError("direction='backward' has nothing to drop: use start='full'.")
        levels = self.p_enter, self.p_remove
        if self._tests_both_ways and all(isinstance(x, float) for x in levels):
            rule = f"at most p_remove ({self.p_remove}), or a term could enter and leave in turn"
            require_scalar("p_enter", self.p_enter, lambda x: x <= self.p_remove, rule)

    @property
    def _tests_both_ways(self) -> bool:
        return (self.criterion, self.direction, self.size) == ("f", "both", None)

    @property
    def _starts_full(self) -> bool:
        return self.start == "full" and self.direction != "forward"

    def estimate(self, data: Data) -> Fit:
        self._check(data)
        spec, n, gaussian = data.problem.spec, data.n, data.family == "gaussian"
        moves, constant = one_term_moves(data.problem, self._width(data)), lax.stop_gradient(self)
        saturated = n if gaussian else np.inf  # the rank at which a model no longer competes
        real, most = data.problem.real_terms, np.inf if data.max_terms is None else data.max_terms
        scale, status = deviance_scale(data, self.criterion if self.size is None else "size")

        def choose(terms: Array) -> Array:
            k, deviance = moves.around(terms)
            drops, adds = _movable(terms, spec)
            adds &= real & (k[1:] < saturated) & (jnp.sum(terms) < most)
            move = constant._move(drops, adds, terms, k, deviance / lax.stop_gradient(scale), data)
            if data.max_terms is not None:  # a start that is too large sheds its least useful terms
                shed = _least(deviance[1:] - 2 * (k[0] - k[1:]), drops, terms, tie_tolerance(n) * n)
                move = jnp.where((jnp.sum(terms) > most) & ~jnp.any(move), shed, move)
            return move & (k[0] < saturated)

        terms, ended = _walk(choose, jnp.asarray(real & self._starts_full))
        fit, k = moves.fit(terms)
        deviance = fit.criterion
        if self.size is not None:
            criterion = n * jnp.exp(deviance / n) if gaussian else deviance
        else:
            criterion = information(
                "aic" if self.criterion == "f" else self.criterion, deviance / scale, k, n
            )
        model = spec.restore(columns_of(terms, spec))
        aliased = dropped_as_aliased(data.problem, fit.coef, model)
        return replace(
            fit, criterion=criterion, models=model[None], k=k[None] * 1.0, aliased=aliased
        ).or_failure(
            failure(~self._in_range(), Status.BAD_PARAMETER),
            status,
            failure(k >= saturated, Status.SATURATED_START),
            fit.status,
            failure(~ended, Status.NOT_CONVERGED),
        )

    def _check(self, data: Data) -> None:
        kept, rows = data.keep.sum(), len(data.y)
        if self.size is not None and not kept <= self.size <= data.p:
            raise ValueError(f"No model has size={self.size}. Choose from {kept} to {data.p}.")
        # Nearer to square, repeated rows may keep the rank below n, and only fitting can tell.
        if self._starts_full and data.p > 2 * rows:
            raise ValueError(
                f"Stepwise cannot start from all {data.p} columns with {rows} rows: "
                "use start='empty'."
            )

    def _in_range(self) -> Array:
        levels = jnp.array([self.p_enter, self.p_remove])
        ordered = (levels[0] <= levels[1]) | (not self._tests_both_ways)
        return jnp.all((levels >= 0) & (levels <= 1)) & ordered

    def _width(self, data: Data) -> int:
        """The most columns that a model on the walk can hold."""
        spec = data.problem.spec
        if self._starts_full:
            return spec.p
        if self.size is not None:
            return self.size
        # Each term that enters adds to the rank.
        return len(spec.kept) + sum(
            sorted(map(len, spec.terms))[-min(len(data.y), data.max_terms or len(data.y)) :]
        )

    def _move(
        self, drops: Array, adds: Array, terms: Array, k: Array, deviance: Array, data: Data
    ) -> Array:
        """(t,) flags the term to add or drop, if any."""
        spec, n = data.problem.spec, data.n
        drops, adds = drops & (self.direction != "forward"), adds & (self.direction != "backward")
        tie = tie_tolerance(n) * n
        if self.size is not None:
            widths = np.array([len(term) for term in spec.terms])
            room = self.size - len(spec.kept) - jnp.sum(terms * widths)
            allowed = drops & (room < 0) if self._starts_full else adds & (widths <= room)
            return _least(deviance[1:], allowed, terms, tie)
        adds &= k[1:] > k[0]
        if self.criterion == "f":
            log_p = _log_p_values(terms, k, deviance, n, spec.family)
            drops &= log_p > jnp.log(self.p_remove)
            adds &= (log_p < jnp.log(self.p_enter)) & ~jnp.any(drops)
            scores, allowed = jnp.where(terms, -log_p, log_p), drops | adds
        else:
            price = jnp.log(n) if self.criterion == "bic" else 2
            scores = deviance[1:] - deviance[0] + price * (k[1:] - k[0])
            allowed = (drops | adds) & (scores < -tie)
        redundant = drops & (k[1:] == k[0])  # these go first, as in `step`
        return _least(jnp.where(redundant, -np.inf, scores), allowed | redundant, terms, tie)


def _movable(terms: Array, spec: Spec) -> tuple[Array, Array]:
    """(t,) the terms that may leave, and those that may enter, with every margin respected."""
    if not spec.margins:
        return terms, ~terms
    term, needs, _ = np.array(spec.margins).T
    needed = jnp.zeros_like(terms).at[needs].max(terms[term])
    waiting = jnp.zeros_like(terms).at[term].max(~terms[needs])
    return terms & ~needed, ~terms & ~waiting


def _log_p_values(terms: Array, k: Array, deviance: Array, n: Any, family: str) -> Array:
    """(t,) for the F test, or the likelihood-ratio test, between the model and each neighbour."""
    df, rise = jnp.abs(k[1:] - k[0]), deviance[1:] - deviance[0]
    gain = jnp.maximum(jnp.where(terms, rise, -rise), 0)  # at Firth's fit, a larger model can lose
    if family == "gaussian":
        left = n - jnp.maximum(k[1:], k[0])
        p = betainc(jnp.maximum(left, 1) / 2, jnp.maximum(df, 1) / 2, jnp.exp(-gain / n))
    else:
        p = gammaincc(jnp.maximum(df, 1) / 2, gain / 2)
    # Where p underflows, the gain still says which term is the more significant.
    return jnp.where(df == 0, 0, jnp.where(p > tiny(), jnp.log(p), np.log(tiny()) - gain))


def _least(scores: Array, allowed: Array, terms: Array, tie: Any) -> Array:
    """(t,) flags the best move. In a tie: drop the last term, or else add the first."""
    tied = allowed & (scores <= jnp.min(scores, where=allowed, initial=np.inf) + tie)
    place = jnp.where(terms, -1.0, 1.0) * np.arange(1, len(terms) + 1)
    return tied & (place == jnp.min(place, where=tied, initial=np.inf))


def _walk(choose: Callable, start: Array) -> tuple[Array, Array]:
    """Follow `choose`: the last model, and whether the walk ended.

    F tests of unequal degrees of freedom can lead round in a circle. The walk then ends before it
    returns to a landmark, which is renewed at every power of two (Brent's method).
    """

    def step(state: tuple) -> tuple:
        terms, landmark, _, count = state
        move = choose(terms)
        landmark = jnp.where(count & (count - 1) == 0, terms, landmark)
        ended = ~jnp.any(move) | jnp.all(terms ^ move == landmark)
        return terms ^ (move & ~ended), landmark, ended, count + 1

    def unfinished(state: tuple) -> Array:
        return ~state[2] & (state[3] < 20 * len(start) + 100)

    if len(start) == 0:
        return start, jnp.array(True)
    terms, _, ended, _ = lax.while_loop(unfinished, step, (start, start, jnp.array(False), 0))
    return terms, ended
