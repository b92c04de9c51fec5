"""The default folds of cross-validation."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def deal_folds(count: int, rows: int, weight: Array | None = None) -> Array:
    """(rows,) each row's fold, from 0 to count - 1.

    Each block of `count` rows of positive weight is dealt to the folds by a fixed pseudo-random
    permutation of its own. So the folds are balanced at every n, follow no period in the data, and
    a row's fold does not depend on the rows after it.
    """
    # NumPy never changes RandomState's stream, as it may that of its newer generators.
    draws = np.random.RandomState(0).random_sample((-(-rows // count), count))
    dealt = jnp.asarray(draws.argsort(axis=1).ravel()[:rows].astype(np.int32))
    return dealt if weight is None else dealt[jnp.cumsum(weight > 0) - 1]
