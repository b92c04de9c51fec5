"""Where the difference between two risks changes sign, along one parameter.

A scan of the range finds two points of opposite signs, and finer scans close in until the noise
stops them. A last one, on new draws, gives the root by interpolation. Its standard error is that
of the difference there, over its slope.

A difference that is within its noise has no sign. That matters on a plateau, where two estimators
agree in every replication: an end of the range that lies there has the sign that leads up to it.
"""

from typing import NamedTuple

import numpy as np

from jaxavg.backend.linalg import eps
from jaxavg.montecarlo.search.scores import standard_error
from jaxavg.montecarlo.search.surface import Surface

_EVEN = 24  # points of the first scan that are evenly spaced
_NEAR_ZERO = np.geomspace(1e-4, 1 / 16, 8)  # and others, at these shares of the range from 0
_FINE = 8  # points in a later scan
_SCANS = 8  # at most. Each narrows the range at least by half, and mostly to a seventh
_STEPS = 32  # in each scan but the last
_STANDARD_ERRORS = 4  # that a difference must exceed to have a sign, for many points are tested


class Scan(NamedTuple):
    points: np.ndarray  # (points,) in order
    by_step: np.ndarray  # (points, steps) independent terms, whose mean is the difference
    rounding: np.ndarray  # (points,) a smaller difference is a tie
    failed: np.ndarray  # (points,) replications

    @classmethod
    def of(cls, surface: Surface, points: np.ndarray, steps: int) -> Scan:
        surface.box.check(points[:, None])
        risks, failed = surface.measure(points[:, None], steps)
        a, b = np.moveaxis(risks[:, :, 0], -1, 0)
        return cls(points, a - b, eps() ** 0.75 * (abs(a) + abs(b)).mean(axis=1), failed)

    @property
    def difference(self) -> np.ndarray:
        return self.by_step.mean(axis=1)

    @property
    def se(self) -> np.ndarray:
        return standard_error(self.by_step)

    @property
    def signs(self) -> np.ndarray:
        """0 within the noise, and where a replication failed."""
        is_clear = abs(self.difference) > _STANDARD_ERRORS * self.se + self.rounding
        return np.where(is_clear & (self.failed == 0), np.sign(self.difference), 0)

    @property
    def brackets(self) -> np.ndarray:
        """(changes of sign, 2) the nearest points with a sign on either side of each."""
        points, signs = self.points[self.signs != 0], self.signs[self.signs != 0]
        changes = np.flatnonzero(np.diff(signs))
        return np.column_stack([points[changes], points[changes + 1]])


class Root(NamedTuple):
    value: float
    se: float
    settled: bool  # whether the last scan changed sign too
    scans: list[Scan]


def find_root(surface: Surface) -> Root:
    """The first, if there are several. The surface's box has one entry."""
    box = surface.box
    (lower,), (upper,) = box.lower, box.upper
    near_zero = box.zero + (upper - lower) * np.append(_NEAR_ZERO, -_NEAR_ZERO)
    points = np.union1d(np.linspace(lower, upper, _EVEN), near_zero.clip(lower, upper))
    scans = [Scan.of(surface, points, _STEPS)]
    _require_two_signs(surface, scans[0])

    lower, upper = scans[0].brackets[0]
    for _ in range(_SCANS):
        scans.append(scan := Scan.of(surface, np.linspace(lower, upper, _FINE), _STEPS))
        if not len(scan.brackets):
            break
        width, (lower, upper) = upper - lower, scan.brackets[0]
        if upper - lower > width / 2:
            break
    last = Scan.of(surface, np.linspace(lower, upper, _FINE), surface.search.final_steps)
    if not np.isfinite(last.difference).all():
        raise ValueError(
            f"The risks cross between {box.names[0]} = {lower:.4g} and {upper:.4g}, but are "
            f"undefined there. {surface.search.reason}"
        )
    return Root(*_interpolate(last), [*scans, last])


def _interpolate(scan: Scan) -> tuple[float, float, bool]:
    """The root, its standard error, and whether it lies among the points."""
    x, difference = scan.points, scan.difference
    changes = np.flatnonzero(np.diff(np.sign(difference)))
    if not len(changes):
        return x[abs(difference).argmin()], x[-1] - x[0], False
    left = changes[len(changes) // 2]
    share = difference[left] / (difference[left] - difference[left + 1])
    noise = standard_error((1 - share) * scan.by_step[left] + share * scan.by_step[left + 1])
    # The slope between two neighbours would be mostly noise where the loss jumps.
    first, last = max(int(changes[0]) - 1, 0), min(int(changes[-1]) + 2, len(x) - 1)
    slope = (difference[last] - difference[first]) / (x[last] - x[first])
    return x[left] + share * (x[left + 1] - x[left]), float(noise / abs(slope)), True


def _require_two_signs(surface: Surface, scan: Scan) -> None:
    name, signs = surface.box.names[0], scan.signs[scan.signs != 0]
    if len(signs) and signs[0] != signs[-1]:
        return
    ends = " and ".join(
        f"{scan.difference[i]:.3g} (se {scan.se[i]:.2g}) at {name} = {scan.points[i]:.4g}"
        for i in (0, -1)
    )
    if len(scan.brackets):
        lower, upper = scan.brackets[0]
        remedy = f"They cross more than once between them: try ({lower:.4g}, {upper:.4g})."
    elif scan.failed.any():
        remedy = f"A point at which a replication failed has no sign. {surface.search.reason}"
    else:
        remedy = "Widen the range, or raise reps if a difference is within its noise."
    raise ValueError(
        f"The ends of the range of {name} do not differ in sign: the risk of a less that of b is "
        f"{ends}. {remedy}"
    )
