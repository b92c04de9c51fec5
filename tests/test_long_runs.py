"""Checkpoints, several devices and several processes."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace as Settings

import jax
import numpy as np
import pandas as pd
import pytest
import worker
from pandas.testing import assert_frame_equal
from worker import run

import jaxavg as ja
from jaxavg.montecarlo.chunks import chunk_size
from jaxavg.montecarlo.results import Results


def start(*arguments, **env):
    command = [sys.executable, worker.__file__, *map(str, arguments)]
    return subprocess.Popen(command, env={**os.environ, "JAX_PLATFORMS": "cpu", **env})


def finish(*processes):
    try:
        assert [process.wait(timeout=240) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


def assert_uninterrupted(table, reps):
    assert_frame_equal(table, run(reps).table, rtol=1e-11)


def done(folder):
    try:
        with np.load(folder / "state.npz") as state:
            return int(state["done"].min())
    except FileNotFoundError:
        return 0


@pytest.fixture
def starts(monkeypatch):
    """The first replication of each chunk that is added to a study."""
    seen, add = [], Results.add
    monkeypatch.setattr(Results, "add", lambda self, c: (seen.append(c.start), add(self, c)))
    return seen


def test_a_killed_run_resumes_on_four_devices(tmp_path):
    out, folder = tmp_path / "out.csv", tmp_path / "state"
    process = start(out, 10**9, "--checkpoint", folder)
    deadline = time.monotonic() + 240
    while done(folder) < 50 and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.01)
    process.kill()
    process.wait()
    with np.load(max(folder.glob("*.npz"))) as state:
        reps = int(state["done"].max()) + 101
    assert reps > 150
    finish(start(out, reps, "--checkpoint", folder, JAX_NUM_CPU_DEVICES="4"))
    assert_uninterrupted(pd.read_csv(out), reps)


def test_two_processes_give_the_same_table(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    run(30, checkpoint=tmp_path)
    shared = 101, "--checkpoint", tmp_path, "--port", port
    finish(*(start(tmp_path / f"{i}.csv", *shared, "--process", i) for i in range(2)))
    for i in range(2):
        assert_uninterrupted(pd.read_csv(tmp_path / f"{i}.csv"), 101)
    assert done(tmp_path) == 101


def test_float32_agrees_and_its_checkpoint_is_not_mixed_with_float64(tmp_path):
    finish(start(tmp_path / "out.csv", 20_000, "--checkpoint", tmp_path, JAX_ENABLE_X64="0"))
    single, double = pd.read_csv(tmp_path / "out.csv"), run(20_000).table
    assert np.all(
        np.abs(single["value"] - double["value"]) < 4 * np.hypot(single["se"], double["se"])
    )
    with pytest.raises(ValueError, match="precision was 'float32'"):
        run(20_000, checkpoint=tmp_path)


def test_a_chunk_tallied_in_blocks_gives_the_same_table():
    assert_frame_equal(run(3000, chunk=2048).table, run(3000).table, rtol=1e-11)


@pytest.mark.parametrize("gigabytes", [8, 80])
def test_a_gpus_chunk_follows_its_memory(gigabytes, monkeypatch):
    limit = gigabytes * 10**9
    gpu = Settings(platform="gpu", memory_stats=lambda: {"bytes_limit": limit})
    monkeypatch.setattr(jax, "local_devices", lambda: [gpu])
    assert limit / 100 < chunk_size(10**5, 10**9) * 10**5 < limit / 10
    assert chunk_size(10**5, 1000) == 1024
    assert chunk_size(limit, 1000) == 1


def test_a_run_extends_without_repeating_work(tmp_path, starts):
    run(30, checkpoint=tmp_path, keep_draws=True)
    starts.clear()
    study = run(50, checkpoint=tmp_path, keep_draws=True)
    assert starts == [30, 37, 44]
    assert_frame_equal(study.draws, run(50, keep_draws=True).draws, rtol=1e-11)
    assert_uninterrupted(study.table, 50)


@pytest.mark.parametrize(
    ("pattern", "resumes_at"), [("state.npz", 37), ("*.npz", 0), ("draws-0-30-*", 30)]
)
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_costs_only_its_own_replications(
    tmp_path, starts, pattern, resumes_at, share
):
    for reps in (30, 37, 44):
        run(reps, checkpoint=tmp_path, keep_draws=True)
    for path in tmp_path.glob(pattern):
        os.truncate(path, int(path.stat().st_size * share))
    starts.clear()
    with pytest.warns(UserWarning, match="damaged"):
        study = run(60, checkpoint=tmp_path, keep_draws=True)
    assert starts[0] == resumes_at
    assert_frame_equal(study.draws, run(60, keep_draws=True).draws, rtol=1e-11)
    assert_uninterrupted(study.table, 60)


@contextmanager
def small_disk(folder):
    """A file system of its own, mounted in the namespace of a child process."""
    mount = 'mount -t tmpfs -o size=256k none "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        if not owner.stdout.readline():
            pytest.skip("user namespaces are disabled")
        yield Path(f"/proc/{owner.pid}/root{folder}")


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs Linux")
@pytest.mark.parametrize("spare", [0, 4096])
def test_a_full_disk_loses_nothing(tmp_path, starts, spare):
    with small_disk(tmp_path) as disk:
        folder, ballast = disk / "saved", disk / "ballast"
        run(30, checkpoint=folder, keep_draws=True)
        before = {path: path.read_bytes() for path in folder.iterdir()}
        ballast.write_bytes(bytes(shutil.disk_usage(disk).free - spare))
        with pytest.warns(UserWarning, match="No space left on device"):
            study = run(60, checkpoint=folder, keep_draws=True)
        assert {path: path.read_bytes() for path in before} == before
        assert_uninterrupted(study.table, 60)

        ballast.unlink()
        starts.clear()
        resumed = run(60, checkpoint=folder, keep_draws=True)
    assert starts[0] == 30
    assert_frame_equal(resumed.draws, study.draws, rtol=1e-11)
    assert_uninterrupted(resumed.table, 60)


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("seed was 0 and is 1", {"seed": 1}),
        ("alpha of the DGP was 1.0 and is 2.0", {"dgp": ja.HansenDGP(30, 2.0, 0.5, 4)}),
        (r"grid\['r2'\] was \[0.2, 0.7\]", {"grid": {"r2": [0.2, 0.8]}}),
        ("metrics was", {"metrics": ["coef"]}),
        (
            "penalty of estimator 'MMA'",
            {"estimators": {"MMA": ja.MMA("nested", penalty=3), "AIC": ja.Select("nested")}},
        ),
        ("already holds 30", {"reps": 20}),
    ],
)
def test_another_study_is_refused_by_name(tmp_path, message, change):
    run(30, checkpoint=tmp_path)
    with pytest.raises(ValueError, match=message):
        run(**{"reps": 60, "checkpoint": tmp_path} | change)
    assert done(tmp_path) == 30


def test_an_edited_function_is_refused(tmp_path):
    def own(cap, settings):
        return {"own": lambda X, y: (settings.share * X.T @ y).clip(max=cap)}

    run(10, checkpoint=tmp_path, estimators=own(1e6, Settings(share=0.03)))
    with pytest.raises(ValueError, match="estimator 'own' was edited"):
        run(20, checkpoint=tmp_path, estimators=own(1e5, Settings(share=0.03)))
    with pytest.raises(ValueError, match="estimator 'own' now gives other values"):
        run(20, checkpoint=tmp_path, estimators=own(1e6, Settings(share=0.02)))
    assert run(20, checkpoint=tmp_path, estimators=own(1e6, Settings(share=0.03))).reps == 20


def test_a_stored_version_1_checkpoint_opens_and_extends(tmp_path, starts):
    shutil.copytree(Path(__file__).parent / "data" / "checkpoint-v1", tmp_path, dirs_exist_ok=True)
    study = run(40, checkpoint=tmp_path, keep_draws=True)
    assert starts[0] == 30
    assert_frame_equal(study.draws, run(40, keep_draws=True).draws, rtol=1e-11)
    assert_uninterrupted(study.table, 40)


def test_a_later_format_is_refused(tmp_path):
    np.savez(tmp_path / "state.npz", header=json.dumps({"version": 2}))
    with pytest.raises(ValueError, match="Upgrade jaxavg"):
        run(10, checkpoint=tmp_path)
