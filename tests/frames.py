"""The columns of a formula, without a fit and so without compiling."""

import numpy as np
import pandas as pd

from jaxavg.frames.encoding import Encoding
from jaxavg.frames.table import Table

N = 60


def sample():
    rng = np.random.default_rng(3)
    return pd.DataFrame(
        {
            "y": rng.normal(size=N),
            "u": rng.uniform(2, 9, N),
            "v": rng.normal(size=N),
            "g": rng.permutation(list("pqr") * 20),
            "h": rng.permutation(list("st") * 30),
            "k": rng.permutation(list("ABC") * 20),
        }
    )


class Columns:
    """`X` is a frame of the complete rows. `names` are the caller's, and `arguments` regress's."""

    def __init__(self, right, data, arguments=None, **names):
        self.encoding, self.rows = Encoding.learn(
            f"y ~ {right}", Table(data), names, **arguments or {}
        )
        self.X = pd.DataFrame(
            self.rows.inputs.X, self.rows.table.index[self.rows.used], self.encoding.names
        )

    def on(self, data):
        """X in new rows, with NaN where they are incomplete."""
        table, terms = Table(data), self.encoding.term_of
        X = np.full((len(table), len(terms)), np.nan)
        for rows, part, _ in self.encoding.apply(table, self.rows.table, terms):
            X[rows] = part
        return X
