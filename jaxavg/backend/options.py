"""What differs between a CPU and a GPU. No result depends on it beyond rounding."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep GPUs from rounding products to TF32. CPUs never do, and asking slows them down."""
    with jax.default_matmul_precision(None if on_cpu() else "highest"):
        yield
