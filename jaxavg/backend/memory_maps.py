"""Evict compiled programs before they use up the process's memory maps.

Linux allows 65,530 by default, a program takes up to 1,000, and XLA crashes when there are none.
"""

import sys
import time
from pathlib import Path

import jax
from jax.extend import core

from jaxavg.backend.jaxprs import equations

_PER_PROGRAM = 1500  # with room to spare
_EQUATIONS = 3000  # that a program of that many maps has at least
_RESERVE = 2  # programs that may be compiled between two counts
_INTERVAL = 0.2  # seconds between counts: less than any compile, and much more than a count

_next_count = 0.0
_after_eviction = 0


def make_room(programs: int = 1) -> int:
    """Evict if there is no room for this many more programs. Returns how many there is room for."""
    global _next_count, _after_eviction
    if sys.platform != "linux" or (programs == 1 and time.monotonic() < _next_count):
        return programs
    limit, used = int(Path("/proc/sys/vm/max_map_count").read_text()), _count()
    # Evicting again gains nothing while the maps that are in use are not JAX's.
    if (
        limit - used < (programs + _RESERVE) * _PER_PROGRAM
        and used > _after_eviction + _PER_PROGRAM
    ):
        jax.clear_caches()
        used = _after_eviction = _count()
    _after_eviction = min(_after_eviction, used)
    _next_count = time.monotonic() + _INTERVAL
    return max(1, min(programs, (limit - used) // _PER_PROGRAM - _RESERVE))


def room_taken(jaxpr: core.Jaxpr) -> int:
    """How many of `make_room`'s programs this one counts as."""
    return 1 + sum(1 for _ in equations(jaxpr)) // _EQUATIONS


def _count() -> int:
    return Path("/proc/self/maps").read_bytes().count(b"\n")
