"""One data set: its rows, and the sums and the factor that they reduce to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import when
from jaxavg.backend.in_trace import InTrace, cached_in_trace
from jaxavg.backend.linalg import barrier, divide, eps, gradient_only, invert_upper, restrict, tiny
from jaxavg.backend.rare_cases import RareCases, always, never
from jaxavg.leastsq.factor import Factor, factorise, from_sums, triangle
from jaxavg.leastsq.spec import Spec
from jaxavg.leastsq.sums import Sums, in_one_pass, of_factor, of_wide_rows

MAX_WIDE = 1000  # columns in the factor of data with fewer rows: it takes p^2 numbers, most zero
_BLOCK = 2**18  # by default, a block of rows has at least this many numbers
_BLOCKS = 128  # and there are about this many at most: each may cost a sum of p x p matrices
_ROUNDING = 8  # units of rounding that centring, or a residual, can be off by


class Drawn(NamedTuple):
    """What a simulation drew directly, in place of computing it from the rows."""

    factor: Factor
    x_mean: Array
    y_mean: Array


class Reduced(NamedTuple):
    """Rows on which every model has its true coefficients, and its true RSS less `rss`."""

    X: Array
    y: Array
    rss: Array
    if_collinear: Callable = when  # `when`, for the QR that collinear columns need

    def without_gradient(self) -> Reduced:
        X, y, rss = lax.stop_gradient((self.X, self.y, self.rss))
        return Reduced(X, y, rss, self.if_collinear)


@dataclass(frozen=True, eq=False)
class Problem(InTrace):
    """X (rows, p) in factor order, y (rows,), and what follows from them, computed on first use.

    Attributes:
        n: the number of rows of positive weight.
        weight: (rows,) with a mean of 1 over those, or None for equal weights.
        offset: (rows,) a known part of a binomial or Poisson model's linear predictor.
        trials: (rows,) for a binomial y, which is then the share of successes among them.
        drawn: in a simulation, the factor and the means, if they were drawn without the rows.
        added_columns: how many of the last terms are columns of zeros, if the data are padded.
        rare_cases: if set, the program leaves out the branches that few data sets need.
    """

    spec: Spec
    X: Array
    y: Array
    n: Any
    weight: Array | None = None
    drawn: Drawn | None = None
    added_columns: Array | None = None
    rare_cases: RareCases | None = None
    offset: Array | None = None
    trials: Array | None = None

    @classmethod
    def from_rows(
        cls,
        spec: Spec,
        X: Array,
        y: Array,
        weight: Array | None = None,
        offset: Array | None = None,
        trials: Array | None = None,
    ) -> Problem:
        """From rows, with their columns in the user's order. With `trials`, y counts successes."""
        if trials is not None:  # a row without trials does not count
            y = y / jnp.where(trials > 0, trials, 0.5)
            weight = (trials > 0) * (1.0 if weight is None else weight)
        problem = cls(spec, spec.arrange(X), y, len(y), offset=offset, trials=trials)
        return problem if weight is None else problem.reweighted(weight)

    @classmethod
    def from_rotation(
        cls,
        spec: Spec,
        X: Array,
        y: Array,
        rotated_X: Array,
        rotated_y: Array,
        sizes: tuple[Any, Any] | None = None,
    ) -> Problem:
        """From rows, and a rotation of them in which [1, X] is a triangle of full rank.

        Without an intercept, X alone is the triangle. Least squares does not change when rows are
        rotated, so the sums and the factor come from the triangle, at a cost free of n.
        `sizes` are the real n and p, if the triangle is padded with rows and columns of zeros.
        """
        p, first = spec.p, int(spec.intercept)
        n, real = sizes or (len(y), p)
        r, z, rest = (
            rotated_X[first : first + p],
            rotated_y[first : first + p],
            rotated_y[first + p :],
        )
        if spec.reorders:
            factor = factorise(spec.arrange(r), z)._replace(rss=rest @ rest)
        elif sizes:
            active = jnp.arange(p) < real
            factor = Factor(r, invert_upper(restrict(r, active)) * active, active, z, rest @ rest)
        else:  # `active` is in NumPy, so that the models' ranks are constants
            factor = Factor(r, invert_upper(r), np.ones(p, bool), z, rest @ rest)
        means = (spec.arrange(rotated_X[0]) / n**0.5, rotated_y[0] / n**0.5)
        drawn = Drawn(factor, *means if first else (jnp.zeros(p), jnp.zeros(())))
        added = p - sizes[1] if sizes else None
        return cls(spec, spec.arrange(X), y, n, drawn=drawn, added_columns=added)

    def reweighted(self, weight: Array) -> Problem:
        """With each row's weight multiplied by `weight`. Only the ratios of weights matter."""
        weight = weight if self.weight is None else weight * self.weight
        n = jnp.sum(weight > 0)
        return replace(self, n=n, weight=weight * (n / jnp.sum(weight)), drawn=None)

    def with_intercept(self) -> Problem:
        """The same rows, centred even if no intercept is fitted."""
        if self.spec.intercept:
            return self
        return replace(self, spec=replace(self.spec, intercept=True), drawn=None)

    def without_gradient(self) -> Problem:
        """The same problem, as a constant."""
        arrays = ("X", "y", "weight", "drawn", "offset", "trials")
        constant = replace(
            self, **{name: lax.stop_gradient(getattr(self, name)) for name in arrays}
        )
        vars(constant).update(factor=lax.stop_gradient(self.factor))
        return constant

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
        X, y, weight = jax.tree.map(
            lambda a: lax.dynamic_slice_in_dim(a, start, size), (self.X, self.y, self.weight)
        )
        return _Block(
            self.spec,
            X,
            barrier(y),
            self.n,
            weight,
            self.drawn,
            rare_cases=self.rare_cases,
            whole=self,
        )

    @cached_in_trace
    def completed(self) -> list[tuple[Array, Array]]:
        """The coefficients and intercept of each `Fit` that has been made from this problem."""
        return []

    @property
    def rarely(self) -> Callable:
        """`when`, for a branch that few data sets need."""
        return when if self.rare_cases is None else self.rare_cases.when

    @property
    def real_terms(self) -> Any:
        """(t,) the free terms that are not padding."""
        count = len(self.spec.terms)
        return np.arange(count) < count - (0 if self.added_columns is None else self.added_columns)

    @property
    def is_wide(self) -> bool:
        return self.spec.p > len(self.y)

    @cached_in_trace
    def _sums(self) -> Sums:
        if self.drawn is not None:
            return of_factor(*self.drawn)
        return of_wide_rows(self) if self.is_wide else in_one_pass(self)

    @property
    def x_mean(self) -> Array:
        """(p,) what centring takes from each column: 0 without an intercept."""
        return self._sums.x_mean

    @property
    def y_mean(self) -> Array:
        return self._sums.y_mean

    @property
    def tss(self) -> Array:
        """yc'yc."""
        return self._sums.tss

    @cached_in_trace
    def x_norm(self) -> Array:
        """(p,) the norm of each column before centring, which sets its rounding error."""
        return jnp.sqrt(lax.stop_gradient(self._sums.squares + self.n * self.x_mean**2))

    @cached_in_trace
    def y_norm(self) -> Array:
        return jnp.sqrt(lax.stop_gradient(self.tss + self.n * self.y_mean**2))

    @cached_in_trace
    def _varies(self) -> Array:
        """(p,) the columns that are not constant to rounding."""
        return self._sums.squares > (_ROUNDING * eps() * self.x_norm) ** 2

    @cached_in_trace
    def centred(self) -> Array:
        """X centred and weighted, with rounding noise in its constant columns."""
        return self.weigh(self.X - self.x_mean if self.spec.intercept else self.X)

    @cached_in_trace
    def Xc(self) -> Array:
        """`centred`, in which a column that is constant to rounding is exactly 0."""
        return jnp.where(self._varies, self.centred, 0) if self.spec.intercept else self.centred

    @cached_in_trace
    def yc(self) -> Array:
        """y centred and weighted."""
        return self.weigh(self.y - self.y_mean)

    @cached_in_trace
    def gram(self) -> Array:
        """Xc'Xc."""
        return jnp.where(self._varies[:, None] & self._varies, self._sums.gram, 0)

    @cached_in_trace
    def squares(self) -> Array:
        """(p,) its diagonal."""
        return jnp.where(self._varies, self._sums.squares, 0)

    @cached_in_trace
    def cross(self) -> Array:
        """(p,) Xc'yc."""
        return jnp.where(self._varies, self._sums.cross, 0)

    @cached_in_trace
    def factor(self) -> Factor:
        """The factor of `Xc` and `yc`: the fit of the model with every column."""
        if self.drawn is not None:
            return self.drawn.factor
        if self.is_wide and self.spec.p > MAX_WIDE:
            raise ValueError(
                f"This needs the model with every column, and with more columns than rows that is "
                f"limited to {MAX_WIDE:,} columns, but X has {self.spec.p:,}. No model can use "
                "more columns than there are rows: pass fewer. Or use Lasso, "
                "Stepwise(start='empty'), or a matrix of models (with sigma2, for MMA and 'cp')."
            )

        def anew() -> Problem:  # for a branch, so that Xc takes no memory unless it is taken
            return self._block(0, len(self.y))

        def total(f: Callable) -> Array:
            return anew().sum_over_rows(lambda rows: f(rows.Xc, rows.yc))

        r, inverse = triangle(self.Xc, self.gram, lambda: anew().Xc, self.rarely)
        return from_sums(
            r, inverse, self.cross, self.tss, total, always if self.rare_cases else when
        )

    @property
    def reduced(self) -> Reduced:
        """The factor's p rows, or the data's own if they are fewer."""
        if self.is_wide:
            return Reduced(self.Xc, self.yc, jnp.zeros(()))
        return self.factor_rows

    @property
    def factor_rows(self) -> Reduced:
        # No model is more collinear than the full one, for which that rare case has been noted.
        noted = self.rare_cases is not None and self.shares_trace(self.rare_cases)
        return Reduced(self.factor.r, self.factor.z, self.factor.rss, never if noted else when)

    @cached_in_trace
    def residuals(self) -> Array:
        """Of the model with every column, weighted."""
        return self.yc - self.Xc @ self.factor.coef

    @cached_in_trace
    def rank(self) -> Array:
        """The rank of the model with every column, intercept included."""
        return jnp.sum(self.factor.active) + self.spec.intercept

    @cached_in_trace
    def sigma2(self) -> Array:
        """RSS / (n - k) of the model with every column, and 0 where its rank is n."""
        rss = jnp.maximum(self.factor.rss, self.rss_floor)
        return divide(rss, self.n - self.rank, self.rank < self.n)

    @cached_in_trace
    def rss_floor(self) -> Array:
        """The RSS that rounding alone can leave. A model at or below it fits exactly."""
        return self.rss_floor_at(None if self.drawn else self.factor.coef)

    def rss_floor_at(self, coef: Array | None) -> Array:
        """`rss_floor` for these coefficients: y may be a small difference of large columns."""
        size = self.y_norm + (0 if coef is None else abs(lax.stop_gradient(coef)) @ self.x_norm)
        return (_ROUNDING * eps() * size) ** 2 + tiny()

    @cached_in_trace
    def finite(self) -> Array:
        """Whether the data are finite and the weights usable."""
        if self.drawn is not None:  # a drawn y holds every column of X
            return jnp.isfinite(self.y_norm)
        largest = jnp.finfo(self.y_norm).max ** 0.5 / 16  # so that a square has a normal reciprocal
        finite = jnp.all(self.x_norm < largest) & (self.y_norm < largest)
        if self.offset is not None:
            finite &= jnp.all(jnp.isfinite(self.offset))
        if self.weight is None:
            return finite
        return finite & jnp.all(self.weight >= 0) & (jnp.sum(self.weight) > 0)


@dataclass(frozen=True, eq=False)
class _Block(Problem):
    """Some of the rows of a problem, with the sums and the factor of them all."""

    whole: Any = None

    _sums = property(lambda block: block.whole._sums)  # type: ignore[assignment]
    factor = property(lambda block: block.whole.factor)  # type: ignore[assignment]
