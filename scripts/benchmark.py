"""Time jaxavg beside its first release and its peers, and print a Markdown table.

Each row runs in a fresh process, and checks that the answers agree. It needs the `dev` extra, git,
and R with BMS, glmnet, leaps and jsonlite for the rows that race R.
"""

import argparse
import importlib
import multiprocessing
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import benchmarks
import numpy as np
from benchmarks.harness import NEW, ROWS, Measured, measure

RELEASE = "98bb1c1"

for module in pkgutil.iter_modules(benchmarks.__path__):
    importlib.import_module(f"benchmarks.{module.name}")


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:,.{seconds < 100:d}f} s"


def beside(theirs: float, ours: float) -> str:
    ratio = theirs / ours
    return (
        f"{duration(theirs)} ({ratio:.2g}x)"
        if ratio < 10
        else f"{duration(theirs)} ({ratio:,.0f}x)"
    )


def use_package(folder: str) -> None:
    sys.path.insert(0, folder)
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, os.environ.get("PYTHONPATH", "")])


def in_fresh_process(name: str, package: Path, peers: bool) -> Measured:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, use_package, (str(package),)) as fresh:
        return fresh.submit(measure, name, peers).result()


def line(name: str, ours: Measured, released: Measured | None) -> str:
    before = []
    if released:
        before = [f"first {beside(released.first, ours.first)}"]
        before += (
            [f"warm {beside(released.warm, ours.warm)}"] if ours.warm and released.warm else []
        )
        if ours.errors is not None:
            before += [f"{np.median(released.errors / ours.errors) ** 2:.2g}x the variance"]
    peers = [f"{label}: {beside(s, ours.warm or ours.first)}" for label, s in ours.peers.items()]
    times = duration(ours.first), duration(ours.warm) if ours.warm else "", f"{ours.peak:.2f}"
    return f"| {' | '.join([name, *times, ', '.join(before), '; '.join(peers)])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="rows; GPU's only if it says GPU")
    parser.add_argument("--alone", action="store_true", help="leave out the release and the peers")
    options, root = parser.parse_args(), Path(__file__).resolve().parent.parent
    print("| Work | First call | Warm | Peak GB | Release 0.1 | Peer |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        if not options.alone:
            archive = f"{folder}/release.tar"
            subprocess.run(
                ["git", "archive", "-o", archive, RELEASE, "jaxavg"], cwd=root, check=True
            )
            shutil.unpack_archive(archive, folder)
        names = [name for name in ROWS if name.startswith("GPU") == ("GPU" in options.pattern)]
        for name in filter(re.compile(options.pattern).search, names):
            ours = in_fresh_process(name, root, peers=not options.alone)
            compared = not options.alone and name not in NEW
            released = in_fresh_process(name, Path(folder), peers=False) if compared else None
            print(line(name, ours, released), flush=True)


if __name__ == "__main__":
    main()
