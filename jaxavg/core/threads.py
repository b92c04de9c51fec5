"""Which threads do the work."""

from contextlib import AbstractContextManager
from functools import cache

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import get_opaque_trace_state
from threadpoolctl import ThreadpoolController

SPLIT_OVER_CORES = "cpu-parallel-task-assigner"  # XLA's pass that shares out single operations
# With this scheduler, too few operations are ready at once for XLA to hand some to a worker.
ONE_CORE = {
    "xla_disable_hlo_passes": SPLIT_OVER_CORES,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_UNTRANSFORMED = get_opaque_trace_state()


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (jaxlib's LAPACK, which must be loaded to be found)

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager:
    """BLAS and XLA each start a thread per core, and BLAS's spin while XLA's have work to do."""
    return _controller().limit(limits=1, user_api="blas")


def in_callers_thread(x: Array) -> Array:
    """`x`, from a program that JAX does not hand to a worker, whose waking takes 40 microseconds.

    JAX runs a program with a host callback in the caller's thread. XLA drops the callback itself.
    """
    return jnp.where(False, jax.pure_callback(lambda x: x, x, x), x)


def may_use_callers_thread() -> bool:
    """Not within a user's program, and not with a compilation cache, which skips callbacks."""
    return (
        get_opaque_trace_state() == _UNTRANSFORMED
        and jax.config.jax_compilation_cache_dir is None  # type: ignore[attr-defined]
        and jax.default_backend() == "cpu"
    )
