"""Whether a stored run is the same study as the one that would continue it."""

import dataclasses
import hashlib
import sys
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxavg.backend.linalg import eps
from jaxavg.backend.pytrees import is_ours
from jaxavg.montecarlo.bytecode import fingerprint
from jaxavg.montecarlo.engine import Engine
from jaxavg.montecarlo.kernel import HEAD
from jaxavg.montecarlo.results import Results


def describe(engine: Engine, grid: list[str]) -> dict[str, Any]:
    """Everything that the results depend on, as JSON, under names that a user would know."""
    design, dgp = engine.design, engine.dgps[0]
    named = {"the DGP": dgp}
    named |= {f"estimator {a!r}": e for a, e in zip(design.labels, design.estimators, strict=True)}
    study = {
        "seed": int(engine.seed),
        "precision": jnp.result_type(float).name,
        "estimators": list(map(str, design.labels)),
        "metrics": [[m.name, m.function.__name__ if m.built_in else None] for m in design.metrics],
        "keep": _plain(design.keep),
        "keep_draws": bool(engine.keep_draws),
        "the simulated candidates of relative_to": _plain(design.rivals),
        "grid": grid,
    }
    for field in grid:
        study[f"grid[{field!r}]"] = _short([_plain(getattr(d, field)) for d in engine.dgps])
    for name, item in named.items():
        study[name] = type(item).__name__
        study |= {f"{a} of {name}": b for a, b in _fields(item) if item is not dgp or a not in grid}
    named |= {f"metric {metric.name!r}": metric for metric in design.metrics}
    code = {name: hashed for name, item in named.items() if (hashed := fingerprint(item))}
    return {"study": study, "code": code, "python": sys.implementation.cache_tag}


def _fields(item: Any) -> Iterator[tuple[str, Any]]:
    """Built-in defaults are left out, so that a later release can add an argument."""
    for field in dataclasses.fields(item):
        value = _plain(getattr(item, field.name))
        if not (is_ours(type(item)) and value == field.default):
            yield field.name, value


def _plain(value: Any) -> Any:
    if callable(value):
        return "a function"
    if dataclasses.is_dataclass(value):
        return dict(_fields(value))
    if isinstance(value, dict):
        return {str(name): _plain(entry) for name, entry in value.items()}
    array = np.asarray(value)
    return (
        array.tolist()
        if array.size <= 32
        else _hash(repr(array.shape).encode() + array.astype("<f8").tobytes())
    )


def _short(values: list) -> Any:
    return values if len(values) <= 32 else _hash(repr(values).encode())


def _hash(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def differences(stored: dict[str, Any], now: dict[str, Any]) -> list[str]:
    old, new = stored["study"], now["study"]
    found = [
        f"{name} was {old.get(name, 'not set')!r} and is {new.get(name, 'not set')!r}"
        for name in old | new
        if old.get(name, ...) != new.get(name, ...)
    ]
    if found or stored["python"] != now["python"]:  # bytecode differs between Pythons
        return found
    edited = (name for name, code in stored["code"].items() if now["code"].get(name, code) != code)
    return [f"the function behind {name} was edited" for name in edited]


def changed_losses(engine: Engine, results: Results) -> list[str]:
    """Run the first replications again, which catches what no description shows."""
    design, found = engine.design, {}
    for chunk in engine.run(np.zeros_like(results.done), min(HEAD, engine.reps)):
        stored = results.head[chunk.start : chunk.start + len(chunk.losses), chunk.cells]
        same = np.isclose(stored, chunk.losses, 30 * eps() ** 0.5, 30 * eps(), equal_nan=True)
        for k, e in np.argwhere(~np.all(same | np.isinf(stored), axis=(0, 1))):
            found[f"{design.metrics[k].name!r} of estimator {design.labels[e]!r}"] = True
    return [f"{name} now gives other values, as after an edit to a function" for name in found]
