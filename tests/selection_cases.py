"""The data sets that R also solved. As a script, prints them for tests/data/selection.R."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import reference as ref

WALKS = ["aic both full", "bic both empty", "f both empty"]


def tangled(seed, n, p):
    """Columns with three common factors, so that greedy walks must undo some of their moves."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 3)) @ rng.normal(size=(3, p))
    return X, X @ (rng.normal(size=p) * (rng.random(p) < 0.4)) + 3 * n**0.5 / 5 * rng.normal(size=n)


@cache
def cases():
    found = {"wage1": dict(zip("Xy", ref.wage1(), strict=True), walks=WALKS, leaps=True)}
    for seed in range(4):
        X, y = tangled(seed, 526, 29)
        found[f"large{seed}"] = dict(X=X, y=y, walks=WALKS, leaps=True)
    for seed in range(8):
        X, y = tangled(seed, 30, 6)
        walks = ["aic both full", "aic forward empty", "bic backward full", "f both full"]
        found[f"small{seed}"] = dict(X=X, y=y, walks=walks)
    for seed in range(6):
        X, y = tangled(seed, 60, 14)
        X[:, 2:6] = np.arange(60)[:, None] % 4 == np.arange(4)  # every level of a factor
        X[:, 8], X[:, 11], X[:, 13] = 0, X[:, 0] + X[:, 7], X[:, 9]
        found[f"aliased{seed}"] = dict(
            X=X,
            y=y + seed * X[:, 3],
            weight=1 + np.arange(60) % 3,
            groups=[0, 1, 2, 2, 2, 2, 3, 3, 3, 4, 5, 5, 6, 6],
            keep=[1],
            walks=["aic both full", "aic both empty"],
        )
    for seed in range(3):
        X, y = tangled(seed, 40, 8)
        noise = np.random.default_rng(100 + seed).normal(size=(40, 52))
        found[f"wide{seed}"] = dict(X=np.column_stack([noise, X]), y=y, walks=["f both empty"])
    return found


@cache
def answers():
    return json.loads((Path(__file__).parent / "data" / "selection.json").read_text())


if __name__ == "__main__":
    print(json.dumps(cases(), default=np.ndarray.tolist))
