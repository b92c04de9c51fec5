"""A study as JSON, piece by piece, and how a stored one differs from it."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxavg.backend.options import kind_of_key
from jaxavg.backend.pytrees import is_ours
from jaxavg.estimators.custom import Custom
from jaxavg.montecarlo.engine import Engine
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.grid import address_of
from jaxavg.montecarlo.labels import Labels

type Description = dict[str, Any]

FUNCTION = "a function"
# Of the settings that version 1 lacks:
DEFAULTS = {"groups": None, "kind of key": "threefry2x32", "sampling": "random"}
_LISTED = 32  # numbers in an array, or cells in a message. More are known by their hash


def describe(engine: Engine, cells: list[Experiment], labels: Labels, seed: int) -> Description:
    """Everything that the results depend on, but for users' code."""
    first = cells[0]
    addresses = {field: address_of(field, first, labels.estimators) for field in labels.fields}
    return {
        "settings": {
            "seed": int(seed),
            "precision": jnp.result_type(float).name,
            "kind of key": kind_of_key(engine.key),
            "sampling": first.sampling,
            "keep": _plain(first.keep),
            "groups": first.groups and list(map(first.groups.index, first.groups)),
            "keep_draws": bool(engine.keep_draws),
            "the simulated candidates of relative_to": _plain(first.candidates),
        },
        "dgp": _piece(first.dgp, without=labels.fields),
        "cells": [
            {field: _plain(at.value_in(cell)) for field, at in addresses.items()} for cell in cells
        ],
        "estimators": [
            {"label": str(label), **_piece(estimator)}
            for label, estimator in zip(labels.estimators, first.estimators, strict=True)
        ],
        "metrics": [
            {"label": str(label), "built_in": metric.name if metric.built_in else None}
            for label, metric in zip(labels.metrics, first.metrics, strict=True)
        ],
    }


def _piece(item: Any, without: Sequence[str] = ()) -> Description:
    """Built-in defaults are left out, so that a later release can add an argument."""
    if isinstance(item, Custom):
        return {"class": FUNCTION, "fields": {}}
    fields = {}
    for field in dataclasses.fields(item):
        value = _plain(getattr(item, field.name))
        if field.name not in without and not (is_ours(type(item)) and value == field.default):
            fields[field.name] = value
    return {"class": type(item).__name__, "fields": fields}


def _plain(value: Any) -> Any:
    if callable(value):
        return FUNCTION
    if dataclasses.is_dataclass(value):
        return _piece(value)
    if isinstance(value, dict):
        return {str(name): _plain(entry) for name, entry in value.items()}
    if value is None:
        return None
    try:
        array = np.asarray(value)
    except TypeError, ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biufU":  # the hash of users' code covers what this leaves out
        return list(map(_plain, value)) if isinstance(value, list | tuple) else "an object"
    if array.size <= _LISTED or array.dtype.kind == "U":
        return array.tolist()
    return _hash(repr(array.shape).encode() + array.astype("<f8").tobytes())


def _hash(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def by_name(study: Description) -> dict[str, Any]:
    """Each fact about the study, under a name that its author would know."""
    facts = {
        **study["settings"],
        "estimators": [piece["label"] for piece in study["estimators"]],
        "metrics": [[piece["label"], piece["built_in"]] for piece in study["metrics"]],
        "grid": list(study["cells"][0]),
    }
    for field in facts["grid"]:
        values = [cell[field] for cell in study["cells"]]
        facts[f"grid[{field!r}]"] = (
            values if len(values) <= _LISTED else _hash(repr(values).encode())
        )
    pieces = {f"estimator {piece['label']!r}": piece for piece in study["estimators"]}
    for name, piece in {"the DGP": study["dgp"], **pieces}.items():
        facts[name] = piece["class"]
        facts |= {f"{field} of {name}": value for field, value in piece["fields"].items()}
    return facts


def differences(stored: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    """Between two studies, as `by_name` gives them."""
    for name in stored | now:
        was, is_now = stored.get(name, "not set"), now.get(name, "not set")
        if was != is_now and repr(was) != repr(is_now):  # NaN is not equal to itself
            yield f"{name} was {was!r} and is {is_now!r}"
