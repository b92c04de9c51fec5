"""A model and those one term away from it, for a stepwise search. Models are a flag per term."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import divide
from jaxavg.candidates.likelihood import Likelihood
from jaxavg.candidates.listed import ModelFactor, factorise_model, take
from jaxavg.candidates.models import columns_of
from jaxavg.candidates.subsets import Subsets
from jaxavg.leastsq.criteria import deviance
from jaxavg.leastsq.factor import rank_tolerance
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem

_FEW = 8  # columns up to which a table of every subset is the quicker


class Moves(Protocol):
    def around(self, terms: Array) -> tuple[Array, Array]:
        """(1 + t,) ranks and deviances: of the model, then with each term added or dropped."""

    def fit(self, terms: Array) -> tuple[Fit, Array]:
        """The model's fit, with its deviance as the criterion, and its rank."""


def one_term_moves(problem: Problem, width: int) -> Moves:
    """The quickest way to fit the neighbours of models that have at most `width` columns."""
    if problem.spec.family != "gaussian":
        return _ByLikelihood(problem)
    return _Tabulated(problem) if problem.spec.p <= _FEW else _Updated(problem, width)


class _Updated:
    """Least squares: one factorisation gives the model and all its neighbours."""

    def __init__(self, problem: Problem, width: int) -> None:
        self.problem, self.reduced, self.width = problem, problem.reduced, max(width, 1)

    def fit(self, terms: Array) -> tuple[Fit, Array]:
        spec = self.problem.spec
        model = factorise_model(self.reduced, self.width, columns_of(terms, spec))
        criterion = self._deviance(self.reduced.rss + model.factor.rss, model)
        k = jnp.sum(model.factor.active) + spec.intercept
        return Fit(spec.restore(model.coef), criterion=criterion), k

    def around(self, terms: Array) -> tuple[Array, Array]:
        spec = self.problem.spec
        X, y, base_rss, _ = reduced = self.reduced.without_gradient()
        factor, places, _ = model = factorise_model(reduced, self.width, columns_of(terms, spec))
        least = rank_tolerance() ** 2 * jnp.sum(X**2, axis=0)
        basis = take(X, places) @ factor.inverse
        rest = jnp.column_stack([X, y])
        for _ in range(2):  # the basis is only as orthogonal as the model is well conditioned
            rest -= basis @ (basis.T @ rest)
        rest, residuals = rest[:, :-1], rest[:, -1]
        aliased = factor.r * ~factor.active

        def add(columns: Any) -> tuple[Array, Array]:
            gained = _span(take(rest, columns), take(least, columns), len(columns))
            return _rank(gained), jnp.sum((residuals - gained @ residuals @ gained) ** 2)

        def drop(columns: Any) -> tuple[Array, Array]:
            # Rows of the inverse span what only this term supplies, unless an aliased column can.
            own = (columns[:, None] == places) & (places < spec.p)
            removed = _span((own @ factor.inverse).T, 0.0, len(columns))
            spare = removed @ aliased * ~jnp.any(own, axis=0)
            restored, effects = _span(spare, take(least, places), len(columns)), removed @ factor.z
            rise = jnp.sum((effects - restored @ effects @ restored) ** 2)
            return _rank(restored) - _rank(removed), residuals @ residuals + rise

        widest = max(map(len, spec.terms), default=1)
        table = np.full((len(spec.terms), widest), spec.p)
        for t, term in enumerate(spec.terms):
            table[t, : len(term)] = np.searchsorted(spec.term_of, t) + np.arange(len(term))
        dropped, added = jax.vmap(drop)(table), jax.vmap(add)(table)
        change, squares = (jnp.where(terms, a, b) for a, b in zip(dropped, added, strict=True))
        k = jnp.sum(factor.active) + spec.intercept + jnp.append(0.0, change)
        return k, self._deviance(base_rss + jnp.append(residuals @ residuals, squares), model)

    def _deviance(self, rss: Array, model: ModelFactor) -> Array:
        problem = self.problem
        floor = problem.rss_floor_at(model.coef) if problem.is_wide else problem.rss_floor
        return deviance(jnp.maximum(rss, floor), problem.n)


class _Tabulated:
    """Least squares on a few terms: every subset is fitted once."""

    def __init__(self, problem: Problem) -> None:
        self.subsets = Subsets(problem)
        self.place_values = 2 ** np.arange(len(problem.spec.terms))

    def fit(self, terms: Array) -> tuple[Fit, Array]:
        subsets, index = self.subsets, jnp.sum(terms * self.place_values)
        coef = subsets.average(np.arange(len(subsets.k)) == index).coef
        return Fit(coef, criterion=subsets.deviance[index]), subsets.k[index]

    def around(self, terms: Array) -> tuple[Array, Array]:
        index = jnp.sum(terms * self.place_values) ^ np.append(0, self.place_values)
        return self.subsets.k[index], lax.stop_gradient(self.subsets.deviance)[index]


class _ByLikelihood:
    """Binomial or Poisson: each neighbour is fitted."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.constant = problem, problem.without_gradient()

    def fit(self, terms: Array) -> tuple[Fit, Array]:
        model = Likelihood(self.problem, columns_of(terms[None], self.problem.spec))
        return model.average(jnp.ones(1), model.deviance[0]), model.k[0]

    def around(self, terms: Array) -> tuple[Array, Array]:
        flips = np.eye(len(terms) + 1, len(terms), -1, dtype=bool)
        models = Likelihood(self.constant, columns_of(terms ^ flips, self.problem.spec))
        return models.k, models.deviance


def _rank(basis: Array) -> Array:
    return jnp.sum(jnp.any(basis != 0, axis=1))


def _span(A: Array, least: Any, size: int) -> Array:
    """(size, rows) an orthonormal basis, padded with zeros, of the columns that keep `least`."""

    def step(rest: Array, _: None) -> tuple[Array, Array]:
        squares = jnp.sum(rest**2, axis=0)
        counts = squares > least
        first = counts & (np.arange(len(squares)) == jnp.argmax(counts))
        q = rest @ divide(1, jnp.sqrt(squares), first)
        return (rest - q[:, None] * (q @ rest)) * ~first, q

    return lax.scan(step, A, length=size, unroll=size == 1)[1]
