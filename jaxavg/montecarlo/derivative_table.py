"""Every derivative of a risk, or of a ratio of two, with its Monte Carlo standard error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static
from jax.typing import ArrayLike

from jaxavg.backend.programs import Program
from jaxavg.montecarlo.derivative import Terms
from jaxavg.montecarlo.parameters import Field, as_function_of
from jaxavg.montecarlo.replication import Outcome
from jaxavg.montecarlo.tally import Tally


class Entry(NamedTuple):
    """One number in a field: a row of the table."""

    field: Field
    position: int  # in the flattened field
    name: str
    step: float | None  # of a central difference, or None for a derivative


def entries_of(
    fields: Sequence[Field], terms: Program, steps: Mapping[str, ArrayLike]
) -> list[Entry]:
    """Every entry of the fields. `steps` may name an entry, or a field for all of its entries."""
    entries = []
    for field in fields:
        shape = np.shape(terms.constants[field.place])
        whole = _checked_steps(field.name, steps, shape)
        for position, index in enumerate(np.ndindex(shape)):
            name = field.name + (str(list(index)) if index else "")
            own = _checked_steps(name, steps, ()) if name in steps else whole[index]
            entries.append(Entry(field, position, name, None if np.isnan(own) else float(own)))
    names = [field.name for field in fields]
    for name in steps.keys() - {*names, *(entry.name for entry in entries)}:
        raise ValueError(
            f"steps names {name!r}, but the real parameters of the DGP and the estimator are "
            f"{names}. A field that is None or a size has no derivative: compare it on a grid."
        )
    return entries


def _checked_steps(name: str, steps: Mapping[str, ArrayLike], shape: tuple[int, ...]) -> np.ndarray:
    if name not in steps:
        return np.full(shape, np.nan)
    step = np.asarray(steps[name])
    is_real = step.dtype.kind in "fiu" and step.shape in ((), shape)
    if not (is_real and np.all(np.isfinite(step) & (step > 0))):
        raise ValueError(
            f"steps[{name!r}] must be a positive number or one for each entry, not {steps[name]!r}."
        )
    return np.broadcast_to(step, shape)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Derivatives:
    """What a replication needs to give a derivative or a difference for each row of the table."""

    terms: Program
    weights: list[Array | None]  # each estimator's `score_weights`
    steps: np.ndarray  # (differences,)
    stepped: np.ndarray  # (differences,) the position of each among the entries of `differenced`
    rows: np.ndarray  # the position of each among the derivatives, then the differences
    differentiated: tuple[int, ...] = static()  # places among the constants of `terms`
    differenced: tuple[int, ...] = static()
    has_streams: bool = static()

    @classmethod
    def of(
        cls, terms: Program, weights: list, entries: Sequence[Entry], has_streams: bool
    ) -> Derivatives:
        plain, stepped = [e for e in entries if not e.step], [e for e in entries if e.step]
        differentiated, rows, count = _end_to_end(terms, plain)
        differenced, positions, _ = _end_to_end(terms, stepped)
        rows |= {entry: count + i for i, entry in enumerate(stepped)}
        return cls(
            terms,
            weights,
            np.array([entry.step for entry in stepped], float),
            np.array([positions[entry] for entry in stepped], int),
            np.array([rows[entry] for entry in entries], int),
            differentiated,
            differenced,
            has_streams,
        )

    def outcome(self, key: Array, index: Array) -> Outcome:
        """For each row: the first estimator's loss and its derivative, then those of any second."""
        theta, at = as_function_of(self.terms, self.differentiated)

        def corrected(theta: Array) -> tuple[Array, list[Terms]]:
            found = at(theta)(key, index)
            own = [None if w is None else w[index % len(w)] for w in self.weights]
            return jnp.stack(list(map(Terms.corrected, found, own, strict=True))), found

        derivatives, found = jax.jacrev(corrected, has_aux=True)(theta)
        derivatives = jnp.concatenate([derivatives.T, self._differences(key, index)])[self.rows]
        losses = jnp.broadcast_to(jnp.stack([each.loss for each in found]), derivatives.shape)
        columns = jnp.stack([losses, derivatives], axis=-1).reshape(len(derivatives), -1)
        return Outcome(columns, jnp.stack([each.status for each in found]).repeat(2))

    def _differences(self, key: Array, index: Array) -> Array:
        """(differences, estimators) central, and on common draws."""
        if not self.differenced:
            return jnp.zeros((0, len(self.weights)))
        theta, at = as_function_of(self.terms, self.differenced)

        def losses(position: Array, step: Array) -> Array:
            return jnp.stack([each.loss for each in at(theta.at[position].add(step))(key, index)])

        steps = jnp.concatenate([self.steps, -self.steps])
        above, below = jnp.split(jax.vmap(losses)(jnp.tile(self.stepped, 2), steps), 2)
        return (above - below) / (2 * self.steps[:, None])


def _end_to_end(
    terms: Program, entries: Sequence[Entry]
) -> tuple[tuple[int, ...], dict[Entry, int], int]:
    """The entries' fields, each entry's position if those are laid end to end, and their length."""
    places = tuple(dict.fromkeys(entry.field.place for entry in entries))
    starts = np.cumsum([0, *(np.size(terms.constants[place]) for place in places)])
    positions = {e: starts[places.index(e.field.place)] + e.position for e in entries}
    return places, positions, starts[-1]


def values_with_errors(tally: Tally, reps: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's value and standard error from the tally of `Derivatives.outcome` in one cell.

    For a ratio a / b the value is da / b - a db / b^2, and the error is by the delta method. Both
    are NaN if any replication failed.
    """
    count, means, products = tally.count[0], tally.mean_a[0].diagonal(0, 1, 2), tally.ab[0]
    means = np.where(np.all(count == reps, axis=(1, 2))[:, None], means, np.nan)
    if means.shape[1] == 2:
        value, gradient = means[:, 1], np.array([0, 1]) + 0 * means
    else:
        a, da, b, db = np.where(means[:, [2]] != 0, means, np.nan).T
        value = da / b - a * db / b**2
        gradient = np.stack([-db / b**2, 1 / b, (2 * a * db / b - da) / b**2, -a / b**2], axis=1)
    squares = np.maximum(np.einsum("pi,pij,pj->p", gradient, products, gradient), 0)
    return value, np.sqrt(squares / (reps * (reps - 1) or np.nan))
