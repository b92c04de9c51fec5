"""JAX's settings and the compiler's options."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import jax

# No result depends on these beyond rounding.
_CPU_OPTIONS: dict[str, Any] = {
    # Each core has its own chunk, so splitting single operations over cores only adds waiting.
    # One kernel for a small loop takes a fifth of the compile time, and gains nothing on a batch.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,small-while-loop-hoisting",
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 2,  # 3 compiles for a third longer, and gains at most 6%
}
# Tuning gains about a tenth, but can take minutes. Triton's products do not compile without it.
_GPU_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep GPUs from rounding products to TF32. CPUs never do, and asking slows them down."""
    with jax.default_matmul_precision(None if on_cpu() else "highest"):
        yield


@cache
def jit_for_chunks(function: Callable) -> jax.stages.Wrapped:
    """`jax.jit`, with the options that suit a large batch of small problems."""
    flags = os.environ.get("XLA_FLAGS", "")  # the user's own choices come first
    suited = _CPU_OPTIONS if on_cpu() else _GPU_OPTIONS
    return jax.jit(function, compiler_options={k: v for k, v in suited.items() if k not in flags})


class DrawSettings(NamedTuple):
    """The settings that decide which numbers a key gives. A thread may have its own."""

    float64: bool
    partitionable: bool

    @classmethod
    def current(cls) -> DrawSettings:
        return cls(jax.enable_x64.value, jax.threefry_partitionable.value)

    @contextmanager
    def applied(self) -> Iterator[None]:
        with jax.enable_x64(self.float64), jax.threefry_partitionable(self.partitionable):
            yield


def kind_of_key(key: jax.Array) -> str:
    """The name of its generator."""
    kind = str(jax.random.key_impl(key))
    is_legacy = kind == "threefry2x32" and not DrawSettings.current().partitionable
    return f"{kind}, not partitionable" if is_legacy else kind


def draws_start_alike(key: jax.Array) -> bool:
    """Whether a longer array drawn from it begins with the numbers of a shorter one."""
    return kind_of_key(key) == "threefry2x32"


def depends_on_batch(key: jax.Array) -> bool:
    """Whether vmap changes its draws: XLA's own generator draws a whole batch from one key."""
    return "rbg" in kind_of_key(key)
