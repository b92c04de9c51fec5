"""The command line, against values from independent NumPy and quadprog code on raw rows."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxavg as ja
from jaxavg.studies import cli, fan_li, hansen
from jaxavg.studies.cli import main


def run(study, reps, folder):
    main([study, "--reps", str(reps), "--out", str(folder), "--no-cache"])
    assert (folder / f"{study}.png").read_bytes().startswith(b"\x89PNG")
    table = pd.read_csv(folder / f"{study}.csv")
    assert table["failed"].sum() == 0
    return table


def only(monkeypatch, **values):
    """Cut the grid down, since each size is a program to compile."""
    simulate = ja.simulate
    monkeypatch.setattr(ja, "simulate", lambda *a, grid, **k: simulate(*a, grid=grid | values, **k))


def assert_agree(rows, expected, error):
    assert np.all(np.abs(rows["value"] - expected) < 4 * np.hypot(rows["se"], error))


@pytest.mark.optimised
def test_hansen(tmp_path, capsys, monkeypatch):
    only(monkeypatch, n=[50, 150], r2=[0.1, 0.5, 0.9])
    table = run("hansen", 2048, tmp_path)
    assert len(table) == 18 * 5 * 2
    cells = table.groupby(["n", "alpha", "r2", "metric"])
    for cell, expected, error in [
        ((50, 0.5, 0.1, "in_sample"), [1.648, 1.571, 1.305, 0.994, 1.135], 0.005),
        ((50, 0.5, 0.9, "in_sample"), [1.054, 1.075, 1.033, 1.167, 1.056], 0.001),
        ((150, 1, 0.5, "in_sample"), [1.322, 1.304, 1.103, 1.246, 1.047], 0.003),
        ((150, 1, 0.5, "prediction"), [1.355, 1.334, 1.122, 1.243, 1.060], 0.003),
    ]:
        assert_agree(cells.get_group(cell), expected, error)
    assert "S-BIC" in capsys.readouterr().out


@pytest.mark.slow
def test_selection(tmp_path):
    metrics = run("selection", 2048, tmp_path).groupby("metric")
    assert_agree(
        metrics.get_group("correct_zeros"), [2.509, 2.930, 2.507, 2.578, 2.157, 2.156], 0.002
    )
    assert_agree(
        metrics.get_group("incorrect_zeros"), [0.347, 1.013, 0.345, 0.208, 0.209, 0.263], 0.002
    )


@pytest.mark.slow
def test_fan_li_is_printed_beside_the_published_table(tmp_path, capsys, monkeypatch):
    only(monkeypatch, n=[40])
    monkeypatch.delitem(fan_li.PUBLISHED, (60, 1.0))
    table = run("fan-li", 128, tmp_path)
    assert set(table.query("estimator == 'Oracle' and metric == 'correct_zeros'")["value"]) == {5}
    text, bic = capsys.readouterr().out, table.query("estimator == 'Best subset'").iloc[-5]
    assert "69.03" in text
    assert f"{bic['value']:.3f} ({bic['se']:.3f})" in text


@pytest.mark.slow
def test_hansen_racine_favours_the_robust_weights(tmp_path, monkeypatch):
    only(monkeypatch, n=[25], r2=[0.1, 0.2, 0.3, 0.4])
    table = run("hansen-racine", 1000, tmp_path).query("metric == 'in_sample'")
    risk = table.groupby("estimator")["value"].mean()
    assert max(risk["JMA"], risk["Robust MMA"]) < risk["MMA"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], {"cache": True}),
        (["--no-cache", "--sampling", "random"], {"reps": 100_000, "sampling": "random"}),
        (["--no-cache", "--sampling", "random", "--reps", "9"], {"reps": 9, "sampling": "random"}),
        (["--no-cache", "--checkpoint", "old"], {"reps": 100_000, "checkpoint": "old"}),
        (["--no-cache", "--checkpoint", "new"], {"checkpoint": "new"}),
    ],
)
def test_independent_draws_keep_their_own_default(tmp_path, monkeypatch, arguments, expected):
    def record(**options):
        seen.update(options)
        raise ValueError

    seen = {}
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).parent / "data" / "checkpoint-v1", "old")
    monkeypatch.setattr(hansen, "run", record)
    monkeypatch.setattr(cli, "use_cache", lambda: seen.update(cache=True))
    with pytest.raises(SystemExit):
        main(["hansen", *arguments])
    assert seen == expected


def test_bad_arguments_give_a_message_and_no_traceback(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["hansen", "--reps", "0", "--no-cache", "--out", str(tmp_path)])
    assert capsys.readouterr().err.startswith("jaxavg: reps must be")


@pytest.mark.parametrize("obstacle", ["out", "out/hansen.png/"])
def test_an_unwritable_place_is_found_before_the_run(tmp_path, capsys, monkeypatch, obstacle):
    monkeypatch.setattr(hansen, "run", None)
    path = tmp_path / obstacle
    path.mkdir(parents=True) if obstacle.endswith("/") else path.touch()
    with pytest.raises(SystemExit, match="1"):
        main(["hansen", "--out", str(tmp_path / "out")])
    assert capsys.readouterr().err.startswith("jaxavg: cannot write")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_the_command_with_one_line(tmp_path):
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # as in a shell
        "import jaxavg.__main__"
    )
    command = [sys.executable, "-c", code, "hansen", "--reps", "1000000000"]
    command += ["--out", tmp_path, "--checkpoint", tmp_path]
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not (tmp_path / "state.jaxavg.npz").exists() and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            message = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert message == "jaxavg: interrupted. The same command resumes it.\n"
    assert process.returncode == 130
