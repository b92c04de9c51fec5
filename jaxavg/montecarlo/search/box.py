"""The numbers of a DGP or an estimator that a search may move, and where it starts."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxavg.dgps.base import built, is_dgp
from jaxavg.montecarlo.search.bounds import Bounds, leaf_names, read_bounds
from jaxavg.montecarlo.search.search import refuse_transformed

_SMALLEST_SCALE = 1 / 1000  # of the box. Risk changes within a few standard errors of beta = 0
_LEAST_REACH = 1 / 5000  # of the box, so that a climb can leave a point where every entry is 0
_PROBES = 64  # random corners, and as many starts. Each takes up to a millisecond to check
_OPEN_REACH = 1 / 5  # of an open entry's width: a network's weights need short steps


@dataclass(frozen=True, eq=False)
class Box:
    """A point of the box is a vector of its d free entries."""

    owner: Any  # the DGP or the estimator, with every named entry moved into the box
    places: tuple[int, ...]  # of the owner's leaves that have a free entry
    free: np.ndarray  # (d,) the position of each, if those leaves are laid end to end
    lower: np.ndarray  # (d,) infinite where open
    upper: np.ndarray
    argument: str  # the one that gave the bounds

    @classmethod
    def of(cls, owner: Any, bounds: Bounds, argument: str) -> Box:
        """From a user's bounds, which it checks."""
        refuse_transformed(owner)
        owner, limits = read_bounds(owner, bounds, argument)
        leaves, structure = jax.tree.flatten(owner)
        for place, (lower, upper) in limits.items():
            leaves[place] = np.fmin(np.fmax(leaves[place], lower), upper)
        places = tuple(place for place in sorted(limits) if np.less(*limits[place]).any())
        if not places:
            raise ValueError(
                f"{argument} leaves nothing to search, for its bounds are equal. Give (lower, "
                "upper), each one number or an array of the field's shape."
            )
        lower, upper = np.hstack([limits[place].reshape(2, -1) for place in places])
        free = np.flatnonzero(lower < upper)
        owner = _checked(jax.tree.unflatten(structure, leaves), argument)
        box = cls(owner, places, free, lower[free], upper[free], argument)
        box.check(box._probes())
        return box

    @property
    def given(self) -> np.ndarray:
        """The owner's own point."""
        return np.hstack([np.ravel(leaf) for leaf in self.leaves])[self.free].astype(float)

    @property
    def zero(self) -> np.ndarray:
        """The point nearest to 0."""
        return np.clip(0, self.lower, self.upper)

    @property
    def names(self) -> list[str]:
        """Of the entries, as in "beta[0]"."""
        of_leaves = leaf_names(self.owner)
        names = [
            of_leaves[place] + (str(list(index)) if index else "")
            for place, leaf in zip(self.places, self.leaves, strict=True)
            for index in np.ndindex(np.shape(leaf))
        ]
        return [names[position] for position in self.free]

    def at(self, point: np.ndarray) -> Any:
        """The DGP or the estimator at this point. An invalid one raises."""
        leaves, structure = jax.tree.flatten(self.owner)
        entries = np.hstack([np.ravel(leaf) for leaf in self.leaves]).astype(float)
        entries[self.free] = np.clip(point, self.lower, self.upper)
        parts = np.split(entries, np.cumsum([np.size(leaf) for leaf in self.leaves])[:-1])
        for place, part in zip(self.places, parts, strict=True):
            leaves[place] = part.reshape(np.shape(leaves[place]))
        return _checked(jax.tree.unflatten(structure, leaves), self.argument)

    def check(self, points: np.ndarray) -> None:
        for point in points:
            self.at(point)

    def scatter(self, centre: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, d) starts at many scales, since most of a wide box is a plateau.

        Each field of a start is uniform over the whole box, or over a part of it around `centre`
        or around 0. Half of the starts then keep some entries of `centre`, or turn their sign, and
        half set some to 0: the risk has a local maximum for each pattern of signs and zeros.
        """
        shape, field = (count, len(centre)), self.field
        by_field = count, field.max() + 1
        share = _SMALLEST_SCALE ** rng.uniform(-1 / 4, 1, by_field).clip(0)  # a fifth are 1
        scale = share[:, field] * self._width(centre)
        anchor = np.where(rng.random(by_field)[:, field] < 1 / 2, centre, self.zero)
        starts = rng.uniform(
            (anchor - scale).clip(self.lower), (anchor + scale).clip(None, self.upper)
        )

        kept_share, turned_share = rng.uniform(-1, 1, (count, 1)), rng.random((count, 1)) ** 2 / 2
        turned = np.where(rng.random(shape) < turned_share, -centre, centre)
        is_kept = rng.random(shape) < np.sqrt(kept_share.clip(0))
        is_zero = rng.random(shape) < rng.uniform(-1, 1, (count, 1)) * (1 - 1 / len(centre))
        return np.select([is_zero, is_kept], [0.0, turned], starts).clip(self.lower, self.upper)

    def reach(self, points: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        """(points, d) the distance over which the risk is likely to change, for each entry.

        That is the entry's distance from the anchor, or its field's typical one if that is more.
        """
        distance = abs(points - anchors)
        same_field = self.field == np.unique(self.field)[:, None]
        typical = np.sqrt(distance**2 @ same_field.T / same_field.sum(axis=1)) @ same_field
        width, is_open = self._width(points), np.isinf(self.lower) & np.isinf(self.upper)
        reach = np.maximum(distance, typical).clip(_LEAST_REACH * width, width)
        return np.where(is_open, _OPEN_REACH * width, reach)

    def distinct(self, points: np.ndarray, count: int, near: float) -> np.ndarray:
        """The first `count` that are not within this share of their reach of an earlier one.

        If there are too few, they repeat.
        """
        radius = near * self.reach(points, self.zero)
        kept: list[int] = []
        for place, point in enumerate(points):
            if not (abs(points[kept] - point) <= radius[place]).all(axis=1).any():
                kept.append(place)
        return points[np.resize(kept, count)]

    @property
    def leaves(self) -> list[np.ndarray]:
        """The owner's arrays that have a free entry."""
        leaves = jax.tree.leaves(self.owner)
        return [leaves[place] for place in self.places]

    @property
    def field(self) -> np.ndarray:
        """(d,) the number of the leaf that holds each entry."""
        return np.repeat(range(len(self.places)), list(map(np.size, self.leaves)))[self.free]

    def _probes(self) -> np.ndarray:
        """Points that show an invalid box before any work is done: corners, and typical starts."""
        rng, d = np.random.default_rng(0), len(self.free)
        is_upper = np.vstack([np.zeros(d), np.ones(d), rng.integers(2, size=(_PROBES, d))])
        corners = np.where(is_upper, self.upper, self.lower)
        corners = np.where(np.isfinite(corners), corners, self.given)
        return np.vstack([corners, self.scatter(self.given, _PROBES, rng)])

    def _width(self, points: np.ndarray) -> np.ndarray:
        """Of each entry. Where the box is open, the size of its value, and at least 1."""
        width = self.upper - self.lower
        return np.where(np.isfinite(width), width, np.maximum(abs(points), 1))


def _checked(owner: Any, argument: str) -> Any:
    """Built again from its fields, so that its class checks them."""

    def rebuilt(node: Any) -> Any:
        if not dataclasses.is_dataclass(node) or isinstance(node, type):
            return node
        parts, structure = jax.tree.flatten(
            node, lambda part: part is not node and dataclasses.is_dataclass(part)
        )
        if jax.tree_util.treedef_is_leaf(structure):
            return node
        return dataclasses.replace(jax.tree.unflatten(structure, map(rebuilt, parts)))

    try:
        owner = rebuilt(owner)
        if is_dgp(owner):
            built(owner)  # which checks the values that `build` passes on
    except ValueError as error:
        raise ValueError(
            f"The box of `{argument}` holds an invalid {type(owner).__name__}, so narrow its "
            f"bounds: {error}"
        ) from None
    return owner
