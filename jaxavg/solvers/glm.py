"""One binomial or Poisson model: its maximum likelihood, or Firth's fit where there is none."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import eps, gradient_only, invert_psd, restrict, solve_psd
from jaxavg.leastsq.families import Family
from jaxavg.leastsq.status import Status, failure
from jaxavg.solvers.newton import Proposal, newton

_FIRTH_STEPS = 3000  # its convergence is linear, and slow where separation is complete


class Observations(NamedTuple):
    """The data in an orthonormal basis, where only the likelihood limits the conditioning."""

    basis: Array  # (n, d) the constant first
    y: Array  # with trials, the share of successes
    weight: Array  # times any trials
    offset: Any = 0.0
    constant: Any = 0.0  # the part of the log-likelihood that no coefficient changes
    products: Array | None = None  # (n, pairs) of each row's entries, if models share that table

    def predictor(self, theta: Array) -> Array:
        """(n,) the linear predictor. In this order, vmap puts the long axis last."""
        return theta @ self.basis.T + self.offset

    def deviance(self, family: Family, theta: Array) -> Array:
        """-2 log-likelihood."""
        index = self.predictor(theta)
        return 2 * (self.weight @ (family.cumulant(index) - self.y * index) - self.constant)

    def information(self, variance: Array) -> Array:
        """(d, d) basis' diag(variance) basis, damped at the level of rounding."""
        d = self.basis.shape[1]
        if self.products is None:
            matrix = (self.basis.T * variance) @ self.basis
        else:  # under vmap, one matrix product serves every model
            pair = np.zeros((d, d), int)
            pair[np.triu_indices(d)] = np.arange(self.products.shape[1])
            matrix = (variance @ self.products)[np.maximum(pair, pair.T)]
        return matrix + np.eye(d) * d * eps() * lax.stop_gradient(jnp.max(matrix))

    def expand(self, family: Family, theta: Array) -> tuple[Array, Array]:
        """The gradient and Hessian of -log-likelihood."""
        mean = family.mean(self.predictor(theta))
        gradient = (self.weight * (mean - self.y)) @ self.basis
        return gradient, self.information(self.weight * family.variance(mean))

    def measure(self, theta: Array, step: Array) -> tuple[Array, Array]:
        """The most that `step` moves a row's predictor: in its units, and as a share of it."""
        moves = jnp.abs(step @ self.basis.T)
        return jnp.max(moves), jnp.max(moves / (1 + jnp.abs(self.predictor(theta))))


def newton_settles(share: Array) -> Array:
    """Whether after a Newton step of this relative size, the next would be negligible."""
    return share <= eps() ** (1 / 3)


class Model(NamedTuple):
    """A model's coefficients x (w,) stand for theta = span x."""

    rows: Observations
    span: Array  # (d, w) orthonormal, apart from its zero columns
    active: Array  # (w,) the other columns

    def alone(self) -> Model:
        """The same model, with rows of its own."""
        rows = self.rows._replace(basis=self.rows.basis @ self.span, products=None)
        return Model(rows, jnp.eye(len(self.active)), self.active)


def maximum_likelihood(
    family: Family, model: Model, start: Array, step: Array
) -> tuple[Array, Array]:
    """x, by way of a first `step` from `start`, and a status, which may be SEPARATION."""
    return newton(partial(_newton_step, family), start, step, model)


def _newton_step(family: Family, x: Array, model: Model) -> Proposal:
    rows, span, active = model
    gradient, hessian = rows.expand(family, span @ x)
    gradient = gradient @ span
    step = -solve_psd(restrict(span.T @ hessian @ span, active), gradient)
    reach, share = rows.measure(span @ x, span @ step)
    # Where the maximum exists, steps shrink with the gain. Under separation some row's predictor
    # moves by 1 or more at every step, for ever less gain.
    scale = (rows.weight @ (1 + rows.y)) / jnp.sum(rows.weight > 0)
    separated = (-gradient @ step < eps() ** 0.65 * scale) & (reach > 0.5)
    return Proposal(
        gradient, step, reach, newton_settles(share), failure(separated, Status.SEPARATION)
    )


def firth_fit(family: Family, model: Model, start: Array) -> tuple[Array, Array]:
    """The x that maximises log-likelihood + ln det(information) / 2 (Firth 1993), and a status."""
    model = model.alone()
    constant, start = lax.stop_gradient((model, start))
    x, status = newton(partial(_firth_step, family), start, 0 * start, constant, _FIRTH_STEPS)

    def gradient(model: Model, x: Array) -> Array:
        return _firth_step(family, x, model).gradient

    # The implicit function theorem. The steps' own matrix is not the Hessian.
    hessian = restrict(jax.jacfwd(partial(gradient, constant))(x), model.active)
    return x - gradient_only(invert_psd(hessian) @ gradient(model, x)), status


def _firth_step(family: Family, x: Array, model: Model) -> Proposal:
    """With the leverages h held fixed, the penalty is the likelihood of h / 2 more counts a row.

    For the logit, those are h / 2 successes and h / 2 failures. That likelihood lies below the
    penalised one and touches it at x, so a step up the one is a step up the other.
    """
    rows, _, active = model
    mean = family.mean(rows.predictor(x))
    variance = rows.weight * family.variance(mean)
    inverse = invert_psd(restrict(rows.information(variance), active))
    h = variance * jnp.sum(rows.basis @ inverse * rows.basis, axis=1)
    trials = rows.weight + h * family.bounded
    gradient = (trials * mean - rows.weight * rows.y - h / 2) @ rows.basis
    hessian = rows.information(trials * family.variance(mean))
    step = -solve_psd(restrict(hessian, active), gradient)
    reach, share = rows.measure(x, step)
    return Proposal(gradient, step, reach, share <= eps() ** (2 / 3), jnp.int32(Status.OK))
