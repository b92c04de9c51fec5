"""A Gram matrix G, held in full or by its columns."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxavg.backend.linalg import eigenvalues
from jaxavg.backend.products import inner_products

type Places = Array | slice  # an index of some columns

_GATHERED = 128  # columns past which gathering a support saves more than it costs to compile
_SHARES = (0.15, 0.35, 0.6)  # of the columns: the widths that a support is gathered into
_WIDE_SHARES = (0.3, 0.6, 1, 4)  # the same, of `working_width`


def working_width(rows: int) -> int:
    """Room for a Lasso's support, which is at most the rank, and for columns about to enter."""
    return max(256, rows + rows // 4)


def is_held_in_full(rows: int, p: int) -> bool:
    """Whether one Gram matrix of all p columns beats several of working sets."""
    return p <= 2 * working_width(rows)


class Gram(NamedTuple):
    """G, held in full."""

    G: Array

    def times(self, b: Array) -> Array:
        """Gb, for each b in the last axis."""
        return b @ self.G

    def block(self, at: Places) -> Array:
        return self.G[at][:, at]

    def eigenvalues(self) -> Array:
        return eigenvalues(self.G)

    @property
    def widths(self) -> list[int]:
        """The sizes short of p to which a support may be gathered."""
        p = len(self.G)
        return [int(p * share) for share in _SHARES if p > _GATHERED]


class ImplicitGram(NamedTuple):
    """The Gram matrix of X * unit, for data with too many columns to form it."""

    X: Array  # (rows, p)
    unit: Array  # (p,) kept apart, to save a copy of X

    def times(self, b: Array) -> Array:
        return jnp.inner(b * self.unit, self.X) @ self.X * self.unit

    def columns(self, at: Places) -> Array:
        """(width, rows) Z, with ZZ' = `block(at)`."""
        return self.X.T[at] * self.unit[at, None]

    def block(self, at: Places) -> Array:
        return inner_products(self.columns(at).T)[0]

    def eigenvalues(self) -> Array:
        """Those that can differ from 0."""
        return eigenvalues(jnp.inner(self.X * self.unit**2, self.X))

    @property
    def widths(self) -> list[int]:
        rows, p = self.X.shape
        widths = (int(working_width(rows) * share) for share in _WIDE_SHARES)
        return [width for width in widths if width < p]
