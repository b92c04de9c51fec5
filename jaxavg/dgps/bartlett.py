"""Standard normal columns without their rows (Bartlett's decomposition).

The triangular factor of n rows of independent normals has normals above its diagonal and roots of
chi-squares on it. It is a rotation of the rows, exact in distribution, and costs the same at any n.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxavg.backend.linalg import barrier
from jaxavg.dgps import keys, sobol

_EVEN_PAIRS = 45  # of regressors: those among the first ten. More lower the variance little


@partial(jax.jit, static_argnums=(1, 2))
def random_factor(key: Array, n: int, size: int) -> Array:
    """The (size, size) triangular factor of n rows."""
    above = ~np.tri(size, dtype=bool)
    normals = barrier(jax.random.normal(key, (int(above.sum()),)))
    diagonal = jnp.sqrt(chi_square(key, n - np.arange(size)))
    place = np.where(above, size + np.cumsum(above).reshape(above.shape), 0)
    place += np.diag(1 + np.arange(size))
    return jnp.concatenate([jnp.zeros(1), diagonal, normals])[place]


@partial(jax.jit, static_argnums=(4, 5))
def sobol_factor(
    key: Array, point: sobol.Point, n: ArrayLike, k: ArrayLike, room: int, errors: int
) -> Array:
    """The same for k regressors and then some columns of errors.

    The numbers that matter come from `point`, whose first coordinates are the most even. In order:
    the errors' own triangle, each of their columns, the diagonal, and the first regressors' pairs.
    There is `room` for more than k regressors, whose rows and columns are 0. Every list of draws
    here has the regressors last and in order, so that no number depends on that room.
    """
    size, regressor = room + errors, np.arange(room)
    later, earlier = np.tril_indices(room, -1)
    pair, corner = np.arange(len(later)), errors * (errors + 1) // 2
    is_even = pair < _EVEN_PAIRS
    even = sobol.normals(point, dimensions(room, errors))
    numbers = jnp.append(even, barrier(jax.random.normal(key, (int(np.sum(~is_even)),))))

    # An entry's place among the numbers is its offset, after some blocks of length k.
    offset, blocks = np.zeros((2, size, size), int)
    offset[room:, room:][np.triu_indices(errors)] = np.arange(corner)
    offset[:room, room:], blocks[:room, room:] = corner + regressor[:, None], np.arange(errors)
    offset[regressor, regressor], blocks[regressor, regressor] = corner + regressor, errors
    offset[earlier, later] = pair + np.where(is_even, corner, len(even) - _EVEN_PAIRS)
    blocks[earlier, later] = (errors + 1) * is_even
    place = offset + k * blocks

    before = jnp.append(k + np.arange(errors), jnp.minimum(regressor, k))
    squares = chi_square(key, n - before, even[jnp.roll(place.diagonal(), errors)])
    diagonal = jnp.roll(jnp.sqrt(squares), -errors)
    is_real = jnp.append(regressor < k, np.ones(errors, bool))
    factor = jnp.where(np.eye(size, dtype=bool), diagonal, numbers[place])
    return barrier(jnp.triu(factor * (is_real[:, None] & is_real)))


def dimensions(k: int, errors: int) -> int:
    """How many of a point's coordinates `sobol_factor` takes."""
    return errors * (errors + 1) // 2 + (errors + 1) * k + min(k * (k - 1) // 2, _EVEN_PAIRS)


def chi_square(key: Array, df: np.ndarray | Array, first: Array | None = None) -> Array:
    """Chi-squares with whole degrees of freedom, by Marsaglia and Tsang's (2000) rejection.

    `jax.random.chisquare` splits a key for each entry, and takes many times as long.

    Args:
        first: standard normals to propose first. Nearly all are accepted.
    """
    d = df.clip(min=2) / 2 - 1 / 3

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        count, found = state
        uniform = partial(jax.random.uniform, jax.random.fold_in(key, count), minval=-1.0)
        u = uniform((2, len(df))) if first is None else uniform((len(df), 2)).T
        x = lax.erf_inv(u[0]) * 2**0.5
        x = x if first is None else jnp.where(count == keys.FIRST_ATTEMPT, first, x)
        step = x / (9 * d) ** 0.5
        growth = step * (3 + step * (3 + step))  # (1 + step)^3 - 1, without cancellation
        accept = jnp.abs(u[1]) < jnp.exp(x**2 / 2 + d * (3 * jnp.log1p(step) - growth))
        value = jnp.where(df == 1, x**2, jnp.where(accept, 2 * d * (1 + growth), 0))
        return count + 1, jnp.where(found > 0, found, jnp.where(value < np.inf, value, 0))

    start = (jnp.uint32(keys.FIRST_ATTEMPT), jnp.zeros(len(df)))
    return lax.while_loop(lambda state: jnp.min(state[1]) <= 0, attempt, start)[1]
