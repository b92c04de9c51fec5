"""Monte Carlo answers to a stated standard error: that of 100,000 independent draws."""

import numpy as np

from benchmarks.harness import Timed, is_first_release, once, within_error

INDEPENDENT = 100_000
TO_THE_ERROR = "to the standard error of 100,000 independent draws"
_NOISE = 1.1  # in a median ratio of standard errors


def to_the_error(run, reps, timed=10_000):
    """A runner of `run(reps)`. The first release needs 100,000, and is scaled up from `timed`."""

    def scaled():
        first, again = (once(lambda: run(timed)) for _ in range(2))
        return Timed(first.seconds + again.seconds * (INDEPENDENT / timed - 1), first.answer)

    return scaled if is_first_release() else lambda: run(reps)


def as_precise(ours, theirs, draws):
    """Check two pairs of means and standard errors. Theirs rests on so many independent draws."""
    within_error(ours, theirs)
    ratio = np.median(np.ravel(ours[1]) / np.ravel(theirs[1])) * (INDEPENDENT / draws) ** 0.5
    assert ratio < _NOISE, f"the standard errors are {ratio:.2f} times the target"
