"""A study's results on disk: atomic, versioned and free of pickle. See docs/long-runs.md."""

import glob
import json
import os
import secrets
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
lazy import filelock

from jaxavg.montecarlo import archives, description, users_code, version_1
from jaxavg.montecarlo.engine import Engine
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.labels import Labels
from jaxavg.montecarlo.results import Places, Results

VERSION = 2
_INTERVAL = 0.5  # seconds between saves, at least
_SAVING_SHARE = 1 / 10  # of the time, at most
_SHOWN = 5  # differences in a message


class State(NamedTuple):
    """What a file of results holds."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


@contextmanager
def checkpoint_in(folder: str | os.PathLike | None) -> Iterator[Checkpoint | None]:
    """The checkpoint in this folder, which no other run may use meanwhile."""
    if folder is None or folder is False:
        yield None
        return
    path = _as_folder(folder)
    with ExitStack() as stack:
        # With several processes, all read the folder and the first writes.
        if jax.process_index() == 0 and os.access(path, os.W_OK):
            try:
                stack.enter_context(filelock.FileLock(path / "jaxavg.lock", blocking=False))
            except filelock.Timeout:
                raise ValueError(
                    f"Another run is using the checkpoint in {path}. Wait for it to end, stop it, "
                    "or use another folder."
                ) from None
        checkpoint = Checkpoint(path)
        yield checkpoint
        checkpoint.save_what_is_new()


def _as_folder(folder: object) -> Path:
    if not isinstance(folder, str | os.PathLike) or not str(folder).strip():
        raise ValueError(f"checkpoint must be a folder's path, such as 'saved', not {folder!r}.")
    path = Path(folder).expanduser().absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except FileExistsError, NotADirectoryError:
        raise ValueError(f"checkpoint must be a folder, but {path} is a file or in one.") from None
    return path


class Checkpoint:
    """Every file that it writes has "jaxavg" in its name, and it changes no other.

    A study with more estimators or metrics than the stored one starts again, because its pairs need
    common draws. It is saved apart, as the extension, until it has caught up.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.extension = folder, folder / "extension.jaxavg.npz"
        self.state, self.previous = folder / "state.jaxavg.npz", folder / "previous.jaxavg.npz"
        self.intact, arrays = _first_whole(self.state, self.previous)
        self.stored = self._opened(arrays or version_1.read_state(folder))

    @property
    def is_random(self) -> bool:
        """Whether it holds independent draws, which a run must then go on with."""
        if not self.stored:
            return False
        header = self.stored.header
        return header["version"] == 1 or header["study"]["settings"]["sampling"] == "random"

    def resume(
        self, engine: Engine, cells: list[Experiment], labels: Labels, seed: int, results: Results
    ) -> None:
        """Fill `results`, which are then the ones that it saves."""
        self.engine, self.cells, self.labels, self.results = engine, cells, labels, results
        self.study = description.describe(cells, labels, seed, engine.key, engine.keep_draws)
        self.code = users_code.hashes(engine, labels)
        self.id = secrets.token_hex(8)  # ties the files of draws to their state
        self.saved = np.zeros_like(results.done)  # the draws that are in those files
        self.to_replace = np.zeros_like(results.done)  # the replications that the state holds
        self.superseded: dict[Path, str] = {}  # the id that each file had, if it was another
        is_wider = self.stored and not self._take(self.stored, self.state)
        if is_wider and (extension := self._opened(_first_whole(self.extension)[1])):
            self._take(extension, self.extension)
        self.seen, self.due = results.done.copy(), 0.0
        if not self.stored:
            self._save()  # a folder that cannot be written fails now, before any work
        self.stored = None  # it can be as large as the results

    def save_if_due(self) -> None:
        if (start := time.monotonic()) >= self.due:
            self.save_what_is_new()
            self.due = start + max(_INTERVAL, (time.monotonic() - start) / _SAVING_SHARE)

    def save_what_is_new(self) -> None:
        if np.array_equal(self.seen, self.results.done):
            return
        try:
            self._save()
        except OSError as error:
            warnings.warn(
                f"The checkpoint in {self.folder} could not be updated: {error.strerror}. What it "
                "holds is intact and the run goes on. Saving resumes when it can.",
                stacklevel=2,
            )

    def _save(self) -> None:
        if jax.process_index() != 0:
            return
        results, staged = self.results, self.folder / "staged.jaxavg.tmp"
        new = np.flatnonzero(results.done > self.saved)
        if results.draws is not None and len(new):
            losses = np.concatenate(
                [results.draws[c, self.saved[c] : results.done[c]] for c in new]
            )
            name = f"draws-{self.id}-{new[0]}-{self.saved[new[0]]}-{results.done.sum()}.jaxavg.npz"
            archives.stage(staged, id=self.id, start=self.saved, stop=results.done, losses=losses)
            staged.replace(self.folder / name)
        header = {"version": VERSION, "id": self.id, "study": self.study, "code": self.code}
        archives.stage(staged, header=np.bytes_(json.dumps(header)), **results.arrays())
        if np.any(results.done < self.to_replace):
            self._drop_old_draws(staged.replace(self.extension))
        else:
            if self.intact == self.state:  # a damaged state must not displace the good one before
                self.intact = self.state.replace(self.previous)
            self.intact = staged.replace(self.state)
            self._drop_old_draws(self.state)
            if self.to_replace.any():
                self.extension.unlink(missing_ok=True)
                self._drop_old_draws(self.extension)
        self.saved = self.seen = results.done.copy()

    def _drop_old_draws(self, path: Path) -> None:
        if path in self.superseded:
            for draws in self._draws(self.superseded.pop(path)):
                draws.unlink()

    def _draws(self, name: str) -> list[Path]:
        return list(self.folder.glob(f"draws-{glob.escape(name)}-*.jaxavg.npz"))

    def _opened(self, arrays: dict[str, np.ndarray] | None) -> State | None:
        """None if there are no replications."""
        if not arrays:
            return None
        header = json.loads(arrays["header"].item())
        if header["version"] > VERSION:
            raise ValueError(
                f"{self.folder} is in format version {header['version']}. Upgrade jaxavg."
            )
        return State(header, arrays) if arrays["done"].any() else None

    def _take(self, stored: State, path: Path) -> bool:
        """Check that this study extends the stored one. Take its results, if they are complete."""
        (header, arrays), results = stored, self.results
        places = self._places(header, path)
        if arrays["done"].max() > self.engine.reps:
            raise ValueError(
                f"{self.folder} already holds {arrays['done'].max()} replications, more than "
                f"reps={self.engine.reps}. Ask for that many or more, or use another folder."
            )
        is_stored = places.cells >= 0
        done = np.where(is_stored, arrays["done"][places.cells], 0)
        is_complete = min(places.rows.min(), places.estimators.min()) >= 0 and (
            header["version"] == 1 or header["study"]["settings"] == self.study["settings"]
        )
        if self.code["cells"] or not is_complete or done.min() < self.engine.reps:
            head = places.of_losses(arrays["head"][places.cells])
            head[~is_stored] = np.inf
            self._refuse(users_code.changed_losses(self.engine, self.labels, head), path)

        if is_complete:
            results.take(arrays, places)
            if results.draws is not None:
                self._load_draws(header, places)
        elif path == self.state:
            self.to_replace = done
        if header["version"] > 1 and is_complete and places.are_unmoved(len(arrays["done"])):
            self.id, self.saved = header["id"], results.done.copy()
        elif header["version"] > 1:
            self.superseded[path] = header["id"]
        return is_complete

    def _places(self, header: dict[str, Any], path: Path) -> Places:
        if header["version"] == 1:
            note = " It is in format version 1, which extends in reps only."
            self._refuse(version_1.changes(header, self.study, self.cells, self.labels), path, note)
            cells, _, rows, estimators = self.results.head.shape
            return Places(np.arange(cells), np.arange(rows), np.arange(estimators))
        note = " A study may gain cells, estimators, metrics and replications, but lose none."
        self._refuse(description.changes(header["study"], self.study), path, note)
        places = description.places(header["study"], self.study)
        edits = users_code.edits(header["code"], self.code, self.engine, self.labels, places)
        self._refuse(edits, path)
        return places

    def _load_draws(self, header: dict[str, Any], places: Places) -> None:
        results = self.results
        if header["version"] == 1:
            found = results.fill_draws(version_1.read_draws(self.folder, results), places)
            for cell in np.flatnonzero(results.done).tolist():
                is_whole = found[cell] >= results.done[cell]
                found[cell] *= is_whole and version_1.draws_give_means(results, cell)
        else:
            parts = filter(None, map(archives.read, self._draws(header["id"])))
            found = results.fill_draws((p for p in parts if p["id"] == header["id"]), places)
        if incomplete := np.flatnonzero(found < results.done).tolist():
            warnings.warn(
                f"Some draws in {self.folder} are damaged or missing, and will be run again.",
                stacklevel=2,
            )
        for cell in incomplete:
            results.rewind(cell, found[cell])

    def _refuse(self, found: Iterable[str], path: Path, note: str = "") -> None:
        if reasons := list(dict.fromkeys(found))[:_SHOWN]:
            remedy = "use another folder"
            if path == self.extension:
                remedy = f"delete {path.name} to give up the estimators and metrics last added"
            raise ValueError(
                f"The checkpoint in {self.folder} is of another study: {'; '.join(reasons)}.{note} "
                f"Undo the change, or {remedy}."
            )


def _first_whole(*paths: Path) -> tuple[Path | None, dict[str, np.ndarray] | None]:
    for path in filter(Path.exists, paths):
        if arrays := archives.read(path):
            return path, arrays
        warnings.warn(f"{path} is damaged. Its replications will be run again.", stacklevel=2)
    return None, None
