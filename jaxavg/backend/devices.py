"""How much work suits the devices at a time, and how they share it."""

import os
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxavg.backend.options import full_precision, jit_for_chunks, on_cpu

# Sizes in bytes are those of a program's largest array. It holds several such arrays at once.
_CACHED_BYTES = 2**23  # on a CPU, a chunk's working set then stays in cache
_CPU_BYTES = 2**27  # for one program, whose cells share work although they overflow the cache
_THREADS_BYTES = 2**28  # for all such programs that run at once, which then take about 1.5 GB
_CPU_CHUNK = 2048  # replications: more gain nothing
_CPU_CHUNKS_PER_CALL = 8  # each call gets fresh pages, which can cost as much as one chunk's work
_GPU_SHARE = 24  # of its memory, which leaves room for a gradient
_GPU_CHUNK = 2**20
_SUM_BLOCK = 1024
_CPU_WORK, _GPU_WORK = 4e8, 4e10


def _memory_budget() -> int:
    if on_cpu():
        return _CPU_BYTES
    return jax.local_devices()[0].memory_stats()["bytes_limit"] // _GPU_SHARE


def cases_in_memory(bytes_each: int) -> int:
    """How many cases of this size one program may hold, and at least 1."""
    return max(_memory_budget() // bytes_each, 1)


def quickest_chunk(bytes_each: int, total: int) -> int:
    """How many of `total` cases of this size to take at once."""
    if on_cpu():
        return max(min(_CACHED_BYTES // bytes_each, _CPU_CHUNK), 1)
    # A power of two, so that few totals need a compile of their own.
    fitting = 1 << cases_in_memory(bytes_each).bit_length() - 1
    return min(fitting, _GPU_CHUNK, 1 << int(total - 1).bit_length())


def chunks_per_call() -> int:
    return _CPU_CHUNKS_PER_CALL if _is_one_cpu() else 1


def running_threads(chunk_bytes: int) -> int:
    """XLA spreads small operations poorly over cores, so each core takes whole chunks."""
    if not _is_one_cpu():  # devices that talk to each other must get their work in one order
        return 1
    cores = os.process_cpu_count() or 1
    fitting = max(_THREADS_BYTES // chunk_bytes, 1)
    return cores if chunk_bytes <= _CACHED_BYTES else min(cores, fitting)


def compiling_threads() -> int:
    """Processes tune GPU kernels together, so several must compile in one order."""
    return os.process_cpu_count() or 1 if jax.process_count() == 1 else 1


def blocks_of_sum(length: int) -> int:
    """How many blocks to add up apart: a GPU shares those among its cores, but not one long sum."""
    return 1 if length % _SUM_BLOCK else max(length // _SUM_BLOCK, 1)


def work_of_a_compile() -> float:
    """Replications times squared columns that take about half as long as compiling a study."""
    return _CPU_WORK if on_cpu() else _GPU_WORK


def on_every_device(f: Callable, *arguments: Any) -> Any:
    """`f(device's number, *arguments)` on each device, with the results joined on their first axis.

    Each device keeps its own part.
    """

    def on_device(*arguments: Any) -> Any:
        return f(lax.axis_index("devices"), *arguments)

    whole, split = PartitionSpec(), PartitionSpec("devices")
    run = jax.shard_map(on_device, mesh=_mesh(), in_specs=whole, out_specs=split, check_vma=False)
    return run(*arguments)


@cache
def gathered(f: Callable) -> Callable:
    """`f` compiled, for arguments that the devices share out. Each gets the whole result."""

    @wraps(f)
    @full_precision()
    def whole(*arguments: Any) -> Any:
        return lax.with_sharding_constraint(f(*arguments), NamedSharding(_mesh(), PartitionSpec()))

    return jit_for_chunks(whole)


def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), ("devices",))


def _is_one_cpu() -> bool:
    return on_cpu() and jax.device_count() == 1
