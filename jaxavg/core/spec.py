"""The static description of a regression: intercept, kept columns, groups and family."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxavg.core.family import FAMILIES
from jaxavg.core.pytree import require_choice


@dataclass(frozen=True)
class Spec:
    """Estimators see columns in *factor order*: the kept ones, then each free term's in a run."""

    p: int
    intercept: bool
    kept: tuple[int, ...]
    terms: tuple[tuple[int, ...], ...]  # the columns of each term that may enter or leave
    grouped: bool  # whether the user gave groups
    family: str

    @classmethod
    def build(
        cls,
        p: int,
        intercept: bool = True,
        keep: Any = (),
        groups: Any = None,
        family: str = "gaussian",
    ) -> "Spec":
        require_choice("family", family, FAMILIES)
        labels = range(p) if groups is None else tuple(as_list(groups))
        if len(labels) != p:
            raise ValueError(f"groups has {len(labels)} labels, but X has {p} columns.")
        keep = tuple(as_list(keep))
        for j in keep:
            if isinstance(j, bool) or not isinstance(j, int | np.integer) or not -p <= j < p:
                raise ValueError(f"keep takes column indices from 0 to {p - 1}, but holds {j!r}.")
        return _spec(labels, bool(intercept), keep, groups is not None, family)

    @cached_property
    def order(self) -> np.ndarray:
        """(p,) the user's index of each column in factor order."""
        return np.array([*self.kept, *(j for term in self.terms for j in term)], dtype=int)

    @cached_property
    def term_of(self) -> np.ndarray:
        """(p,) the term of each column in factor order, and -1 for kept columns."""
        sizes = [len(self.kept), *map(len, self.terms)]
        return np.repeat(np.arange(-1, len(self.terms)), sizes)

    @property
    def reorders(self) -> bool:
        return bool(np.any(self.order != np.arange(self.p)))

    def arrange(self, array: Any) -> Any:
        """Put the last axis, in the user's order, into factor order."""
        return _permute(array, self.order)

    def restore(self, array: Any) -> Any:
        """Put the last axis, in factor order, back into the user's order."""
        return _permute(array, np.argsort(self.order))


@lru_cache(maxsize=64)
def _spec(labels: Sequence, intercept: bool, keep: tuple, grouped: bool, family: str) -> Spec:
    terms: dict[Any, list[int]] = {}
    for j, label in enumerate(labels):
        terms.setdefault(label, []).append(j)
    kept = sorted(j for label in {labels[j] for j in keep} for j in terms.pop(label))
    free = tuple(map(tuple, terms.values()))
    return Spec(len(labels), intercept, tuple(kept), free, grouped, family)


def _permute(array: Any, order: np.ndarray) -> Any:
    runs = np.split(order, np.flatnonzero(np.diff(order) != 1) + 1)
    if len(runs) == 1:
        return array
    if isinstance(array, np.ndarray) or len(runs) > 16:
        return array[..., order]
    # A gather would copy a large X several times over.
    return jnp.concatenate([array[..., run[0] : run[-1] + 1] for run in runs], axis=-1)


def as_list(values: Any) -> list:
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, Iterable) else [values]
