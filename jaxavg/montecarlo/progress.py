"""How far a study has come: a bar in a terminal or notebook, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
lazy from tqdm import tqdm

from jaxavg.montecarlo.results import Results

_LINE_INTERVAL = 30  # seconds: a log shows that the run lives, and a day fits in 3,000 lines


@contextmanager
def progress_of(results: Results, reps: int, shown: bool) -> Iterator[Callable[[], object]]:
    """A function to call when the results have grown."""
    cells, estimators = results.status.shape

    def fits() -> int:
        return int(results.done.sum()) * estimators

    with progress_bar(int(reps) * cells * estimators, fits(), shown) as show:
        yield lambda: show(fits())


@contextmanager
def progress_bar(total: int | None, initial: int, shown: bool) -> Iterator[Callable[[int], object]]:
    """A function to call with the number of fits so far. A search does not know their `total`."""
    style = {"total": total, "initial": initial, "unit": " fits", "unit_scale": True}
    start = last_line = time.monotonic()

    def print_line(fits: int) -> None:
        nonlocal last_line
        if (now := time.monotonic()) >= last_line + _LINE_INTERVAL:
            line = tqdm.format_meter(fits, elapsed=now - start, ncols=0, **style)
            print(line, file=sys.stderr, flush=True)
            last_line = now

    if not shown or jax.process_index() > 0 or sys.stderr is None:
        yield lambda fits: None
    elif sys.stderr.isatty() or "ipykernel" in sys.modules:
        with tqdm(leave=False, **style) as bar:
            yield lambda fits: bar.update(fits - bar.n)
    else:
        yield print_line
