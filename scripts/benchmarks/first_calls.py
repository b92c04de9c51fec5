"""What a notebook user waits for: many fits on data sets of about one size, compiling included."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import Race, Timed, once, row


def session(verb):
    """Four estimators on ten data sets each, from 526 x 9 to 800 x 14. Returns its seconds."""
    import pandas as pd

    import jaxavg as ja

    def run():
        rng = np.random.default_rng(0)
        for n, p in zip(
            np.linspace(526, 800, 10, dtype=int), [9, 10, 11, 12, 13, 14] * 2, strict=False
        ):
            X = rng.standard_normal((n, p))
            y = X @ 0.5 ** np.arange(p) + rng.standard_normal(n)
            frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
            for estimator in (ja.MMA("nested"), ja.JMA("nested"), ja.Stepwise(), ja.Lasso()):
                result = (
                    ja.fit(estimator, X, y)
                    if verb == "fit"
                    else ja.regress(estimator, "y ~ .", frame)
                )
                np.asarray(result.coef)

    with warnings.catch_warnings(action="ignore"):
        return once(run).seconds


@row("Notebook session, 40 calls of `regress`", verb="regress")
@row("Notebook session, 40 calls of `fit`", verb="fit")
def notebook(verb):
    return Race(lambda: Timed(session(verb), None), warm=False)


@row("The same in a second process with `use_cache()`, `regress`", new=True, verb="regress")
@row("The same in a second process with `use_cache()`, `fit`", new=True, verb="fit")
def second_process(verb):
    def run(folder):
        code = "import jaxavg, benchmarks.first_calls as calls"
        code += f"; jaxavg.use_cache({folder!r}); print(calls.session({verb!r}))"
        scripts = Path(__file__).parent.parent
        return float(subprocess.check_output([sys.executable, "-c", code], cwd=scripts))

    def twice():
        with tempfile.TemporaryDirectory() as folder:
            return Timed([run(folder), run(folder)][1], None)

    return Race(twice, warm=False)
