"""Certified, differentiable Lasso paths, for tall data and for wide."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import when
from jaxavg.backend.linalg import invert_psd, restrict
from jaxavg.solvers.active_set import Task
from jaxavg.solvers.lasso import follow
from jaxavg.solvers.optimality import Penalty, tolerance
from jaxavg.solvers.supports import damping, project
from jaxavg.solvers.wide import Wide, screen

_LEAD_IN = 32


class Tall(NamedTuple):
    """The loss b'Gb / 2 - c'b + size^2 / 2. G has a diagonal of ones, or 0 for a zero column."""

    G: Array  # (p, p)
    c: Array  # (p,)
    size: Array

    def slope(self, b: Array) -> Array:
        """c - Gb, for b (..., p)."""
        return self.c - b @ self.G

    def block(self, priority: Array) -> tuple[Array, Array]:
        """The indices and Gram matrix of as many columns as any support holds, by priority."""
        return jnp.arange(len(self.c)), self.G


Loss = Tall | Wide


def largest_lam(loss: Loss, l1: Array, some_free: bool) -> Array:
    """The smallest lam that zeroes every penalised coefficient, or 1 if there is none."""
    slope = loss.c
    if some_free:
        at, G = loss.block((l1 == 0) * 1.0)
        free = l1[at] == 0
        slope = loss.slope(jnp.zeros_like(l1).at[at].add(project(G, free, loss.c[at])))
    matters = (l1 > 0) & (jnp.abs(slope) > tolerance(loss.size, loss.c))
    lam = jnp.max(jnp.abs(slope) * matters / jnp.where(matters, l1, 1), initial=0)
    return jnp.where(lam > 0, lam, 1)


def lasso_path(loss: Loss, penalty: Penalty, lams: Array, lead_in: bool) -> tuple[Array, Array]:
    """The minimisers (g, p) of loss + penalty at falling `lams` (g,), and which are certified.

    Set `lead_in` if more columns than the rank might enter at the first lam: the path then comes
    down to it from above. Pass the result through `differentiable` for derivatives.
    """
    loss, penalty, lams = lax.stop_gradient((loss, penalty, lams))
    wanted = len(lams)
    if lead_in:
        top = jnp.maximum(largest_lam(loss, penalty.l1, some_free=False), lams[0])
        fall = jnp.maximum(lams[0] / top, 1e-4) ** np.linspace(0, 1, _LEAD_IN, endpoint=False)
        lams = jnp.concatenate([top * fall, lams])
    if isinstance(loss, Tall):
        path, done = follow(Task(*loss, penalty, lams), jnp.zeros_like(loss.c))
    else:
        narrow, broad = loss.widths
        state = screen(loss, penalty, lams, narrow, jnp.zeros((len(lams), len(loss.c))), 0)
        crowded = (state[1] < len(lams)) & jnp.any(penalty.l2 > 0)
        path, done = when(crowded, lambda: screen(loss, penalty, lams, broad, *state), state)
    return path[-wanted:], done > np.arange(len(lams))[-wanted:]


@jax.custom_jvp
def differentiable(path: Array, loss: Loss, penalty: Penalty, lams: Array) -> Array:
    """`path`, with the derivative that keeps the optimality conditions on each support."""
    return path


@differentiable.defjvp
def _differentiable_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    path, (loss, penalty, lams) = differentiable(*primals), primals[1:]

    def conditions(loss: Loss, penalty: Penalty, lams: Array) -> Array:
        return loss.slope(path) - lams[:, None] * penalty.price(path)

    @jax.checkpoint
    def solve(each: tuple) -> Array:
        support, lam, push = each
        at, G = loss.block(support * 1.0)
        H = restrict(G, support[at], lam * penalty.l2[at] + damping(len(G)))
        return jnp.zeros_like(push).at[at].add(invert_psd(H) @ (push * support)[at])

    push = jax.jvp(conditions, primals[1:], tangents[1:])[1]
    return path, lax.map(solve, (path != 0, lams, push))
