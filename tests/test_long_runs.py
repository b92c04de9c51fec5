"""Several devices and processes, large studies, JAX's settings and progress."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import fresh
import jax
import numpy as np
import pandas as pd
import pytest
import worker
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from threadpoolctl import threadpool_info, threadpool_limits
from worker import run_mixed, run_own

import jaxavg as ja
from jaxavg.backend import devices
from jaxavg.backend.threads import one_blas_thread
from jaxavg.montecarlo import archives, progress
from jaxavg.montecarlo.results import Results

DGP, OLS = ja.LinearDGP(n=12, beta=[0.5]), {"OLS": ja.OLS()}


def start(*arguments, **env):
    command = [sys.executable, worker.__file__, *map(str, arguments)]
    return subprocess.Popen(command, env={**os.environ, "JAX_PLATFORMS": "cpu", **env})


def finish(*processes):
    try:
        assert [process.wait(timeout=240) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


def assert_uninterrupted(csv, reps):
    numbers = ["value", "se", "reps", "failed"]
    assert_frame_equal(pd.read_csv(csv)[numbers], run_mixed(reps).table[numbers], rtol=1e-11)


def done(folder):
    try:
        return int(archives.read(folder / "state.jaxavg.npz")["done"].min())
    except FileNotFoundError:
        return 0


@pytest.mark.slow
def test_a_run_holds_its_folder_until_it_is_killed_and_then_resumes_on_four_devices(tmp_path):
    out, folder = tmp_path / "out.csv", tmp_path / "state"
    process = start(out, 10**9, "--checkpoint", folder)
    try:
        deadline = time.monotonic() + 240
        while done(folder) < 50 and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        with pytest.raises(ValueError, match="Another run"):
            run_mixed(10**9, checkpoint=folder)
    finally:
        process.kill()
        process.wait()
    reps = max(archives.read(path)["done"].max() for path in folder.glob("*.npz")) + 101
    assert reps > 150
    finish(start(out, reps, "--checkpoint", folder, JAX_NUM_CPU_DEVICES="4"))
    assert_uninterrupted(out, reps)


@pytest.mark.slow
def test_two_processes_give_the_same_table(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    run_mixed(30, checkpoint=tmp_path)
    shared = 101, "--checkpoint", tmp_path, "--port", port
    finish(*(start(tmp_path / f"{i}.csv", *shared, "--process", i) for i in range(2)))
    for i in range(2):
        assert_uninterrupted(tmp_path / f"{i}.csv", 101)
    assert done(tmp_path) == 101


def test_a_study_and_its_replay_follow_the_callers_precision(tmp_path):
    options = {"reps": 20_000, "metrics": ["coef"], "keep_draws": True}
    with jax.enable_x64(False):
        single = ja.simulate(DGP, OLS, checkpoint=tmp_path, **options)
    value, se = single.table.loc[0, ["value", "se"]]
    assert abs(value - 1 / 10) < 4 * se
    assert (single.draws == single.draws.astype(np.float32)).all(axis=None)
    sample = single.replay(19_000)
    coef = np.linalg.lstsq(sample.X, sample.y)[0]
    assert_allclose(single.draws.iloc[19_000], (coef - 0.5) ** 2, rtol=1e-3)
    with pytest.raises(ValueError, match="precision was 'float32'"):
        ja.simulate(DGP, OLS, checkpoint=tmp_path, **options)


@pytest.mark.slow
def test_a_study_follows_the_callers_kind_of_key():
    with jax.default_prng_impl("philox4x32"):
        value = ja.simulate(DGP, OLS, reps=50, chunk=7).table["value"][0]
    assert_allclose(value, ja.risk(DGP, ja.OLS(), jax.random.key(0, impl="philox4x32"), reps=50))
    with jax.default_prng_impl("unsafe_rbg"), pytest.raises(ValueError, match="batched"):
        ja.simulate(DGP, OLS, reps=50)
    with pytest.raises(ValueError, match="batched"):
        ja.risk(DGP, ja.OLS(), jax.random.key(0, impl="rbg"), reps=50)


def test_blas_gets_its_threads_back_after_overlapping_and_interrupted_studies(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    run_own(7)
    with threadpool_limits(3, "blas"):
        before = threadpool_info()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(run_own, [100, 2000, 500]))
        monkeypatch.setattr(Results, "add", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_own(10**9)
        assert threadpool_info() == before


def test_blas_gets_its_threads_back_from_another_thread_than_took_them():
    with one_blas_thread():  # loads the library
        pass
    before, first, last = threadpool_info(), one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with last:
            other.submit(first.__exit__, None, None, None).result()
            pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
            assert {pool["num_threads"] for pool in pools} == {1}
    assert threadpool_info() == before


def test_off_a_terminal_progress_is_a_line_now_and_then(capsys, monkeypatch):
    run_own(21, progress=True)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "_LINE_INTERVAL", 0)
    run_own(21, progress=True)
    text = capsys.readouterr().err
    assert "\r" not in text
    assert [line.split()[0] for line in text.splitlines()] == ["33%", "67%", "100%"]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run_own(21, progress=True)
    assert "\r" in capsys.readouterr().err


@pytest.mark.slow
def test_a_chunk_tallied_in_blocks_gives_the_same_table():
    assert_frame_equal(run_own(3000, chunk=2048).table, run_own(3000).table, rtol=1e-11)


@pytest.mark.parametrize("gigabytes", [8, 80])
def test_a_gpus_chunk_follows_its_memory(gigabytes, monkeypatch):
    limit = gigabytes * 10**9
    gpu = SimpleNamespace(memory_stats=lambda: {"bytes_limit": limit})
    monkeypatch.setattr(jax, "local_devices", lambda: [gpu])
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    assert limit / 100 < devices.quickest_chunk(10**5, 10**9) * 10**5 < limit / 10
    assert devices.quickest_chunk(10**5, 1000) == 1024
    assert devices.quickest_chunk(limit, 1000) == 1


def test_a_replication_too_large_for_memory_is_refused():
    with pytest.raises(ValueError, match=r"One replication needs arrays of 2\.4. GB"):
        ja.simulate(ja.HansenDGP(10**6, 1.0, 0.5), {"JMA": ja.JMA("nested")}, reps=1)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's unit of memory")
def test_many_cells_of_many_rows_are_lean():
    """Eight cores get more batches than memory lets them run. All at once take over 3 GB."""
    code = """
import resource, numpy as np, jaxavg as ja
dgp, grid = ja.LinearDGP(n=10**6, beta=np.ones(4)), {"sigma": np.linspace(1, 2, 18)}
study = ja.simulate(dgp, {"JMA": ja.JMA("nested")}, grid=grid, reps=1)
assert not study.table["failed"].any()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    (kilobytes,) = fresh.python(code, PYTHON_CPU_COUNT="8")
    assert int(kilobytes) < 2 * 10**6


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory maps")
def test_a_study_of_many_shapes_does_not_run_out_of_memory_maps():
    """Seven programs need over 3,000 maps, and 2,700 are left."""
    code = """
import mmap, pathlib, jaxavg as ja
def run(sizes):
    return ja.simulate(ja.HansenDGP(20, 1, 0.5), {"": ja.JMA("nested")}, grid={"n": sizes}, reps=9)
run([19])
limit = int(pathlib.Path("/proc/sys/vm/max_map_count").read_text())
free = limit - pathlib.Path("/proc/self/maps").read_text().count("\\n")
taken = [mmap.mmap(-1, 4096) for _ in range(free - 2700 if limit < 2**21 else 0)]
print(len(run(range(20, 27)).table))
"""
    assert fresh.python(code, XLA_FLAGS="--xla_backend_optimization_level=0") == ["7"]
