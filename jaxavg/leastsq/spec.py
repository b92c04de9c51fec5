"""The static description of a regression: intercept, kept columns, terms and family."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxavg.backend.arguments import require_choice, require_count
from jaxavg.leastsq.families import FAMILIES

_SLICES = 16  # runs of columns up to which slicing beats a gather, which copies X several times


class Margin(NamedTuple):
    """The term `term` is a candidate only beside the term `needs`, as an interaction is."""

    term: int
    needs: int
    # Whether a factor in `term` is coded against a reference level that only `needs` makes up
    # for. A model that breaks such a margin is refused, even if the user lists it.
    binding: bool


@jax.tree_util.register_static
@dataclass(frozen=True)
class Spec:
    """The options of a fit. A *term* is a column or a group, and is *free* unless it is kept.

    A `Problem` has its columns in *factor order*, the order in which its QR factorisation takes
    them: the kept ones, then each free term's.
    """

    p: int
    intercept: bool
    kept: tuple[int, ...]
    terms: tuple[tuple[int, ...], ...]  # the columns of each term that may enter or leave
    grouped: bool  # whether the user gave `groups`
    family: str
    margins: tuple[Margin, ...] = ()  # by place in `terms`
    max_terms: int | None = None  # the most free terms in a model, if that is fewer than all
    # No built-in estimate depends on these two, so they cause no compile.
    term_names: tuple[str, ...] = field(default=(), compare=False)
    labels: tuple | None = field(default=None, compare=False)  # of each column's group

    @classmethod
    def build(
        cls,
        p: int,
        intercept: bool = True,
        keep: Any = (),
        groups: Any = None,
        family: str = "gaussian",
    ) -> Spec:
        """From the arguments of `fit`, which it checks."""
        require_choice("family", family, FAMILIES)
        labels = range(p) if groups is None else as_list(groups)
        if len(labels) != p:
            raise ValueError(f"groups has {len(labels)} labels, but X has {p} columns.")
        terms: dict[Any, list[int]] = {}
        for j, label in enumerate(labels):
            terms.setdefault(label, []).append(j)
        for j in (keep := as_list(keep)):
            if isinstance(j, bool) or not isinstance(j, int | np.integer) or not -p <= j < p:
                raise ValueError(f"keep takes column indices from 0 to {p - 1}, but holds {j!r}.")
        kept = sorted(j for label in {labels[j] for j in keep} for j in terms.pop(label))
        free = tuple(map(tuple, terms.values()))
        given = None if groups is None else tuple(labels)
        return cls(p, bool(intercept), tuple(kept), free, given is not None, family, labels=given)

    @classmethod
    def of_formula(
        cls,
        term_of: Sequence[int],
        names: Sequence[str],
        margins: Iterable[Margin],
        keep: Iterable[int],
        intercept: bool,
        family: str,
    ) -> Spec:
        """From a formula's terms, which `term_of` (p,), `margins` and `keep` give by place.

        Keeping a term keeps its margins.
        """
        margins, keep = list(margins), set(keep)
        while needed := {m.needs for m in margins if m.term in keep} - keep:
            keep |= needed
        kept = [j for j, term in enumerate(term_of) if term in keep]
        spec = cls.build(len(term_of), intercept, kept, term_of, family)
        place = {term_of[columns[0]]: i for i, columns in enumerate(spec.terms)}
        free = [m for m in margins if m.term in place and m.needs in place]
        return replace(
            spec,
            grouped=False,
            margins=tuple(sorted(Margin(place[m.term], place[m.needs], m.binding) for m in free)),
            term_names=tuple(names[term] for term in place),
        )

    def with_max_terms(self, max_terms: int | None) -> Spec:
        if max_terms is None:
            return self
        require_count("max_terms", max_terms, 0)
        return replace(self, max_terms=int(max_terms)) if max_terms < len(self.terms) else self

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

    def restore_square(self, array: Any) -> Any:
        """The same for the last two axes."""
        return self.restore(self.restore(array).mT).mT


def _permute(array: Any, order: np.ndarray) -> Any:
    runs = np.split(order, np.flatnonzero(np.diff(order) != 1) + 1)
    if len(runs) == 1:
        return array
    if isinstance(array, np.ndarray) or len(runs) > _SLICES:
        return array[..., order]
    return jnp.concatenate([array[..., run[0] : run[-1] + 1] for run in runs], axis=-1)


def as_list(values: Any) -> list:
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, Iterable) else [values]
