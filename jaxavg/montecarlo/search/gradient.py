"""The risks at one point of a box, and their gradient, on some of a step's replications.

The gradient is that of `risk` where it can be. Elsewhere each replication moves every entry up or
down at random, and takes a central difference on its own draws. That costs two fits however many
entries there are (Spall 1992, "Multivariate stochastic approximation using a simultaneous
perturbation gradient approximation").
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static

from jaxavg.backend.linalg import divide
from jaxavg.backend.programs import Program
from jaxavg.dgps.sobol import STREAMS
from jaxavg.montecarlo.derivative import Terms, score_weights
from jaxavg.montecarlo.parameters import as_function_of


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Coordinates:
    """Where the entries of a box lie among the constants of a replication's program."""

    free: np.ndarray  # (d,) as in `Box`
    places: tuple[int, ...] = static()

    def at(self, terms: Program, point: Array) -> Program:
        if not self.places:
            return terms
        theta, at = as_function_of(terms, self.places)
        return at(theta.at[self.free].set(point))


class Estimate(NamedTuple):
    risks: Array  # (estimators,) over the replications in which no estimator failed
    gradients: Array  # (estimators, d) of no use if one did
    failed: Array  # how many such replications there were
    status: Array  # the largest seen

    @classmethod
    def of(cls, found: list[Terms], gradients: Array) -> Estimate:
        """From each estimator's terms, with the replications first and then any corners."""
        losses = jnp.stack([each.loss.reshape(len(each.loss), -1).mean(axis=1) for each in found])
        status = jnp.stack([each.status for each in found]).max()
        ok = jnp.isfinite(losses).all(axis=0)
        return cls(jnp.mean(losses, axis=1, where=ok), gradients, jnp.sum(~ok), status)


def risks_alone(
    terms: Program, moving: Coordinates, point: Array, key: Array, numbers: Array
) -> Estimate:
    """With a gradient of zeros. `numbers` count the replications within their step."""
    found = jax.vmap(moving.at(terms, point), (None, 0))(key, _in_one_stream(numbers))
    return Estimate.of(found, jnp.zeros((len(found), len(point))))


def derivatives(
    terms: Program, moving: Coordinates, point: Array, key: Array, numbers: Array
) -> Estimate:
    """The replications go to two streams, each of which gives the other its score's baseline."""
    indices = _in_one_stream(numbers // 2) + numbers % 2

    def mean_loss(each: Terms) -> Array:
        totals = jax.tree.map(lambda x: x.reshape(-1, 2, *x.shape[1:]).sum(axis=0), each)
        return totals.corrected(score_weights(totals)).sum() / len(indices)

    def mean_losses(point: Array) -> tuple[Array, list[Terms]]:
        found = jax.vmap(moving.at(terms, point), (None, 0))(key, indices)
        return jnp.stack(list(map(mean_loss, found))), found

    gradients, found = jax.jacrev(mean_losses, has_aux=True)(point)
    return Estimate.of(found, gradients)


def differences(
    terms: Program, moving: Coordinates, below: Array, above: Array, key: Array, numbers: Array
) -> Estimate:
    """Each replication is fitted at two opposite corners of the box from `below` to `above`."""
    draws_key, corners_key = jax.random.split(key)
    corners_key = jax.random.fold_in(corners_key, numbers[0])
    is_up = jax.random.bernoulli(corners_key, 0.5, (len(numbers), len(below)))

    def at_corners(index: Array, is_up: Array) -> list[Terms]:
        corners = jnp.where(jnp.stack([is_up, ~is_up]), above, below)
        return jax.vmap(lambda corner: moving.at(terms, corner)(draws_key, index))(corners)

    found = jax.vmap(at_corners)(_in_one_stream(numbers), is_up)
    changes = jnp.stack([each.loss[:, 0] - each.loss[:, 1] for each in found])
    rises = changes @ jnp.where(is_up, 1.0, -1.0) / len(numbers)
    return Estimate.of(found, divide(rises, above - below, above > below))


def _in_one_stream(numbers: Array) -> Array:
    """Indices of replications. A few hundred spread evenly only if they share a Sobol stream."""
    return numbers * np.uint32(STREAMS)
