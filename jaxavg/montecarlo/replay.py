"""A study's samples, drawn again."""

from jax import Array

from jaxavg.backend.options import DrawSettings
from jaxavg.backend.programs import call, holds_users_code
from jaxavg.dgps.base import built
from jaxavg.dgps.gaussian import draw_with_rows
from jaxavg.dgps.keys import replication_key
from jaxavg.dgps.sample import Sample
from jaxavg.dgps.sobol import Point
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.grid import by_shape
from jaxavg.montecarlo.users_code import hash_of_draw


class Replay:
    """It keeps the settings that the study ran under, and knows users' code by its hash."""

    def __init__(self, cells: list[Experiment], key: Array) -> None:
        self.cells, self.key, self.settings = cells, key, DrawSettings.current()
        dgps = [cell.dgp for cell in cells]
        self.shapes = by_shape(dgps) if holds_users_code(dgps[0]) else []
        self.hashes = [hash_of_draw(dgps[cells[0]], key) for cells in self.shapes]

    def sample(self, cell: int, index: int) -> Sample:
        with self.settings.applied():
            for cells, hashed in zip(self.shapes, self.hashes, strict=True):
                if cell in cells and hash_of_draw(self.cells[cells[0]].dgp, self.key) != hashed:
                    raise ValueError(
                        "The code of the DGP, or a value that it reads, has changed since the "
                        "study ran, so it would draw other data. Undo that, or run the study again."
                    )
            dgp, key = self.cells[cell].dgp, replication_key(self.key, index)
            if self.cells[cell].has_streams:
                return call(draw_with_rows, built(dgp), key, Point(self.key, index))
            return dgp.draw(key)
