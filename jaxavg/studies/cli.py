"""Run a published study, print its table, and write it and its figure to a folder."""

import argparse
import atexit
import gc
import tempfile
from pathlib import Path
from typing import Any

from jaxavg.backend.cache import use_cache
from jaxavg.montecarlo.checkpoint import Checkpoint
from jaxavg.montecarlo.experiment import SAMPLINGS
from jaxavg.studies import fan_li, hansen, hansen_racine, selection

STUDIES = {
    "hansen": hansen,
    "selection": selection,
    "hansen-racine": hansen_racine,
    "fan-li": fan_li,
}
_INTERRUPTED = 130  # the exit status that shells give to Ctrl-C


def main(argv: list[str] | None = None) -> None:
    parser = _parser()
    options = vars(parser.parse_args(argv))
    name, out = options.pop("study"), options.pop("out").expanduser()
    table_file, figure_file = out / f"{name}.csv", out / f"{name}.png"
    gc.set_threshold(100_000)  # tracing makes millions of objects, and few of them are garbage
    atexit.register(gc.freeze)  # or Python searches them all for half a second as it exits
    try:
        _check_writable(out, table_file, figure_file)
        if not options.pop("no_cache"):
            use_cache()
        if "reps" not in options and _draws_independently(options):
            options["reps"] = STUDIES[name].INDEPENDENT_REPS
        study = STUDIES[name].run(**options)
        text, figure = STUDIES[name].report(study)
        try:
            study.table.to_csv(table_file, index=False)
            figure.savefig(figure_file, dpi=200)
        finally:  # the table is shown even if it cannot be saved, and saved even if not shown
            print(text)
    except (ValueError, OSError) as error:
        parser.exit(1, f"jaxavg: {error}\n")
    except KeyboardInterrupt:
        resume = " The same command resumes it." if "checkpoint" in options else ""
        parser.exit(_INTERRUPTED, f"jaxavg: interrupted.{resume}\n")
    print(f"\nWrote {table_file} and {figure_file}")


def _parser() -> argparse.ArgumentParser:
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
    parser.add_argument(
        "--sampling", choices=SAMPLINGS, help="auto (default): Sobol streams where they apply"
    )
    parser.add_argument(
        "--no-cache", action="store_true", default=False, help="keep no compiled programs on disk"
    )
    return parser


def _draws_independently(options: dict[str, Any]) -> bool:
    """A checkpoint goes on with the kind of draws that it has."""
    folder = options.get("checkpoint")
    is_stored = bool(folder and Checkpoint(Path(folder).expanduser()).is_random)
    return is_stored or options.get("sampling") == "random"


def _check_writable(folder: Path, *files: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        for file in filter(Path.exists, files):
            file.open("ab").close()
    except OSError as error:
        raise OSError(
            f"cannot write the results in {folder}: {error}. Use another --out."
        ) from None
