"""The folds of cross-validation."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.arguments import require_count
from jaxavg.backend.pytrees import is_traced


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


def folds_of(folds: Any, rows: int, weight: Array | None) -> Array:
    """(rows,) each row's label, from a `folds` argument."""
    if np.ndim(folds) == 0:
        return deal_folds(folds, rows, weight)
    if np.shape(folds) != (rows,):
        raise ValueError(f"folds has {np.size(folds)} numbers, but X has {rows} rows.")
    return jnp.asarray(folds)


def fold_labels(folds: Any) -> tuple[float, ...]:
    """Check a `folds` argument, which is a count or a label for each row, and list its labels."""
    if is_traced(folds):
        raise ValueError("folds sets how many fits there are, so it cannot be traced: use NumPy.")
    if np.ndim(folds) == 0:
        require_count("folds", folds, 2)
        return tuple(range(folds))
    labels = np.unique(folds)
    if np.ndim(folds) > 1 or len(labels) < 2 or not np.all(np.isfinite(labels)):
        raise ValueError("folds must hold a finite fold number per row, and two folds or more.")
    return tuple(labels.tolist())
