"""A model and those one term away from it, from a single factorisation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import divide
from jaxavg.candidates.models import columns_of
from jaxavg.candidates.subsets import Subsets
from jaxavg.leastsq.criteria import deviance
from jaxavg.leastsq.factor import Factor, factorise, rank_tolerance
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem

_FEW = 8  # columns up to which a table of every subset is the quicker


class Neighbours:
    """Least squares for models of at most `width` columns, each given as a flag per term."""

    def __init__(self, problem: Problem, width: int) -> None:
        self.problem, self.width = problem, max(width, 1)
        self.wide = problem.known is None and problem.spec.p > len(problem.y)
        if self.wide:  # the rows are fewer than the factor's
            self.A, self.z, self.rss = problem.Xc, problem.yc, jnp.zeros(())
        else:
            self.A, self.z, self.rss = problem.factor.r, problem.factor.z, problem.factor.rss

    def _fit(self, A: Array, z: Array, terms: Array) -> tuple[Factor, Array]:
        """The model's factor, and the column in each of its places, or p where there is none."""
        p = self.problem.spec.p
        inside = columns_of(terms, self.problem.spec)
        if self.width < p:
            places = jnp.nonzero(inside, size=self.width, fill_value=p)[0]
        else:
            places = jnp.where(inside, np.arange(p), p)
        return factorise(_take(A, places), z), places

    def fit(self, terms: Array) -> tuple[Fit, Array]:
        """The model's fit, with its deviance as the criterion, and its rank."""
        spec = self.problem.spec
        factor, places = self._fit(self.A, self.z, terms)
        coef = jnp.zeros(spec.p).at[places].set(factor.coef, mode="drop")
        k = jnp.sum(factor.active) + spec.intercept
        return Fit(coef, criterion=self._deviance(self.rss + factor.rss, factor, places)), k

    def __call__(self, terms: Array) -> tuple[Array, Array]:
        """(1 + t,) ranks and deviances: of the model, then with each term added or dropped."""
        spec = self.problem.spec
        A, z, rss = lax.stop_gradient((self.A, self.z, self.rss))
        factor, places = self._fit(A, z, terms)
        least = rank_tolerance() ** 2 * jnp.sum(A**2, axis=0)
        basis = _take(A, places) @ factor.inverse
        rest = jnp.column_stack([A, z])
        for _ in range(2):  # the basis is only as orthogonal as the model is well conditioned
            rest -= basis @ (basis.T @ rest)
        rest, residuals = rest[:, :-1], rest[:, -1]
        aliased = factor.r * ~factor.active

        def add(columns: Any) -> tuple[Array, Array]:
            gained = _span(_take(rest, columns), _take(least, columns), len(columns))
            return _rank(gained), jnp.sum((residuals - gained @ residuals @ gained) ** 2)

        def drop(columns: Any) -> tuple[Array, Array]:
            # Rows of the inverse span what only this term supplies, unless an aliased column can.
            own = (columns[:, None] == places) & (places < spec.p)
            lost = _span((own @ factor.inverse).T, 0.0, len(columns))
            spare = lost @ aliased * ~jnp.any(own, axis=0)
            back, effects = _span(spare, _take(least, places), len(columns)), lost @ factor.z
            loss = jnp.sum((effects - back @ effects @ back) ** 2)
            return _rank(back) - _rank(lost), residuals @ residuals + loss

        widest = max(map(len, spec.terms), default=1)
        table = np.full((len(spec.terms), widest), spec.p)
        for t, term in enumerate(spec.terms):
            table[t, : len(term)] = np.searchsorted(spec.term_of, t) + np.arange(len(term))
        dropped, added = jax.vmap(drop)(table), jax.vmap(add)(table)
        change, squares = (jnp.where(terms, a, b) for a, b in zip(dropped, added, strict=True))
        k = jnp.sum(factor.active) + spec.intercept + jnp.append(0.0, change)
        rss += jnp.append(residuals @ residuals, squares)
        return k, self._deviance(rss, factor, places)

    def _deviance(self, rss: Array, factor: Factor, places: Array) -> Array:
        problem = self.problem
        if (
            self.wide
        ):  # `rss_floor` reads the factor, so ask a problem with this model's columns only
            X = _take(problem.X, places)
            problem = Problem(problem.spec, X, problem.y, problem.n, problem.ones, problem.weight)
            vars(problem)["factor"] = factor
        return deviance(jnp.maximum(rss, problem.rss_floor), problem.n)


class Tabulated:
    """`Neighbours` for a few terms, when it is quicker to fit every subset once."""

    def __init__(self, problem: Problem) -> None:
        self.subsets = Subsets(problem)
        self.worth = 2 ** np.arange(len(problem.spec.terms))

    def fit(self, terms: Array) -> tuple[Fit, Array]:
        subsets, index = self.subsets, jnp.sum(terms * self.worth)
        coef = subsets.coef((np.arange(len(subsets.k)) == index) * 1.0)
        return Fit(coef, criterion=subsets.deviance[index]), subsets.k[index]

    def __call__(self, terms: Array) -> tuple[Array, Array]:
        index = jnp.sum(terms * self.worth) ^ np.append(0, self.worth)
        return self.subsets.k[index], lax.stop_gradient(self.subsets.deviance)[index]


def fit_neighbours(problem: Problem, width: int) -> Neighbours | Tabulated:
    """The quicker way to fit neighbours, for models of at most `width` columns."""
    return Tabulated(problem) if problem.spec.p <= _FEW else Neighbours(problem, width)


def _take(a: Array, places: Array) -> Array:
    """Entries of the last axis, and 0 past its end."""
    return jnp.take(a, places, axis=-1, mode="fill", fill_value=0)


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
