"""A study's results on disk: atomic, versioned and free of pickle. See docs/long-runs.md."""

import json
import os
import time
import warnings
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxavg.montecarlo.engine import Engine
from jaxavg.montecarlo.identity import changed_losses, describe, differences
from jaxavg.montecarlo.results import Results

VERSION = 1
_INTERVAL = 0.5  # seconds
_ARRAYS = ("done", "moments", "status", "head")


class Checkpoint:
    """Keeps `results` in a folder. With several processes, all read it and the first writes."""

    def __init__(self, folder: Any, engine: Engine, grid: list[str], results: Results) -> None:
        self.folder, self.engine, self.results = Path(folder), engine, results
        self.header = {"version": VERSION, **describe(engine, grid)}
        self.state, self.previous = self.folder / "state.npz", self.folder / "previous.npz"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.intact = self._resume()
        self.saved, self.due = results.done.copy(), 0.0
        if self.intact is None:
            self._save()  # a folder that cannot be written fails now, before any work

    def update(self, final: bool = False) -> None:
        """Save what is new, unless that was done a moment ago."""
        if np.array_equal(self.saved, self.results.done) or (
            time.monotonic() < self.due and not final
        ):
            return
        try:
            self._save()
        except OSError as error:
            warnings.warn(
                f"The checkpoint in {self.folder} could not be updated: {error.strerror}. What it "
                "holds is intact and the run goes on. Free some space and saving will resume.",
                stacklevel=3,
            )
        self.due = time.monotonic() + _INTERVAL

    def _save(self) -> None:
        if jax.process_index() != 0:
            return
        results = self.results
        new = np.flatnonzero(results.done > self.saved)
        if results.draws is not None and len(new):
            losses = np.concatenate(
                [results.draws[self.saved[c] : results.done[c], c] for c in new]
            )
            name = f"draws-{new[0]}-{self.saved[new[0]]}-{results.done.sum()}.npz"
            part = self._stage(start=self.saved, stop=results.done, losses=losses)
            part.replace(self.folder / name)
        arrays = {name: getattr(results, name) for name in _ARRAYS}
        staged = self._stage(header=json.dumps(self.header), **arrays)
        if self.intact == self.state:  # a damaged state must not displace the good one before it
            self.state.replace(self.previous)
            self.intact = self.previous
        self.intact, self.saved = staged.replace(self.state), results.done.copy()

    def _stage(self, **arrays: Any) -> Path:
        """Write a complete file under a name that nothing reads."""
        path = self.folder / f"{os.getpid()}.tmp"
        try:
            with path.open("wb") as file:
                np.savez(file, **arrays)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return path

    def _resume(self) -> Path | None:
        """Load the newest state that is whole, and return its path."""
        for path in (self.state, self.previous):
            if path.exists() and (stored := _read(path)):
                break
        else:
            return None
        if "header" not in stored:
            raise ValueError(f"{path} is not a jaxavg checkpoint. Use another folder.")
        header, results = json.loads(str(stored["header"])), self.results
        if header["version"] > VERSION:
            raise ValueError(f"{path} is in format version {header['version']}. Upgrade jaxavg.")
        if not stored["done"].any():
            return None
        self._refuse(differences(header, self.header))
        if stored["done"].max() > self.engine.reps:
            raise ValueError(
                f"{self.folder} already holds {stored['done'].max()} replications, more than "
                f"reps={self.engine.reps}. Ask for that many or more, or use another folder."
            )
        vars(results).update({name: stored[name] for name in _ARRAYS})
        if results.draws is not None:
            self._load_draws(results.draws)
        if self.header["code"] or results.done.min() < self.engine.reps:
            self._refuse(changed_losses(self.engine, results))
        return path

    def _load_draws(self, draws: np.ndarray) -> None:
        have = np.zeros((len(draws) + 1, draws.shape[1]), bool)
        for part in filter(None, map(_read, self.folder.glob("draws-*.npz"))):
            blocks = np.split(part["losses"], np.cumsum(part["stop"] - part["start"])[:-1])
            for cell, (start, block) in enumerate(zip(part["start"], blocks, strict=True)):
                rows = np.arange(start, min(start + len(block), len(draws)))
                draws[rows, cell], have[rows, cell] = block[: len(rows)], True
        first_missing = have.argmin(axis=0)
        for cell in np.flatnonzero(first_missing < self.results.done).tolist():
            self.results.rewind(cell, int(first_missing[cell]))

    def _refuse(self, found: list[str]) -> None:
        if found:
            raise ValueError(
                f"The checkpoint in {self.folder} is of another study: {'; '.join(found[:5])}. "
                "Undo the change, or use another folder."
            )


def _read(path: Path) -> dict[str, np.ndarray] | None:
    """The arrays in a file, or None if it is damaged."""
    try:
        with path.open("rb") as file:
            return dict(np.load(file, allow_pickle=False))
    except zipfile.BadZipFile, EOFError, ValueError:
        warnings.warn(f"{path} is damaged. Its replications will be run again.", stacklevel=2)
        return None
