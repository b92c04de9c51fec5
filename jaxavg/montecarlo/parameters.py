"""The numbers that a risk can be differentiated in."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxavg.backend.programs import Program, holds_users_code
from jaxavg.dgps.base import is_built_in
from jaxavg.montecarlo.experiment import Experiment

_CLOSED_OVER = "a value that your code closes over"


class Field(NamedTuple):
    """An array among the constants of an experiment's program."""

    place: int
    name: str
    estimator: int | None  # the place of the one that it belongs to
    checked: bool  # whether derivatives in it rest on a user's DGP, and so are checked


def fields_of(experiment: Experiment, program: Program) -> list[Field]:
    """Those of real numbers, with the values that the user's code closes over first."""
    users_dgp, in_dgp = not is_built_in(experiment.dgp), _names(experiment.dgp)
    closed_over = len(program.constants) - len(jax.tree.leaves(experiment))
    found: list[tuple[str, int | None, bool]]
    found = [(name, None, users_dgp) for name in [_CLOSED_OVER] * closed_over + in_dgp]
    for owner, estimator in enumerate(experiment.estimators):
        checked = users_dgp and holds_users_code(estimator)
        for name in _names(estimator):
            prefix = f"{type(estimator).__name__}." if name in in_dgp else ""
            found.append((prefix + name, owner, checked))
    is_real = [jnp.issubdtype(jax.typeof(x).dtype, jnp.floating) for x in program.constants]
    return [Field(place, *field) for place, field in enumerate(found) if is_real[place]]


def _names(tree: object) -> list[str]:
    paths = jax.tree.leaves_with_path(tree)
    return [jax.tree_util.keystr(path).removeprefix(".") for path, _ in paths]


def as_function_of(
    program: Program, places: Sequence[int]
) -> tuple[Array, Callable[[Array], Program]]:
    """The constants at `places` as one vector, and the program at any value of that vector."""
    theta, unravel = ravel_pytree([program.constants[place] for place in places])

    def at(theta: Array) -> Program:
        new = dict(zip(places, unravel(theta), strict=True))
        return replace(program, constants=[new.get(*old) for old in enumerate(program.constants)])

    return theta, at
