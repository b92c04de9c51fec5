"""A replication's key, and the keys that branch off it.

A DGP draws from the replication's key itself. The others have a number folded in.
fold_in(key, i) has the bits of the key's i-th normal, so those numbers lie far above any size.
"""

import jax
import numpy as np
from jax import Array

ROTATION = np.uint32(2**31)
ERRORS = np.uint32(2**31 + 1)  # those that are not among the normal columns
FIRST_ATTEMPT = np.uint32(2**31 + 2)  # of a rejection sampler, which counts up from here
ESTIMATORS = np.uint32(3 * 2**30)
SCRAMBLES = np.uint32(2**31)  # is folded into the study's key, above every replication's index


def replication_key(key: Array, index: Array | int) -> Array:
    """It depends on the study's key and the replication's index alone."""
    return jax.random.fold_in(key, index)
