"""The Lasso on more columns than a Gram matrix can hold: a working set of them at a time."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import tiny
from jaxavg.backend.products import inner_products
from jaxavg.solvers.active_set import Task
from jaxavg.solvers.lasso import follow
from jaxavg.solvers.optimality import Penalty, certified, tolerance

_STRIDE = 12  # values of the grid that one working set is tried on
_ROOMY = 0.2  # a working set stays while the support fills no more than this share of it
_PATIENCE = 100  # working sets to try at one lam


def working_width(rows: int) -> int:
    """Room for the Lasso's support, which is at most the rank, and for columns about to enter."""
    return max(256, rows + rows // 4)


class Wide(NamedTuple):
    """The loss b'Gb / 2 - c'b + size^2 / 2, from G's root."""

    X: Array  # (rows, p), and G is the Gram matrix of X * unit
    unit: Array  # (p,)
    c: Array
    size: Array

    def slope(self, b: Array) -> Array:
        return self.c - jnp.inner(b * self.unit, self.X) @ self.X * self.unit

    def columns(self, at: Array) -> Array:
        return self.X.T[at] * self.unit[at, None]

    @property
    def widths(self) -> list[int]:
        """The sizes of working set to try: a ridge can take the support past the rank."""
        rows, p = self.X.shape
        return [working_width(rows), min(p, max(4 * rows, 2048))]

    def block(self, priority: Array, width: int = 0) -> tuple[Array, Array]:
        # Float32 has the fast top_k.
        at = jnp.sort(lax.top_k(priority.astype(np.float32), width or self.widths[-1])[1])
        return at, inner_products(self.columns(at).T)[0]


class _Progress(NamedTuple):
    path: Array
    done: Array  # values of the grid that are certified
    b: Array
    slope: Array
    working: tuple  # the places, columns and Gram matrix of the working set
    stale: Any  # whether to choose it anew
    stalls: Any


def screen(
    loss: Wide, penalty: Penalty, lams: Array, width: int, path: Array, done: Array | int
) -> tuple[Array, Array]:
    """Follow the path on `width` likely columns, and certify it on them all."""
    stride, ridged = min(_STRIDE, len(lams)), width > loss.widths[0]

    def advance(old: _Progress) -> _Progress:
        rows = old.done + np.arange(stride)
        ahead = lams[jnp.minimum(rows, len(lams) - 1)]

        def choose() -> tuple[Array, Array, Array]:
            pull = jnp.where(penalty.positive, old.slope, jnp.abs(old.slope))
            nearness = pull / (ahead[0] * penalty.l1 + tolerance(loss.size, old.b) + tiny())
            at, G = loss.block(jnp.where(old.b != 0, np.inf, jnp.minimum(nearness, 1e30)), width)
            return at, loss.columns(at), G

        at, columns, G = lax.cond(old.stale, choose, lambda: old.working)
        local = Penalty(*(part[at] for part in penalty))
        found, solved = follow(Task(G, loss.c[at], loss.size, local, ahead), old.b[at], ridged)

        full = jnp.zeros((stride, len(old.b))).at[:, at].set(found)
        slopes = loss.c - (found @ columns) @ loss.X * loss.unit
        slack = 4 * jnp.max(tolerance(loss.size, found))
        gained = jnp.minimum(solved, certified(penalty, ahead, full, slopes, slack))
        # The first failure shows which columns were missed.
        last = jnp.clip(gained, 0, solved - 1)
        used = jnp.sum(found[last] != 0) / width
        hopeless = ((used > 0.9) & (width < len(old.b))) | (solved == 0)
        return _Progress(
            old.path.at[rows].set(full, mode="drop"),
            old.done + gained,
            full[last],
            slopes[last],
            (at, columns, G),
            (gained < stride) | (used > _ROOMY),
            jnp.where(gained > 0, 0, jnp.where(hopeless, _PATIENCE, old.stalls + 1)),
        )

    b = path[jnp.maximum(done - 1, 0)] * (done > 0)
    empty = jnp.zeros(width, np.int32), jnp.zeros((width, len(loss.X))), jnp.zeros((width, width))
    start = _Progress(path, jnp.int32(done), b, loss.c, empty, True, 0)
    end = lax.while_loop(lambda s: (s.done < len(lams)) & (s.stalls < _PATIENCE), advance, start)
    return end.path, end.done
