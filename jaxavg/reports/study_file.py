"""A study's findings in one file: atomic, versioned and free of pickle. See docs/results.md."""

import json
import os
import secrets
from pathlib import Path
from typing import Any

import numpy as np

from jaxavg.montecarlo import archives
from jaxavg.montecarlo.findings import Findings
from jaxavg.montecarlo.labels import Labels
from jaxavg.montecarlo.tally import Tally

FORMAT, VERSION = "jaxavg study", 1


def save(findings: Findings, path: str | os.PathLike) -> None:
    labels, path = findings.labels, _as_file(path).resolve()
    header = {
        "format": FORMAT,
        "version": VERSION,
        "reps": findings.reps,
        "seed": findings.seed,
        "relative_to": _stored(findings.relative_to),
        "fields": labels.fields,
        "cells": [[_stored(cell[field]) for field in labels.fields] for cell in labels.cells],
        "estimators": list(map(_stored, labels.estimators)),
        "metrics": list(map(_stored, labels.metrics)),
        "entries": [list(map(_stored, names)) for names in labels.entries],
    }
    names = ("divided", "has_streams", "pairs", "with_divisor", "draws")
    arrays = {name: found for name in names if (found := getattr(findings, name)) is not None}
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f"{secrets.token_hex(8)}.jaxavg.tmp")
    try:
        archives.stage(staged, header=np.bytes_(json.dumps(header)), **arrays).replace(path)
    finally:
        staged.unlink(missing_ok=True)


def load(path: str | os.PathLike) -> Findings:
    path = _as_file(path)
    arrays = archives.read(path) or {}
    header = json.loads(arrays["header"].item()) if "header" in arrays else {}
    if header.get("format") != FORMAT:
        raise ValueError(
            f"{path} is cut short or damaged, or `Study.save` did not write it. Copy it again, or "
            "save the study again."
        )
    if header["version"] > VERSION:
        raise ValueError(f"{path} is in format version {header['version']}. Upgrade jaxavg.")
    labels = Labels(
        [dict(zip(header["fields"], _restored(cell), strict=True)) for cell in header["cells"]],
        list(_restored(header["estimators"])),
        list(_restored(header["metrics"])),
        list(map(list, _restored(header["entries"]))),
    )
    return Findings(
        labels,
        header["reps"],
        header["seed"],
        _restored(header["relative_to"]),
        arrays["divided"],
        arrays["has_streams"],
        Tally(*arrays["pairs"]),
        Tally(*arrays["with_divisor"]) if "with_divisor" in arrays else None,
        arrays.get("draws"),
    )


def _as_file(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not str(path).strip():
        raise ValueError(f"path must be a file's path, such as 'study.npz', not {path!r}.")
    if (file := Path(path).expanduser()).is_dir():
        raise ValueError(
            f"{file} is a folder, and a saved study is one file, such as {file / 'study.npz'}. To "
            "open a checkpoint, call `simulate` with it again."
        )
    return file


def _stored(label: Any) -> Any:
    """As JSON. A label of any other class than these is kept as the text that it prints as."""
    if isinstance(label, np.bool_ | np.integer | np.floating):
        return float(str(label)) if isinstance(label, np.floating) else label.item()
    if type(label) is tuple:
        return list(map(_stored, label))
    return label if label is None or type(label) in (bool, int, float) else str(label)


def _restored(label: Any) -> Any:
    return tuple(map(_restored, label)) if isinstance(label, list) else label
