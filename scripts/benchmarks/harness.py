"""What a benchmark row is, and how it is timed."""

import json
import resource
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

ROWS: dict[str, Callable[[], Race]] = {}
NEW: set[str] = set()  # the rows that the first release cannot run


class Timed(NamedTuple):
    """An answer from a runner that times itself: R, or a loop scaled from fewer replications."""

    seconds: float
    answer: Any


@dataclass
class Race:
    """One job, done by jaxavg and by each peer. Every runner returns a finished answer."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]] = field(default_factory=dict)
    agree: Callable[[Any, Any], Any] | None = None  # (ours, a peer's): raises if they differ
    warm: bool = True  # False for a whole command, which is timed once
    errors: Callable[[Any], Any] | None = None  # the standard errors in jaxavg's answer


def row(name: str, new: bool = False, **arguments: Any) -> Callable:
    """Register the decorated function, called with `arguments`, as the row `name`."""

    def register(build: Callable[..., Race]) -> Callable[..., Race]:
        ROWS[name] = partial(build, **arguments)
        NEW.update([name] * new)
        return build

    return register


def rscript(code: str) -> Any:
    """Run R code that ends by printing JSON."""
    result = subprocess.run(["Rscript", "-e", code], stdout=subprocess.PIPE, check=True)
    return json.loads(result.stdout)


def within_error(ours: Any, theirs: Any) -> None:
    """Check two Monte Carlo answers, each a pair of means and their standard errors."""
    gap = np.abs(np.ravel(ours[0]) - np.ravel(theirs[0]))
    assert np.all(gap < 5 * np.hypot(np.ravel(ours[1]), np.ravel(theirs[1]))), (ours, theirs)


def once(run: Callable[[], Any]) -> Timed:
    start = time.perf_counter()
    answer = run()
    return answer if isinstance(answer, Timed) else Timed(time.perf_counter() - start, answer)


def typical(run: Callable[[], Any]) -> Timed:
    """The median of the runs that start within a second, or of three if they start within five."""
    start, runs = time.perf_counter(), []
    while not runs or time.perf_counter() - start < (1 if len(runs) >= 3 else 5):
        seconds, answer = once(run)
        runs.append(seconds)
    return Timed(statistics.median(runs), answer)


def fastest(run: Callable[[], Any]) -> Timed:
    """With BLAS's threads or without, since they can slow a small job many times over."""
    threaded = typical(run)
    with threadpool_limits(1):
        return min(threaded, typical(run), key=lambda timed: timed.seconds)


class Measured(NamedTuple):
    first: float
    warm: float | None
    peak: float  # gigabytes
    errors: np.ndarray | None
    peers: dict[str, float]


def measure(name: str, with_peers: bool) -> Measured:
    """Time one row. Call it in a fresh process, so that the first call and memory are its own."""
    race = ROWS[name]()
    first = once(race.ours)
    warm = typical(race.ours).seconds if race.warm else None
    peak = max(
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    peers = {}
    for label, run in race.peers.items() if with_peers else ():
        peers[label], answer = fastest(run)
        if race.agree:
            race.agree(first.answer, answer)
    errors = np.asarray(race.errors(first.answer)) if race.errors else None
    return Measured(first.seconds, warm, peak / 2**20, errors, peers)


def is_first_release() -> bool:
    import jaxavg

    return not hasattr(jaxavg, "use_cache")
