"""One data set, as estimators see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.in_trace import InTrace, cached_in_trace
from jaxavg.backend.linalg import barrier, divide, eps, gradient_only, invert_upper, tiny
from jaxavg.leastsq.factor import Factor, from_sums, triangle
from jaxavg.leastsq.spec import Spec
from jaxavg.leastsq.sums import OnePass, Sums

_BLOCK = 2**18  # by default, a block of rows has at least this many numbers
_BLOCKS = 128  # and there are about this many at most: each may cost a sum of p x p matrices


@dataclass(frozen=True, eq=False)
class Problem(InTrace):
    """X (rows, p) in factor order, y (rows,), and what is derived from them on first use.

    Least squares does not change when the rows are rotated, so a simulation may pass a few rotated
    rows in place of n real ones. Only an estimator that sets `needs_rows` may rely on real rows.
    """

    spec: Spec
    X: Array
    y: Array
    n: Any  # observations with positive weight
    ones: Array  # (rows,) the constant column, rotated with the others
    weight: Array | None = None
    known: Factor | None = None  # the factor, where it was drawn and need not be computed

    @classmethod
    def from_rows(cls, spec: Spec, X: Array, y: Array, weight: Array | None = None) -> Problem:
        """From real rows, with columns in the user's order."""
        n = len(y) if weight is None else jnp.sum(weight > 0)
        return cls(spec, spec.arrange(X), y, n, jnp.ones(len(y)), weight)

    @cached_in_trace
    def total(self) -> Any:
        """The sum of the observation weights."""
        return self.n if self.weight is None else jnp.sum(self.weight)

    @property
    def _rotated(self) -> bool:
        return self.known is not None and self.weight is None and len(self.y) < self.n

    def weigh(self, a: Array) -> Array:
        """Multiply each row of `a` by the root of its weight."""
        if self.weight is None:
            return a
        used = self.weight > 0
        root = jnp.sqrt(jnp.where(used, self.weight, 1)) * used
        return a * root.reshape(-1, *[1] * (a.ndim - 1))

    def sum_over_rows[T](self, f: Callable[[Problem], T], size: int | None = None) -> T:
        """f(self), for an f that adds up over rows. Blocks of `size` rows save a copy of X."""
        size = size or max(_BLOCK // max(1, self.spec.p), len(self.X) // _BLOCKS, 2)
        if len(self.X) < 2 * size:
            return f(self)
        first = len(self.X) % size or size

        def add(i: Array, total: T) -> T:
            return jax.tree.map(jnp.add, total, f(self._block(first + i * size, size)))

        blocks = (len(self.X) - first) // size
        total = lax.stop_gradient(lax.fori_loop(0, blocks, add, f(self._block(0, first))))
        # The derivative comes from all rows at once: in reverse, each block would cost as much.
        return jax.tree.map(lambda value, whole: value + gradient_only(whole), total, f(self))

    def _block(self, start: Any, size: int) -> Problem:
        X, y, ones, weight = jax.tree.map(
            lambda a: lax.dynamic_slice_in_dim(a, start, size),
            (self.X, self.y, self.ones, self.weight),
        )
        return _Block(self.spec, X, barrier(y), self.n, ones, weight, self.known, self)

    def mean(self, name: Literal["X", "y"]) -> Array:
        """The weighted mean over rows."""
        if self._rotated:  # the first row is the constant's direction
            return getattr(self, name)[0] / self.ones[0]
        # Summing differences from one row keeps the mean of a constant exact.
        row = 0 if self.weight is None else jnp.argmax(self.weight)
        shift = lax.stop_gradient(getattr(self, name)[row] / self.ones[row])

        def total(rows: Problem) -> Array:
            share = rows.ones if rows.weight is None else rows.weight
            return share @ (getattr(rows, name) - jnp.multiply.outer(rows.ones, shift))

        return shift + (self.sum_over_rows(total) if name == "X" else total(self)) / self.total

    @cached_in_trace
    def _sums(self) -> Sums | OnePass:
        needs_gram = self.known is None and self.spec.p <= len(self.X)
        return OnePass(self) if needs_gram else Sums(self)

    @property
    def x_mean(self) -> Array:
        """(p,) what centring takes from each column: 0 without an intercept."""
        return self._sums.means[0]

    @property
    def y_mean(self) -> Array:
        return self._sums.means[1]

    @cached_in_trace
    def centred(self) -> Array:
        """X centred and weighted, with rounding noise in its constant columns."""
        return self.weigh(
            self.X - self.ones[:, None] * self.x_mean if self.spec.intercept else self.X
        )

    @cached_in_trace
    def x_norm(self) -> Array:
        """(p,) the norm of each column before centring, which sets its rounding error."""
        return jnp.sqrt(lax.stop_gradient(self._sums.squares + self.total * self.x_mean**2))

    @cached_in_trace
    def y_norm(self) -> Array:
        return jnp.sqrt(lax.stop_gradient(self.tss + self.total * self.y_mean**2))

    @cached_in_trace
    def _varies(self) -> Array:
        return self._sums.squares > (8 * eps() * self.x_norm) ** 2

    @cached_in_trace
    def Xc(self) -> Array:
        """`centred`, in which a column that is constant to rounding is exactly 0."""
        return jnp.where(self._varies, self.centred, 0) if self.spec.intercept else self.centred

    @cached_in_trace
    def gram(self) -> Array:
        """Xc'Xc."""
        return jnp.where(self._varies[:, None] & self._varies, self._sums.gram, 0)

    @cached_in_trace
    def squares(self) -> Array:
        """(p,) its diagonal."""
        return jnp.where(self._varies, self._sums.squares, 0)

    @cached_in_trace
    def yc(self) -> Array:
        """y centred and weighted."""
        return self.weigh(self.y - self.ones * self.y_mean)

    @cached_in_trace
    def cross(self) -> Array:
        """(p,) yc'Xc."""
        return jnp.where(self._varies, self._sums.cross, 0)

    @property
    def tss(self) -> Array:
        """yc'yc."""
        return self._sums.tss

    @cached_in_trace
    def factor(self) -> Factor:
        """The factor of `Xc` and `yc`."""
        if self.known is not None:
            return self.known

        def anew() -> Problem:  # for a branch, so that Xc takes no memory unless it is taken
            return self._block(0, len(self.y))

        def total(f: Callable) -> Array:
            return anew().sum_over_rows(lambda rows: f(rows.Xc, rows.yc))

        r, inverse = triangle(self.Xc, self.gram, lambda: anew().Xc)
        return from_sums(r, inverse, self.cross, self.tss, total)

    @cached_in_trace
    def residuals(self) -> Array:
        """Of the model with every column, weighted."""
        return self.yc - self.Xc @ self.factor.coef

    @cached_in_trace
    def rank(self) -> Array:
        """The rank of the model with every column, intercept included."""
        return jnp.sum(self.factor.active) + self.spec.intercept

    @cached_in_trace
    def rss_floor(self) -> Array:
        """The RSS that rounding alone can leave. A model at or below it fits exactly."""
        size = self.y_norm
        if self.known is None:  # y may be a small difference of large columns
            size += jnp.abs(lax.stop_gradient(self.factor.coef)) @ self.x_norm
        return (8 * eps() * size) ** 2 + tiny()

    @cached_in_trace
    def sigma2(self) -> Array:
        """RSS / (n - k) of the model with every column, and 0 where its rank is n."""
        rss = jnp.maximum(self.factor.rss, self.rss_floor)
        return divide(rss, self.n - self.rank, self.rank < self.n)

    @cached_in_trace
    def finite(self) -> Array:
        """Whether the data are finite and the weights usable."""
        if self.known is not None:  # a drawn y holds every column of X
            return jnp.isfinite(self.y_norm)
        largest = jnp.finfo(self.y_norm).max ** 0.5 / 16  # so that a square has a normal reciprocal
        finite = jnp.all(self.x_norm < largest) & (self.y_norm < largest)
        if self.weight is None:
            return finite
        return finite & jnp.all(self.weight >= 0) & (self.total > 0) & jnp.isfinite(self.total)


def _of_whole(name: str) -> Any:
    return property(lambda block: getattr(block.whole, name))


@dataclass(frozen=True, eq=False)
class _Block(Problem):
    """Some of the rows of a problem, with the summaries of them all."""

    whole: Any = None

    total = _of_whole("total")
    _sums = _of_whole("_sums")
    factor = _of_whole("factor")


def drawn_factor(X: Array, y: Array, intercept: bool) -> Factor:
    """Read the factor off rotated rows in which [1, X] is a triangle of full rank."""
    first, p = int(intercept), X.shape[1]
    r, z, rest = X[first : first + p], y[first : first + p], y[first + p :]
    active = np.ones(p, bool)  # in NumPy, so that the models' ranks compile as constants
    return Factor(r, invert_upper(r), active, z, rest @ rest)
