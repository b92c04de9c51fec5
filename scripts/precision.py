"""Compare float32 with float64 on the `selection` study and the corners of Hansen's.

Usage: python scripts/precision.py [REPS]. The two precisions draw unrelated numbers, so each z
should look standard normal. It exits with an error if one is beyond 4.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

CORNERS = {"n": [50, 1000], "alpha": [0.5, 1.5], "r2": [0.1, 0.9]}


def table(reps: int, x64: str) -> pd.DataFrame:
    os.environ["JAX_ENABLE_X64"] = x64  # read when JAX is first imported
    import jaxavg as ja
    from jaxavg.studies import hansen, selection

    dgp, metrics = ja.HansenDGP(n=150, alpha=1.0, r2=0.5), ["in_sample", "prediction"]
    corners = ja.simulate(dgp, hansen.ESTIMATORS, grid=CORNERS, metrics=metrics, reps=reps)
    tables = {"hansen": corners.table, "selection": selection.run(reps).table}
    return pd.concat(tables, names=["study", "row"])


def main() -> None:
    reps = int(sys.argv[1]) if sys.argv[1:] else 10**6
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh:
        single, double = fresh.map(table, [reps] * 2, "01")
    z = (single["value"] - double["value"]) / np.hypot(single["se"], double["se"])
    both = double.join(single[["value", "se", "failed"]], rsuffix="32").assign(z=z)
    print(both.to_string(na_rep=""))
    print(z.abs().groupby("study").agg(["size", "max"]))
    if z.abs().max() > 4:
        sys.exit("The precisions disagree.")


if __name__ == "__main__":
    main()
