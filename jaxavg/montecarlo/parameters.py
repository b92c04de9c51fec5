"""The numbers that a risk can be differentiated in."""

from collections import Counter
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


class Field(NamedTuple):
    """An array among the constants of an experiment's program."""

    place: int
    name: str
    estimator: int | None  # the place of the one that it belongs to
    checked: bool  # whether derivatives in it rest on a user's DGP, and so are checked


def fields_of(experiment: Experiment, program: Program) -> list[Field]:
    """Those of real numbers, with the values that the user's code closes over first."""
    owners = [experiment.dgp, *experiment.estimators]
    paths = [
        (owner, jax.tree_util.keystr(path).removeprefix("."))
        for owner, tree in enumerate(owners)
        for path, _ in jax.tree.leaves_with_path(tree)
    ]
    checked, closed_over = not is_built_in(experiment.dgp), len(program.constants) - len(paths)
    fields = [
        Field(i, "a value that your code closes over", None, checked) for i in range(closed_over)
    ]
    in_dgp = Counter(name for owner, name in paths if owner == 0)
    for place, (owner, name) in enumerate(paths, closed_over):
        if owner == 0:
            fields.append(Field(place, name, None, checked))
        else:
            name = f"{type(owners[owner]).__name__}.{name}" if name in in_dgp else name
            fields.append(
                Field(place, name, owner - 1, checked and holds_users_code(owners[owner]))
            )
    return [
        f
        for f in fields
        if jnp.issubdtype(jax.typeof(program.constants[f.place]).dtype, jnp.floating)
    ]


def as_function_of(
    program: Program, places: Sequence[int]
) -> tuple[Array, Callable[[Array], Program]]:
    """The constants at `places` as one vector, and the program at any value of that vector."""
    theta, unravel = ravel_pytree([program.constants[place] for place in places])

    def at(theta: Array) -> Program:
        new = dict(zip(places, unravel(theta), strict=True))
        return replace(program, constants=[new.get(*old) for old in enumerate(program.constants)])

    return theta, at
