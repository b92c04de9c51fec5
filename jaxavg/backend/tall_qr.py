"""QR of a tall matrix, without a copy of it."""

import jax.numpy as jnp
from jax import Array, lax

from jaxavg.backend.batching import looped

_BLOCK = 2048  # rows per QR call: they stay in cache


def compress_rows(X: Array) -> Array:
    """At most p rows with the inner products of X (n, p): the R of its QR, a block at a time."""
    n, p = X.shape
    qr = looped(lambda A: jnp.linalg.qr(A, mode="r"))
    block = max(_BLOCK, 4 * p)
    if n <= block:
        return qr(X)

    def absorb(i: Array, r: Array) -> Array:
        rows = lax.dynamic_slice_in_dim(flat, i * block * p, block * p)
        return qr(jnp.concatenate([r.ravel(), rows]).reshape(-1, p))

    flat = X.ravel()  # or XLA copies all of X into LAPACK's column order
    first = qr(jnp.concatenate([jnp.zeros(p * p), flat[(n - n % block) * p :]]).reshape(-1, p))
    return lax.fori_loop(0, n // block, absorb, first)
