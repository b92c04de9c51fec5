"""A study's results on disk: atomic, versioned and free of pickle. See docs/long-runs.md."""

import json
import os
import secrets
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax
import numpy as np
lazy import filelock

from jaxavg.montecarlo import archives, users_code, version_1
from jaxavg.montecarlo.description import by_name, describe, differences
from jaxavg.montecarlo.engine import Engine
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.labels import Labels
from jaxavg.montecarlo.results import Results

VERSION = 2
_INTERVAL = 0.5  # seconds between saves
_SHOWN = 5  # differences in a message
_ARRAYS = ("done", "moments", "status", "head", "counts", "sums")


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
    """Every file that it writes has "jaxavg" in its name, and it changes no other."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.state, self.previous = folder / "state.jaxavg.npz", folder / "previous.jaxavg.npz"
        self.intact: Path | None = None  # the newest state that is whole
        self.stored = self._read_state() or version_1.read_state(self.folder)

    @property
    def is_random(self) -> bool:
        """Whether it holds independent draws, which a run must then go on with."""
        if not self.stored or "done" not in self.stored or not self.stored["done"].any():
            return False
        header = json.loads(self.stored["header"].item())
        return header["version"] == 1 or header["study"]["settings"]["sampling"] == "random"

    def resume(
        self, engine: Engine, cells: list[Experiment], labels: Labels, seed: int, results: Results
    ) -> None:
        """Fill `results`, which are then the ones that it saves."""
        self.engine, self.labels, self.results = engine, labels, results
        self.id = secrets.token_hex(8)  # ties the files of draws to their state
        self.study = describe(engine, cells, labels, seed)
        self.code = users_code.hashes(engine, labels)
        self.resumed = self._resume()
        self.seen, self.due = results.done.copy(), 0.0
        self.saved = self.seen if self.intact else np.zeros_like(results.done)
        if not self.resumed:
            self._save()  # a folder that cannot be written fails now, before any work

    def save_if_due(self) -> None:
        if time.monotonic() >= self.due:
            self.save_what_is_new()
            self.due = time.monotonic() + _INTERVAL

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
        arrays = {name: getattr(results, name) for name in _ARRAYS}
        arrays |= {f"pairs-{cell}": pairs for cell, pairs in results.pairs.items()}
        archives.stage(staged, header=np.bytes_(json.dumps(header)), **arrays)
        if self.intact == self.state:  # a damaged state must not displace the good one before it
            self.intact = self.state.replace(self.previous)
        self.intact = staged.replace(self.state)
        self.saved = self.seen = results.done.copy()

    def _resume(self) -> bool:
        """Load the newest state that is whole, if there is one and it is of this study."""
        stored, results = self.stored, self.results
        if not stored:
            return False
        header = json.loads(stored["header"].item())
        if header["version"] > VERSION:
            raise ValueError(
                f"{self.folder} is in format version {header['version']}. Upgrade jaxavg."
            )
        if not stored["done"].any():
            return False
        study = by_name(self.study)
        if header["version"] == 1:
            self._refuse(version_1.differences_from(header, study, self.labels.estimators))
        else:
            self._refuse(differences(by_name(header["study"]), study))
            self._refuse(users_code.edits(header["code"], self.code))
            self.id = header["id"]
        if stored["done"].max() > self.engine.reps:
            raise ValueError(
                f"{self.folder} already holds {stored['done'].max()} replications, more than "
                f"reps={self.engine.reps}. Ask for that many or more, or use another folder."
            )
        vars(results).update({name: stored[name] for name in _ARRAYS if name in stored})
        results.pairs = {int(n[6:]): stored[n] for n in stored if n.startswith("pairs-")}
        if results.draws is not None:
            self._load_draws(header["version"])
        if self.code["pieces"] or results.done.min() < self.engine.reps:
            self._refuse(users_code.changed_losses(self.engine, self.labels, results))
        return True

    def _read_state(self) -> dict[str, np.ndarray] | None:
        for path in filter(Path.exists, (self.state, self.previous)):
            if stored := archives.read(path):
                self.intact = path
                return stored
            warnings.warn(f"{path} is damaged. Its replications will be run again.", stacklevel=2)
        return None

    def _load_draws(self, version: int) -> None:
        results = self.results
        if version == 1:
            found = results.fill_draws(version_1.read_draws(self.folder, results))
            for cell in np.flatnonzero(results.done).tolist():
                is_whole = found[cell] >= results.done[cell]
                found[cell] *= is_whole and version_1.draws_give_means(results, cell)
        else:
            parts = map(archives.read, self.folder.glob(f"draws-{self.id}-*.jaxavg.npz"))
            found = results.fill_draws(part for part in parts if part and part["id"] == self.id)
        if incomplete := np.flatnonzero(found < results.done).tolist():
            warnings.warn(
                f"Some draws in {self.folder} are damaged or missing, and will be run again.",
                stacklevel=2,
            )
        for cell in incomplete:
            results.rewind(cell, found[cell])

    def _refuse(self, found: Iterable[str]) -> None:
        if reasons := list(found)[:_SHOWN]:
            raise ValueError(
                f"The checkpoint in {self.folder} is of another study: {'; '.join(reasons)}. "
                "Undo the change, or use another folder."
            )
