"""What all parts of one search share: its experiment, randomness, threads and counts."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock

import numpy as np
from jax import Array

from jaxavg.backend import devices
from jaxavg.backend.pytrees import is_traced
from jaxavg.backend.threads import one_blas_thread, workers
from jaxavg.leastsq.status import Status
from jaxavg.montecarlo.chunks import footprint
from jaxavg.montecarlo.derivative import plain_terms
from jaxavg.montecarlo.experiment import Experiment, check_reps, key_of_seed
from jaxavg.montecarlo.hidden_intercept import refuse_hidden_intercept
from jaxavg.montecarlo.progress import progress_bar
from jaxavg.montecarlo.replication import trace_replication

_FEWEST = 1024  # replications, or 32 steps of 32. With fewer, a step would be mostly noise
_SIDE_BY_SIDE = 8  # points in one call, which share the cost of the draws
_COPIES = 4  # of a replication's arrays that a gradient needs, for two replications at least


@dataclass
class Search:
    experiment: Experiment
    reps: int
    rng: np.random.Generator  # of the starts, and of the keys of the draws
    width: int  # points that are evaluated side by side
    submit: Callable[..., Future]
    show: Callable[[int], object]  # takes the number of fits so far
    fits: int = 0
    tried: int = 0  # points at which the risk was measured
    unsound: int = 0  # those of them at which a replication failed
    status: Status = Status.OK  # the largest seen
    _lock: Lock = field(default_factory=Lock)

    @property
    def per_step(self) -> int:
        """Replications: about the root of `reps`. Sobol points are most even in powers of two."""
        return 2 ** int(np.log2(self.reps) / 2)

    @property
    def final_steps(self) -> int:
        """As many as hold `reps` replications."""
        return -(-self.reps // self.per_step)

    @property
    def reason(self) -> str:
        """Why replications failed."""
        return self.status.message or "A metric was NaN or infinite."

    def record(self, risks: int, status: Status) -> None:
        """From any thread: so many risks have had a step's replications, with this worst status."""
        with self._lock:
            self.fits += risks * self.per_step
            self.status = max(self.status, status)
            self.show(self.fits)

    def new_key(self) -> Array:
        return key_of_seed(int(self.rng.integers(2**32)))


@contextmanager
def searching(experiment: Experiment, reps: int, seed: int, progress: bool) -> Iterator[Search]:
    """From a user's arguments, which it checks."""
    check_reps(reps)
    key = key_of_seed(seed)
    refuse_transformed((experiment, key))
    refuse_hidden_intercept([experiment.dgp], key)
    bytes_each = _COPIES * footprint(trace_replication(plain_terms, experiment, key))
    width = _SIDE_BY_SIDE if devices.cases_in_memory(bytes_each) >= _SIDE_BY_SIDE else 1
    with (
        one_blas_thread(),
        workers(devices.running_threads(width * bytes_each)) as submit,
        progress_bar(None, 0, progress) as show,
    ):
        rng = np.random.default_rng(seed)
        yield Search(experiment, max(int(reps), _FEWEST), rng, width, submit, show)


def refuse_transformed(arguments: object) -> None:
    if is_traced(arguments):
        raise ValueError("A search cannot run under jit, vmap or grad: use `risk`.")
