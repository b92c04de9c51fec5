"""One model that moves a column at a time, and knows the fit of every model a term away.

This is the sweep operator (Goodnight 1979), in which a move costs p^2. A swept Gram matrix loses
twice the digits that collinearity costs a QR, and never gets them back. So each column also has a
vector, and the entries that are inner products of those are taken from them afresh.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import when
from jaxavg.backend.linalg import barrier, divide
from jaxavg.leastsq.factor import rank_tolerance

_CLEARLY = 4  # times the tolerance, so that rounding cannot make two columns trade places for ever


class Neighbours(NamedTuple):
    """The model, and what adding or dropping each term would change."""

    rss: Array  # () on the rows that it was given
    rss_change: Array  # (t,)
    rank_change: Array  # (t,)


class Update(NamedTuple):
    """A move adds `factor` times the outer product of `vector` to the inverse Gram matrix."""

    vector: Array  # (p,)
    factor: Array


class SweptModel(NamedTuple):
    """Least squares on the `swept` ones of p columns, whose norms are at most 1. y comes last.

    A column that the model holds is not swept if it is aliased.
    """

    swept: Array  # (p,)
    # (p + 1, rows) a swept column's row of the pseudo-inverse, and any other's residuals
    vectors: Array
    # (p + 1, p + 1) between a swept column and another, the coefficient of the one in the other
    matrix: Array

    @classmethod
    def empty(cls, X: Array, y: Array) -> SweptModel:
        vectors = jnp.vstack([X.T, y])
        return cls(jnp.zeros(X.shape[1], bool), vectors, vectors @ vectors.T)

    @property
    def coef(self) -> Array:
        return self.matrix[-1, :-1] * self.swept

    @property
    def squares(self) -> Array:
        """(p + 1,) of the vectors."""
        return jnp.sum(self.vectors**2, axis=1)

    def moved(self, due: Array) -> tuple[SweptModel, Update]:
        """With the first column that is `due` (p,) swept in or out, if there is one."""
        j, swept = jnp.argmax(due), jnp.append(self.swept, False)
        here = jnp.append(due & (np.arange(len(due)) == j), False)
        vector, sign = self.vectors[j], jnp.where(swept[j], -1.0, 1.0)
        row = jnp.where(swept == swept[j], sign * (self.vectors @ vector), self.matrix[j])
        inverse = divide(1, row[j], due[j])
        pivot_row = jnp.where(here, -sign, row)
        multiples = pivot_row * inverse
        stays, multiples, pivot_row, vector = barrier((1.0 - here, multiples, pivot_row, vector))
        vectors = stays[:, None] * self.vectors - jnp.outer(multiples, vector)
        matrix = jnp.outer(stays, stays) * self.matrix - jnp.outer(multiples, pivot_row)
        update = Update(jnp.where(swept, row, -1.0 * here)[:-1], inverse)
        return SweptModel(self.swept ^ here[:-1], vectors, matrix), update

    def due(self, held: Array, squares: Array) -> Array:
        """(p,) the columns to sweep in or out, for the model of the `held` ones."""
        return jnp.where(self.swept, ~held, held & (squares[:-1] > rank_tolerance() ** 2))

    def stand_ins(self, aliased: Array, squares: Array) -> tuple[Array, Array]:
        """(p,) the swept columns that an `aliased` one could replace; and that an earlier could.

        Under the rank rule the latter must give way.
        """

        def search() -> tuple[Array, Array]:
            shares = jnp.where(self.swept[:, None] & aliased, self.matrix[:-1, :-1] ** 2, 0)
            least, earlier = rank_tolerance() ** 2 * squares[:-1], np.tri(len(shares), k=-1)
            return shares.max(axis=1) > least, (shares * earlier).max(axis=1) > _CLEARLY * least

        none = jnp.zeros_like(aliased)
        return when(jnp.any(aliased), search, (none, none))

    def neighbours(
        self, term_of: np.ndarray, held: Array, squares: Array, replaceable: Array
    ) -> Neighbours:
        """Of the model of the `held` (p,) columns, in which none may be due."""
        counts = jnp.where(held, self.swept & ~replaceable, squares[:-1] > rank_tolerance() ** 2)
        sizes = divide(self.matrix[-1, :-1] ** 2, squares[:-1], counts)
        widths = np.bincount(term_of)
        first = np.cumsum(widths) - widths
        sign, ranks = jnp.where(held, -1.0, 1.0), counts * 1.0
        if len(first) < len(term_of):
            sign, sizes, ranks = sign[first], sizes[first], ranks[first]
        for terms in _classes_by_width(widths):
            places = np.arange(widths[terms].max())
            columns = np.where(places < widths[terms, None], first[terms, None] + places, -1)
            others = term_of != terms[:, None]
            size, rank = jax.vmap(self._of_group, (None, 0, 0))(
                held, *map(jnp.asarray, (columns, others))
            )
            sizes, ranks = sizes.at[terms].set(size), ranks.at[terms].set(rank)
        return Neighbours(squares[-1], -sign * sizes, sign * ranks)

    def _of_group(self, held: Array, columns: Array, others: Array) -> tuple[Array, Array]:
        """The sum of squares and the rank that hang on a term, whose `columns` end with any -1s.

        Gram-Schmidt on their vectors. Where one of the `others` is aliased and can take a column's
        place, that column is eliminated by its coefficients in those, and costs nothing.
        """
        is_held = held[columns[0]]
        counted = ((columns >= 0) & (self.swept[columns] == is_held))[:, None]
        rows = self.matrix[columns] * counted
        shares = rows[:, :-1] * (is_held & others & held & ~self.swept)

        def eliminate(rest: tuple[Array, ...], i: Array) -> tuple[tuple[Array, ...], Array]:
            vectors, shares, effects = rest
            products, overlaps = vectors @ vectors[i], shares @ shares[i]
            replaced = overlaps[i] > rank_tolerance() ** 2 * products[i]
            counts = ~replaced & (products[i] > rank_tolerance() ** 2)
            pivots = jnp.where(replaced, overlaps, products)
            multiples = divide(pivots, pivots[i], replaced | counts)[:, None]
            size = divide(effects[i, 0] ** 2, products[i], counts)
            return tuple(a - multiples * a[i] for a in rest), jnp.stack([size, counts * 1.0])

        start: tuple[Array, ...] = self.vectors[columns] * counted, shares, rows[:, -1:]
        size, rank = jnp.sum(lax.scan(eliminate, start, jnp.arange(len(columns)))[1], axis=0)
        return size, rank


def _classes_by_width(widths: np.ndarray) -> list[np.ndarray]:
    """The terms of up to 4 columns, to 16, to 64, ..., but for single ones."""
    level = np.ceil(np.log2(widths) / 2)
    return [np.flatnonzero(level == each) for each in np.unique(level) if each > 0]
