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
    for p in (33, 36, 41):
        found[f"terms{p}"] = dict(zip("Xy", tangled(p, 150, p), strict=True), walks=[], leaps=True)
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
def awkward_cases(p):
    """By name, data sets of 40 rows and p columns, which must be 6 or more."""
    X, y = tangled(1, 40, p)
    rows, wave = np.arange(40), np.cos(np.arange(40))

    def replaced(places, columns):
        changed = X.copy()
        changed[:, places] = columns
        return changed

    dummies = rows[:, None] % 4 == np.arange(4)
    return {
        "plain": (X, y),
        "twin and constant": (replaced([3, 5], np.c_[0 * y + 2, X[:, 1]]), y + 2 * X[:, 1]),
        "near twin": (replaced(1, X[:, 0] + 1e-6 * wave), y + 2 * wave),
        "raw polynomial": (replaced(range(5), rows[:, None] ** np.arange(1, 6)), y + rows % 20),
        "every dummy": (replaced(range(2, 6), dummies), y + dummies @ [0, 4, 1, -3]),
        "few distinct rows": (X[rows % 5], y),
        "units": (X * np.logspace(-8, 8, p), 1e-6 * y + 1),
        "exact fit": (X, 1 + X[:, 2] - X[:, 5]),
        "constant y": (X, 0 * y + 3),
    }


@cache
def answers():
    return json.loads((Path(__file__).parent / "data" / "selection.json").read_text())


if __name__ == "__main__":
    print(json.dumps(cases(), default=np.ndarray.tolist))
