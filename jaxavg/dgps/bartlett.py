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

    The numbers that matter come from `point`: the errors' columns and the diagonal. There is `room`
    for more than k regressors, whose rows and columns are 0. Every list of draws here has the
    regressors last and in order, so that no number depends on that room.
    """
    regressor, error = np.arange(room), room + np.arange(errors)
    corner = room + np.array(np.triu_indices(errors))
    in_row = np.column_stack([np.tile(error, (room, 1)), regressor])
    rows, columns = np.hstack([corner, [regressor.repeat(errors + 1), in_row.ravel()]])
    # The first dimensions are the most even, so those after the corner's go a column at a time.
    later = len(corner.T) + regressor[:, None] + k * np.arange(errors + 1)
    even = sobol.normals(point, jnp.append(np.arange(len(corner.T)), later))

    on_diagonal = rows == columns
    is_real = jnp.append(regressor < k, np.ones(errors, bool))
    before = jnp.append(jnp.minimum(regressor, k), k + np.arange(errors))
    diagonal = jnp.sqrt(chi_square(key, n - before[rows[on_diagonal]], even[on_diagonal]))
    other_columns, other_rows = np.tril_indices(room, -1)
    others = barrier(jax.random.normal(key, (len(other_rows),)))

    place = np.zeros((room + errors,) * 2, int)
    place[rows, columns] = 1 + np.arange(len(even))
    place[rows[on_diagonal], columns[on_diagonal]] = 1 + len(even) + np.arange(len(diagonal))
    place[other_rows, other_columns] = 1 + len(even) + len(diagonal) + np.arange(len(others))
    numbers = jnp.concatenate([jnp.zeros(1), even, diagonal, others])
    return numbers[place * (is_real[:, None] & is_real)]


def dimensions(k: int, errors: int) -> int:
    """How many of a point's coordinates `sobol_factor` takes."""
    return (errors + 1) * k + errors * (errors + 1) // 2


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
