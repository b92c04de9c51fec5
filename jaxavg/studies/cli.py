"""Run a published study, print its table, and write it and its figure to a folder."""

import argparse
import atexit
import gc
import importlib
from pathlib import Path

STUDIES = ("hansen", "selection", "hansen-racine", "fan-li")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="jaxavg", description=__doc__, argument_default=argparse.SUPPRESS
    )
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--reps", type=int, metavar="N", help="replications in each cell")
    parser.add_argument("--seed", type=int, metavar="S", help="default: 0")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", default="results", help="default: results"
    )
    parser.add_argument("--checkpoint", metavar="DIR", help="save as it goes, and resume from here")
    options = vars(parser.parse_args(argv))
    name, out = options.pop("study"), options.pop("out")
    gc.set_threshold(100_000)  # tracing makes millions of objects, and few of them are garbage
    atexit.register(gc.freeze)  # or Python searches them all for half a second as it exits
    module = importlib.import_module(f"jaxavg.studies.{name.replace('-', '_')}")
    try:
        out.mkdir(parents=True, exist_ok=True)
        study = module.run(**options)
        text, figure = module.report(study)
        try:
            study.table.to_csv(out / f"{name}.csv", index=False)
            figure.savefig(out / f"{name}.png", dpi=200)
        finally:  # the table is shown even if it cannot be saved, and saved even if not shown
            print(text)
    except (ValueError, OSError) as error:
        parser.exit(1, f"jaxavg: {error}\n")
    print(f"\nWrote {out / name}.csv and {out / name}.png")
