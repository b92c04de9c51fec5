"""Read a checkpoint in format version 1. Its files are never changed."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxavg.backend.linalg import eps
from jaxavg.montecarlo.description import (
    FUNCTION,
    LISTED,
    Description,
    Facts,
    differences,
    facts_of,
    hashed,
    piece,
    plain,
)
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.labels import Labels
from jaxavg.montecarlo.results import Results
from jaxavg.montecarlo.tally import Tally

_STATE = {"header", "done", "moments", "status", "head"}
_DRAWS = {"start", "stop", "losses"}
_UNRECORDED = {"groups": None, "kind of key": "threefry2x32", "sampling": "random"}


def read_state(folder: Path) -> dict[str, np.ndarray] | None:
    """The newest state that is whole. A later version's header is returned too, to be refused."""
    for path in filter(Path.is_file, (folder / "state.npz", folder / "previous.npz")):
        arrays = _read(path, _STATE)
        if arrays and _is_later(arrays):
            return arrays
        if arrays and arrays.keys() == _STATE:
            return arrays | {name: arrays[name].swapaxes(0, 1) for name in ("moments", "head")}
        if arrays != {}:
            warnings.warn(
                f"{path} is damaged, or is not jaxavg's. It is left as it is, and any replications "
                "in it will be run again.",
                stacklevel=2,
            )
    return None


def _is_later(arrays: dict[str, np.ndarray]) -> bool:
    return bool(re.match(r'\{"version": (?!1\b)\d', str(arrays.get("header"))))


def read_draws(folder: Path, results: Results) -> Iterator[dict[str, np.ndarray]]:
    """The parts that are whole, and have this study's shape."""
    assert results.draws is not None
    for path in folder.glob("draws-*-*-*.npz"):
        part = _read(path, _DRAWS)
        if part and part.keys() == _DRAWS:
            shape = (*part["start"].shape, *part["losses"].shape[1:])
            if shape == (len(results.draws), *results.draws.shape[2:]):
                yield part


def draws_give_means(results: Results, cell: int) -> bool:
    """These draws do not name their study, so they must reproduce its means."""
    assert results.draws is not None
    losses = np.ma.masked_invalid(results.draws[cell, : results.done[cell]])
    stored = Tally(*results.moments[cell]).mean_a.diagonal(0, 1, 2)
    gap, size = abs(losses.mean(axis=0) - stored), abs(losses).mean(axis=0)
    return bool(np.all((gap <= eps() ** 0.5 * size).filled(True)))


def _facts(study: Description, cells: list[Experiment], labels: Labels) -> Facts:
    """A study as version 1 described it."""
    facts = {
        **study["settings"],
        "estimators": [each["label"] for each in study["estimators"]],
        "metrics": [[each["label"], each["built_in"]] for each in study["metrics"]],
        "grid": labels.fields,
        **facts_of("the DGP", piece(cells[0].dgp, without=labels.fields)),
    }
    for field in labels.fields:
        values = [plain(getattr(cell.dgp, field, None)) for cell in cells]
        is_long = len(values) > LISTED
        facts[f"grid[{field!r}]"] = hashed(repr(values).encode()) if is_long else values
    for each in study["estimators"]:
        facts |= facts_of(f"estimator {each['label']!r}", each)
    return facts


def changes(
    header: dict[str, Any], study: Description, cells: list[Experiment], labels: Labels
) -> Iterator[str]:
    """How a study differs from the one in the header."""
    stored, now = _UNRECORDED | header["study"], _facts(study, cells, labels)
    for label in labels.estimators:  # version 2 has every label as text
        old, new = f"estimator {label!r}", f"estimator {str(label)!r}"
        for name in [name for name in stored if name.endswith(old)]:
            stored[name.removesuffix(old) + new] = stored.pop(name)
    stored["metrics"] = [[str(label), name] for label, name in stored["metrics"]]
    for name in [name for name, value in stored.items() if value == "Custom"]:
        if now.get(name) == FUNCTION:
            stored[name] = FUNCTION
            stored.pop(f"function of {name}", None)
    # Version 1 wrote these in users' classes otherwise. Running the first replications covers them.
    for name, value in stored.items():
        is_long_grid = name.startswith("grid[") and isinstance(value, str)
        if header["code"] and name in now and (is_long_grid or "{" in repr(value)):
            stored[name] = now[name]
    return differences(stored, now)


def _read(path: Path, names: set[str]) -> dict[str, np.ndarray] | None:
    """Those of the arrays that the file has, or None if it is damaged."""
    content = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(content) as archive:  # unlike np.load, `read` checks every CRC
            found = [name for name in names if f"{name}.npy" in archive.namelist()]
            return {name: np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in found}
    except Exception:  # a damaged zip file can raise almost anything
        return None
