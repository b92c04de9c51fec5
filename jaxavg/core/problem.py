"""One data set, as estimators see it."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxavg.core.derived import Traced, derived
from jaxavg.core.factor import Factor, factorise
from jaxavg.core.linalg import divide, eps, invert_upper, tiny
from jaxavg.core.spec import Spec


@dataclass(frozen=True, eq=False)
class Problem(Traced):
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
    def from_rows(cls, spec: Spec, X: Array, y: Array, weight: Array | None = None) -> "Problem":
        """From real rows, with columns in the user's order."""
        n = len(y) if weight is None else jnp.sum(weight > 0)
        return cls(spec, spec.arrange(X), y, n, jnp.ones(len(y)), weight)

    @derived
    def total(self) -> Any:
        """The sum of the observation weights."""
        return self.n if self.weight is None else jnp.sum(self.weight)

    def weigh(self, a: Array) -> Array:
        """Multiply each row of `a` by the root of its weight."""
        if self.weight is None:
            return a
        used = self.weight > 0
        root = jnp.sqrt(jnp.where(used, self.weight, 1)) * used
        return a * root.reshape(-1, *[1] * (a.ndim - 1))

    def mean(self, a: Array) -> Array:
        """The weighted mean over rows."""
        share = self.ones if self.weight is None else self.weight
        # Summing differences from one row keeps the mean of a constant exact.
        row = 0 if self.weight is None else jnp.argmax(self.weight)
        shift = lax.stop_gradient(a[row] / self.ones[row])
        return shift + share @ (a - jnp.multiply.outer(self.ones, shift)) / self.total

    @derived
    def x_mean(self) -> Array:
        """(p,) what centring takes from each column: 0 without an intercept."""
        return self.mean(self.X) if self.spec.intercept else jnp.zeros(self.spec.p)

    @derived
    def y_mean(self) -> Array:
        return self.mean(self.y) if self.spec.intercept else jnp.zeros(())

    @derived
    def x_norm(self) -> Array:
        """(p,) the norm of each column before centring, which sets its rounding error."""
        return jnp.sqrt(lax.stop_gradient(self._squares + self.total * self.x_mean**2))

    @derived
    def _centred(self) -> Array:
        return self.weigh(self.X - self.ones[:, None] * self.x_mean)

    @derived
    def _squares(self) -> Array:
        return jnp.sum(self._centred**2, axis=0)

    @derived
    def Xc(self) -> Array:
        """X centred and weighted. A column that is constant to rounding is exactly 0."""
        if not self.spec.intercept:
            return self.weigh(self.X)
        return jnp.where(self._squares > (8 * eps() * self.x_norm) ** 2, self._centred, 0)

    @derived
    def yc(self) -> Array:
        """y centred and weighted."""
        return self.weigh(self.y - self.ones * self.y_mean)

    @derived
    def factor(self) -> Factor:
        """The factor of `Xc` and `yc`."""
        return factorise(self.Xc, self.yc) if self.known is None else self.known

    @derived
    def residuals(self) -> Array:
        """Of the model with every column, weighted."""
        return self.yc - self.Xc @ self.factor.coef

    @derived
    def rank(self) -> Array:
        """The rank of the model with every column, intercept included."""
        return jnp.sum(self.factor.active) + self.spec.intercept

    @derived
    def floor(self) -> Array:
        """The RSS that rounding alone can leave. A model at or below it fits exactly."""
        size = jnp.linalg.norm(lax.stop_gradient(self.weigh(self.y)))
        if self.known is None:  # y may be a small difference of large columns
            size += jnp.abs(lax.stop_gradient(self.factor.coef)) @ self.x_norm
        return (8 * eps() * size) ** 2 + tiny()

    @derived
    def sigma2(self) -> Array:
        """RSS / (n - k) of the model with every column, and 0 where its rank is n."""
        rss = jnp.maximum(self.factor.rss, self.floor)
        return divide(rss, self.n - self.rank, self.rank < self.n)

    @derived
    def finite(self) -> Array:
        """Whether the data are finite and the weights usable."""
        finite = jnp.all(jnp.isfinite(self.x_norm)) & jnp.isfinite(self.y @ self.y)
        if self.weight is None:
            return finite
        return finite & jnp.all(self.weight >= 0) & (self.total > 0) & jnp.isfinite(self.total)


def drawn_factor(X: Array, y: Array, intercept: bool) -> Factor:
    """Read the factor off rotated rows in which [1, X] is a triangle of full rank."""
    first, p = int(intercept), X.shape[1]
    r, z, rest = X[first : first + p], y[first : first + p], y[first + p :]
    return Factor(r, invert_upper(r), jnp.ones(p, bool), z, rest @ rest)
