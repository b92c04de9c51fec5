"""The Hessian H of a likelihood, scaled to the Gram matrix that the Lasso's solver takes.

Forming H costs as much as a dozen Newton steps. Down a path it changes slowly, so it is formed
seldom, and in between it is corrected by what each step shows.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxavg.backend.linalg import diagonal, divide, eps
from jaxavg.backend.products import inner_products
from jaxavg.solvers.elastic_net import Loss, Penalty
from jaxavg.solvers.gram import Gram, ImplicitGram, is_held_in_full


class Curvature(NamedTuple):
    """H = diag(root) G diag(root). The Lasso's solver works on root * b."""

    gram: Gram | ImplicitGram
    root: Array  # (d,) and 0 for a column of zeros

    @classmethod
    def exact(cls, basis: Array, variance: Array) -> Curvature:
        """basis' diag(variance) basis. A fit that is sure of a row still gives it some weight."""
        variance = jnp.maximum(variance, eps() * jnp.mean(variance))
        rows = basis * jnp.sqrt(variance)[:, None]
        # The units are a free choice, and so need no derivative.
        if not is_held_in_full(*basis.shape):
            root = jnp.sqrt(lax.stop_gradient(variance @ basis**2))
            return cls(ImplicitGram(rows, _reciprocal(root)), root)
        (H,) = inner_products(rows)
        root = jnp.sqrt(lax.stop_gradient(diagonal(H)))
        return cls(Gram(H * jnp.outer(_reciprocal(root), _reciprocal(root))), root)

    @property
    def unit(self) -> Array:
        return _reciprocal(self.root)

    def quadratic(self, b: Array, correlations: Array, size: Array) -> Loss:
        """The loss with this Hessian that has these `correlations` at b. `size` is that of y."""
        c = self.gram.times(self.root * b) + self.unit * correlations
        return Loss(self.gram, c, size / jnp.max(self.root))

    def rescaled(self, penalty: Penalty) -> Penalty:
        """The same penalty, on root * b."""
        return penalty._replace(l1=penalty.l1 * self.unit, l2=penalty.l2 * self.unit**2)

    def corrected(self, step: Array, fall: Array, growth: Array, noise: Array) -> Curvature:
        """H times `growth`, and then BFGS's update, after which H step = fall.

        Args:
            fall: (d,) how far the correlations fell over the `step`.
            growth: the ratio of the rows' mean variances after and before it.
            noise: the least fall that is to be believed.
        """
        if not isinstance(self.gram, Gram):
            return self
        G, root = self.gram.G, self.root * jnp.sqrt(growth)
        s, seen = root * step, _reciprocal(root) * fall
        expected = self.gram.times(s)
        believed = jnp.minimum(s @ seen, s @ expected) > noise * jnp.linalg.norm(step)
        u, v = (divide(part, jnp.sqrt(s @ part), believed) for part in (seen, expected))
        stretch = jnp.sqrt(diagonal(G) + u**2 - v**2)
        unit = _reciprocal(stretch)
        G = (G + jnp.outer(u, u) - jnp.outer(v, v)) * jnp.outer(unit, unit)
        return Curvature(Gram(G), root * stretch)


def _reciprocal(root: Array) -> Array:
    return divide(1, root, root > 0)
