"""A study as JSON, piece by piece, and where the results of a stored one belong in it."""

import dataclasses
import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.options import kind_of_key
from jaxavg.backend.pytrees import is_ours
from jaxavg.estimators.custom import Custom
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.labels import Labels
from jaxavg.montecarlo.results import Places

type Description = dict[str, Any]
type Facts = dict[str, Any]  # each under a name that the study's author would know

FUNCTION = "a function"
CANDIDATES = "the simulated candidates of relative_to"
LISTED = 32  # numbers in an array. More are known by their hash
_DGP = "the DGP"


def describe(
    cells: list[Experiment], labels: Labels, seed: int, key: Array, keep_draws: bool
) -> Description:
    """Everything that the results depend on, but for users' code."""
    first, estimators = cells[0], list(map(str, labels.estimators))
    dgp, dgp_by_cell = _shared([cell.dgp for cell in cells])
    pieces = [_shared(each) for each in zip(*(cell.estimators for cell in cells), strict=True)]
    labelled = dict(zip(estimators, pieces, strict=True))
    return {
        "settings": {
            "seed": int(seed),
            "precision": jnp.result_type(float).name,
            "kind of key": kind_of_key(key),
            "sampling": first.sampling,
            "keep": plain(first.keep),
            "groups": first.groups and list(map(first.groups.index, first.groups)),
            "keep_draws": bool(keep_draws),
            CANDIDATES: plain(first.candidates),
        },
        "dgp": dgp,
        "estimators": [
            {"label": label, **shared}
            for label, (shared, _) in zip(estimators, pieces, strict=True)
        ],
        "cells": [
            {
                "dgp": dgp_by_cell[cell],
                "estimators": {name: own[cell] for name, (_, own) in labelled.items() if own[cell]},
            }
            for cell in range(len(cells))
        ],
        "metrics": [
            {"label": str(label), "built_in": metric.name if metric.built_in else None}
            for label, metric in zip(labels.metrics, first.metrics, strict=True)
        ],
        "rows": list(map(str, labels.rows)),
    }


def _shared(items: Sequence[Any]) -> tuple[Description, list[dict[str, Any]]]:
    """What a DGP or an estimator is in every cell, and its other fields in each."""
    distinct = {id(item): item for item in items}
    pieces = {name: piece(item) for name, item in distinct.items()}
    first = pieces[id(items[0])]
    fields = {
        name: value
        for name, value in first["fields"].items()
        if all(name in p["fields"] and p["fields"][name] == value for p in pieces.values())
    }
    whole = (pieces[id(item)]["fields"] for item in items)
    own = [{name: each[name] for name in each if name not in fields} for each in whole]
    return {"class": first["class"], "fields": fields}, own


def piece(item: Any, without: Collection[str] = ()) -> Description:
    """Built-in defaults are left out, so that a later release can add an argument."""
    if isinstance(item, Custom):
        return {"class": FUNCTION, "fields": {}}
    fields = {}
    for field in dataclasses.fields(item):
        value = plain(getattr(item, field.name))
        if field.name not in without and not (is_ours(type(item)) and value == field.default):
            fields[field.name] = value
    return {"class": type(item).__name__, "fields": fields}


def plain(value: Any) -> Any:
    """In the types of JSON."""
    if callable(value):
        return FUNCTION
    if dataclasses.is_dataclass(value):
        return piece(value)
    if isinstance(value, dict):
        return {str(name): plain(entry) for name, entry in value.items()}
    if value is None:
        return None
    try:
        array = np.asarray(value)
    except TypeError, ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biufU":  # the hash of users' code covers what this leaves out
        return list(map(plain, value)) if isinstance(value, list | tuple) else "an object"
    if array.size <= LISTED or array.dtype.kind == "U":
        return array.tolist()
    return hashed(repr(array.shape).encode() + array.astype("<f8").tobytes())


def hashed(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def facts_of(name: str, piece: Description) -> Facts:
    return {name: piece["class"], **_fields_of(name, piece["fields"])}


def _fields_of(name: str, fields: dict[str, Any]) -> Facts:
    return {f"{field} of {name}": value for field, value in fields.items()}


def differences(stored: Facts, now: Facts) -> Iterator[str]:
    for name in _differing(stored, now):
        yield f"{name} was {stored.get(name, 'not set')!r} and is {now.get(name, 'not set')!r}"


def _differing(stored: Facts, now: Facts) -> Iterator[str]:
    for name in stored | now:
        was, is_now = stored.get(name, "not set"), now.get(name, "not set")
        if was != is_now and repr(was) != repr(is_now):  # NaN is not equal to itself
            yield name


def changes(stored: Description, now: Description) -> Iterator[str]:
    """What the stored study has that this one has changed or dropped."""
    settings = dict(now["settings"])
    if stored["settings"][CANDIDATES] is None:  # they are added as estimators are
        settings[CANDIDATES] = None
    yield from differences(stored["settings"], settings)
    was, is_now = _metrics(stored), _metrics(now)
    yield from differences(was, is_now | dict.fromkeys(is_now.keys() - was.keys(), "not set"))
    if was.keys() <= is_now.keys():
        yield from (f"it has {row!r} too" for row in stored["rows"] if row not in now["rows"])
    estimators = _labels(stored)
    if dropped := [label for label in estimators if label not in _labels(now)]:
        yield from (f"it has estimator {label!r} too" for label in dropped)
        return
    before, after = _cells(stored, estimators), _cells(now, estimators)
    known = set(map(_identity, after))
    if gone := next((cell for cell in before if _identity(cell) not in known), None):
        nearest = min(after, key=lambda cell: len(list(_differing(gone, cell))))
        varied = {name for cell in before for name in _differing(gone, cell)}
        if varied.issuperset(_differing(gone, nearest)):
            values = (f"{name} is {gone.get(name, 'not set')!r}" for name in sorted(varied))
            yield f"it has a cell too in which {' and '.join(values)}"
        else:
            yield from differences(gone, nearest)


def places(stored: Description, now: Description) -> Places:
    """For a study that `changes` nothing. A cell is known by its values, whatever its label."""
    estimators = _labels(stored)
    cells = (list(map(_identity, _cells(study, estimators))) for study in (stored, now))
    return Places(
        _find(*cells), _find(stored["rows"], now["rows"]), _find(estimators, _labels(now))
    )


def _find(stored: list[str], now: list[str]) -> np.ndarray:
    if stored == now:  # also where two have one name
        return np.arange(len(now))
    place = {name: i for i, name in enumerate(stored)}
    return np.array([place.get(name, -1) for name in now])


def _labels(study: Description) -> list[str]:
    return [each["label"] for each in study["estimators"]]


def _metrics(study: Description) -> Facts:
    return {f"metric {m['label']!r}": m["built_in"] or FUNCTION for m in study["metrics"]}


def _cells(study: Description, estimators: list[str]) -> list[Facts]:
    """The whole definition of the DGP, and of these estimators, in each cell."""
    shared = facts_of(_DGP, study["dgp"])
    for each in study["estimators"]:
        if each["label"] in estimators:
            shared |= facts_of(f"estimator {each['label']!r}", each)
    cells = [shared | _fields_of(_DGP, cell["dgp"]) for cell in study["cells"]]
    for facts, cell in zip(cells, study["cells"], strict=True):
        for label in cell["estimators"].keys() & estimators:
            facts |= _fields_of(f"estimator {label!r}", cell["estimators"][label])
    return cells


def _identity(cell: Facts) -> str:
    """Text that is the same for 1 and 1.0."""
    return json.dumps(json.loads(json.dumps(cell), parse_int=float), sort_keys=True)
