"""The full model's robust covariance: the sum of its squared changes from leaving out each row."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import block_diag

from jaxavg.backend.batching import when
from jaxavg.backend.linalg import divide
from jaxavg.leastsq.factor import rank_tolerance
from jaxavg.leastsq.leverage import least_slack
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.uncertainty import Uncertainty


class FullModel(NamedTuple):
    """Weighted least squares on every column, with the columns in the user's order."""

    uncertainty: Uncertainty  # HC3
    inverse: Any  # (1 + p, 1 + p) root_weight * [1, X - x_mean] times this is an orthonormal basis
    root_weight: Any  # (rows,)
    residuals: Any  # (rows,) weighted

    def with_sums(self, meat: Any, fragile: Any, df: Any) -> Uncertainty:
        """From sums of outer products in that basis: of the changes, and of what is lost."""
        meat, fragile = (self.inverse @ matrix @ self.inverse.T for matrix in (meat, fragile))
        return self.uncertainty._replace(covariance=meat, fragile=fragile, df=df)


def full_model(problem: Problem) -> FullModel:
    """With HC3 errors (MacKinnon and White 1985): row i moves the fit by x_i e_i / (1 - h_i)."""
    spec, factor = problem.spec, problem.factor
    constant = spec.intercept / problem.n**0.5

    def sums(rows: Problem) -> tuple[Array, Array]:
        ones = rows.weigh(jnp.full(len(rows.y), constant))
        basis = jnp.column_stack([ones, rows.Xc @ factor.inverse])
        slack = 1 - jnp.sum(basis**2, axis=1)
        alone = slack <= least_slack()
        changes = basis * divide(rows.residuals, slack, ~alone)[:, None]
        meat = changes.T @ changes
        return meat, when(jnp.any(alone), lambda: (basis.T * alone) @ basis, jnp.zeros_like(meat))

    inverse = block_diag(constant, spec.restore(factor.inverse.T).T)
    estimate = Uncertainty(
        theta=jnp.append(problem.y_mean, spec.restore(factor.coef)),
        covariance=None,
        x_mean=spec.restore(problem.x_mean),
        df=None,
        relations=spec.restore(_relations(problem).T).T,
        x_size=spec.restore(problem.x_norm) / problem.n**0.5,
        bread=inverse @ inverse.T,
    )
    full = FullModel(estimate, inverse, problem.weigh(jnp.ones(len(problem.y))), problem.residuals)
    df = jnp.asarray(problem.n - problem.rank, float)
    return full._replace(uncertainty=full.with_sums(*problem.sum_over_rows(sums), df))


def _relations(problem: Problem) -> Array:
    """(p, p) for each aliased column, the v with Xc v = 0. Entries that are mere rounding are 0."""
    r, inverse, active = lax.stop_gradient(problem.factor[:3])
    relations, norms = (inverse @ r - np.eye(len(r))) * ~active, jnp.linalg.norm(r, axis=0)
    matters = jnp.abs(relations) * norms[:, None] > rank_tolerance() * norms
    return relations * (matters | np.eye(len(r), dtype=bool))
