"""Least squares on one triangular factor, under the rank rule of R's `lm`.

"The factor" is the R of X = QR, together with Q'y and the RSS. Every submodel's coefficients and
RSS follow from it, without the rows.

A column that is a combination of earlier ones is *aliased*: it takes no row of the factor, gets
coefficient 0 and does not count in the rank.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxavg.backend.batching import when
from jaxavg.backend.linalg import cholesky, diagonal, divide, eps, invert_upper, restrict
from jaxavg.backend.tall_qr import compress_rows

Total = Callable[[Callable], Array]  # adds up a function of X and y over their rows


class Factor(NamedTuple):
    """X = Q r and y = Q z + e, where Q = X inverse is orthonormal apart from its zero columns.

    The parts that come from X alone are computed without y, so that vmap over several responses
    computes them once.
    """

    r: Array  # (p, p) upper triangle with a zero row for each aliased column
    inverse: Array  # (p, p), zero in the rows and columns of aliased columns
    active: Any  # (p,) the columns that are not aliased
    z: Array  # (p,) Q'y, the effects of `lm`, whose squares are the sequential sums of squares
    rss: Array  # () of the model with every column

    @property
    def coef(self) -> Array:
        return self.inverse @ self.z

    def leading(self, model: Any) -> Factor:
        """The factor of z on the columns of r in `model`, which must be the first ones."""
        rss = jnp.sum((self.z * ~model) ** 2)
        return Factor(
            self.r * model, self.inverse * model, self.active & model, self.z * model, rss
        )


def rank_tolerance() -> float:
    """The share of its norm that a column must keep, after the earlier ones, to count."""
    return max(1e-7, 256 * eps())


def factorise(X: Array, y: Array, when: Callable = when) -> Factor:
    """Factor X (n, p) and project y (n,) on it, as accurately as a QR solve."""
    r, inverse = triangle(X, when=when)
    z, rss = _refine(inverse, y @ X @ inverse, lambda f: f(X, y))
    return Factor(r, inverse, diagonal(r) != 0, z, rss)


def from_sums(
    r: Array, inverse: Array, cross: Array, tss: Array, total: Total, when: Callable
) -> Factor:
    """The factor with this triangle, from y'X and y'y. It reads the rows only if it must."""
    z = cross @ inverse
    rss = tss - z @ z
    # Rounding grows with collinearity, and again as the fit nears an exact one.
    growth = jnp.max(_inflation(jnp.sum(r**2, axis=0), inverse), initial=1)
    accurate = growth * tss < eps() ** -0.2 * rss
    z, rss = when(~accurate, lambda: _refine(inverse, z, total), (z, rss))
    return Factor(r, inverse, diagonal(r) != 0, z, rss)


def _refine(inverse: Array, z: Array, total: Total) -> tuple[Array, Array]:
    """`z` and `rss`, from the residuals."""
    coef = inverse @ z
    # One correction takes the semi-normal equations to the accuracy of the triangle. It also
    # makes up for the rounding in `coef`, so the residuals take it apart from z.
    correction = total(lambda X, y: (y - X @ coef) @ X) @ inverse
    rss = total(lambda X, y: jnp.sum((y - X @ coef - X @ (inverse @ correction)) ** 2))
    return z + correction, rss


def _inflation(squares: Array, inverse: Array) -> Array:
    """(p,) variance inflation factors. Cholesky's error is the rounding unit times the largest."""
    return squares * jnp.sum(inverse**2, axis=1)


def _invert(r: Array) -> Array:
    active = diagonal(r) != 0
    return invert_upper(restrict(r, active)) * active


def triangle(
    X: Array,
    gram: Array | None = None,
    remake: Callable[[], Array] | None = None,
    when: Callable = when,
) -> tuple[Array, Array]:
    """`r` and `inverse` of X: by Cholesky if X proves well conditioned, else by QR.

    Given `gram` = X'X and a way to `remake` X, only QR and derivatives need X in memory.
    """
    if X.shape[1] == 0:
        return jnp.zeros((0, 0)), jnp.zeros((0, 0))
    gram = lax.stop_gradient(X.T @ X if gram is None else gram)
    squares = diagonal(gram)
    padded = cholesky(restrict(gram, squares > 0))
    r, inverse = padded * (squares > 0), invert_upper(padded) * (squares > 0)
    accurate = jnp.all(_inflation(squares, inverse) < eps() ** -0.3)

    def by_qr() -> tuple[Array, Array]:
        r = _orthogonalise(compress_rows(lax.stop_gradient(remake() if remake else X)))
        return r, _invert(r)

    return _with_derivative(X, *when(~accurate, by_qr, (r, inverse)))


@jax.custom_jvp
def _with_derivative(X: Array, r: Array, inverse: Array) -> tuple[Array, Array]:
    """`r` and `inverse`, with the derivative that they have in X."""
    return r, inverse


@_with_derivative.defjvp
def _with_derivative_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    X, dX = primals[0], tangents[0]
    r, inverse = _with_derivative(*primals)
    moved = (X @ inverse).T @ dX
    turn = jnp.tril(moved @ inverse, -1)
    dr = moved - (turn - turn.T) @ r
    return (r, inverse), (dr, -inverse @ dr @ inverse)


def _orthogonalise(A: Array) -> Array:
    """The triangle of modified Gram-Schmidt, skipping aliased columns as they are met."""
    least = rank_tolerance() ** 2 * jnp.sum(A**2, axis=0)
    columns = jnp.arange(A.shape[1])

    def step(rest: Array, j: Array) -> tuple[Array, Array]:
        square = rest[:, j] @ rest[:, j]
        q = divide(rest[:, j], jnp.sqrt(square), square > least[j])
        row = jnp.where(columns >= j, q @ rest, 0)
        return rest - q[:, None] * row, row

    return lax.scan(step, A, columns)[1]
