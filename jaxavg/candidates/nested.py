"""Nested candidates: leading runs of columns. The factor of the full model holds them all."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.in_trace import cached_in_trace
from jaxavg.backend.linalg import barrier
from jaxavg.candidates.base import Candidates
from jaxavg.leastsq.leverage import leverage, loo_residuals


class Nested(Candidates):
    """With X = Q r and z = Q'y, a model's fit is Q z with z cut off after its last column.

    So column j takes z_j^2 off RSS, and no model is fitted on its own.
    """

    @cached_in_trace
    def k(self) -> Array:
        columns = self.matrix * 1.0 @ self.problem.factor.active
        return jnp.asarray(columns + self.problem.spec.intercept)

    @property
    def gains(self) -> Array:
        """(m - 1,) what each step of the sequence takes off RSS."""
        return self.problem.factor.z**2 @ ((self.matrix[1:] ^ self.matrix[:-1]).T * 1.0)

    @property
    def residual_gap(self) -> Array:
        return ~self.matrix * self.problem.factor.z

    @property
    def excess(self) -> Array:
        return self.problem.factor.z**2 @ (~self.matrix.T * 1.0)

    @cached_in_trace
    def loo(self) -> Array:
        factor = self.problem.factor
        return loo_residuals(self.problem, factor.inverse, self.matrix, factor.z).T

    @property
    def press(self) -> Array:
        return self.problem.sum_over_rows(
            lambda rows: jnp.sum(Nested(rows, self.matrix).loo ** 2, axis=0)
        )

    def weighted_leverage(self) -> Array:
        return self.problem.sum_over_rows(
            lambda rows: leverage(rows, rows.factor.inverse, self.matrix) @ rows.residuals**2
        )

    @property
    def same_span(self) -> Array:
        """(m, m) whether two models span the same space."""
        return self.k[:, None] == self.k

    @property
    def _size(self) -> np.ndarray:
        return np.arange(len(self.matrix))

    @property
    def _coefs(self) -> Array:
        return (self.matrix * self.problem.factor.z) @ self.problem.factor.inverse.T

    @property
    def _bread(self) -> Array:
        inverse = self.problem.factor.inverse
        return (inverse * self.matrix[:, None]) @ inverse.T

    def _sum_of_breads(self, scales: Array) -> Array:
        inverse = self.problem.factor.inverse
        return (inverse * (scales @ (self.matrix * 1.0))) @ inverse.T

    def _sum_of_diagonals(self, scales: Array) -> Array:
        return self.problem.factor.inverse**2 @ (scales @ (self.matrix * 1.0))

    def _coef(self, weights: Array) -> Array:
        """Averaging shrinks each z_j by the total weight of the models that hold column j."""
        factor, inclusion = self.problem.factor, barrier(weights @ (self.matrix * 1.0))
        return factor.inverse @ barrier(factor.z * inclusion)
