"""Saved studies, and the tables and plots of vector metrics."""

import enum
import io
import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from fresh import python
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jaxavg as ja
from jaxavg.montecarlo import archives
from jaxavg.reports.study_text import with_errors

DATA = Path(__file__).parent / "data"
ODD = "a$b$ <i>_&"


@ja.estimator
class Shrunk:
    factor: float

    def estimate(self, data):
        return self.factor * jnp.linalg.solve(data.gram, data.cross)


class Method(enum.Enum):
    HALF = 1


def own(fit, sample):
    return {ODD: fit.coef[0], "path": fit.coef[0] * np.arange(20)}


def run():
    """tests/data/study-v1.npz holds this study, as the first writer of version 1 saved it."""
    return ja.simulate(
        ja.LinearDGP(n=20, beta=[1.0, 0.5]),
        {ODD: Shrunk(0.9), ("OLS", 1): Shrunk(1.0), Method.HALF: Shrunk(0.5)},
        grid={"beta": {"dense": [1, 0.5], None: [1, 0]}, "rho": np.array([0.0, 0.5])},
        metrics=["bias", "coef", own],
        relative_to=("OLS", 1),
        reps=10,
        seed=7,
        keep_draws=True,
        progress=False,
    )


@pytest.fixture(scope="module")
def study():
    return run()


@pytest.fixture(scope="module")
def saved(study, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "new folder" / "study"
    study.save(path)
    return path


SHOWN = """[
    str(study),
    study._repr_html_(),
    study.to_latex(["coef", "bias"]),
    study.table.to_csv(),
    study.draws.to_csv(),
    study.compare(study.estimators[0], ("OLS", 1)).to_csv(),
    study.summarise("own", 0.3).to_csv(),
    [line.get_ydata().tolist() for ax in study.plot().axes for line in ax.lines],
]"""


def test_a_process_without_the_classes_shows_the_same(study, saved, tmp_path):
    python(
        f"import json, pathlib, jaxavg as ja; study = ja.Study.load({str(saved)!r})\n"
        f"pathlib.Path({str(tmp_path / 'shown')!r}).write_text(json.dumps({SHOWN}))"
    )
    assert json.loads((tmp_path / "shown").read_text()) == eval(SHOWN, {"study": study})
    assert [path.name for path in saved.parent.iterdir()] == ["study"]


def test_version_1_opens():
    stored = ja.Study.load(DATA / "study-v1.npz")
    assert stored.estimators == [ODD, ("OLS", 1), "Method.HALF"]
    assert (stored.reps, stored.seed, stored.relative_to) == (10, 7, ("OLS", 1))
    assert stored.fields == ["beta", "rho"]
    losses = stored.draws.to_numpy().reshape(4, 10, 24, 3)
    assert_allclose(stored.pivot("bias").to_numpy().reshape(4, 2, 3), losses[:, :, :2].mean(axis=1))
    assert_allclose(stored.pivot("path[3]"), [[0.9, 1, 0.5]] * 4)
    gaps = losses[:, :, 2, 0] - losses[:, :, 2, 1]
    compared = stored.compare(ODD, ("OLS", 1), "coef")
    assert_allclose(compared["se"], gaps.std(axis=1, ddof=1) / 10**0.5)
    assert_allclose(
        stored.summarise("coef", "median")["value"], np.median(losses[:, :, 2], 1).ravel()
    )
    with pytest.raises(ValueError, match=r"no DGP to replay.*seed=7"):
        stored.replay(0)


def test_other_files_are_refused_by_name(saved, tmp_path):
    content, foreign = saved.read_bytes(), io.BytesIO()
    np.savez(foreign, header=np.array([{"format": "jaxavg study"}]))
    checkpoint = (DATA / "checkpoint-v2" / "state.jaxavg.npz").read_bytes()
    flipped = content[:900] + bytes([content[900] ^ 1]) + content[901:]
    for other in (
        b"",
        b"a,b\n",
        content[:-1],
        content[:999],
        flipped,
        foreign.getvalue(),
        checkpoint,
    ):
        (tmp_path / "other.npz").write_bytes(other)
        with pytest.raises(ValueError, match=r"other\.npz is cut short"):
            ja.Study.load(tmp_path / "other.npz")
    header = json.dumps({"format": "jaxavg study", "version": 2})
    with pytest.raises(ValueError, match=r"later is in format version 2\. Upgrade"):
        ja.Study.load(archives.stage(tmp_path / "later", header=np.bytes_(header)))
    with pytest.raises(ValueError, match="is a folder"):
        ja.Study.load(tmp_path)


def test_an_interrupted_save_keeps_the_old_file(study, tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    (tmp_path / "study").write_text("old")
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        study.save(tmp_path / "study")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"study": "old"}


def test_a_loaded_study_saves_again(saved, tmp_path):
    ja.Study.load(saved).save(tmp_path / "again")
    assert_frame_equal(ja.Study.load(tmp_path / "again").table, ja.Study.load(saved).table)


def test_latex_takes_several_metrics_and_digits(study):
    lines = study.to_latex(["coef", "bias[1]", ODD], digits=2).splitlines()
    value, se = (study.pivot("bias[1]", name).iloc[0, 0] for name in ("value", "se"))
    assert lines[4].startswith("dense & 0.0 & coef & ")
    assert lines[5].startswith(f" &  & bias{{[}}1{{]}} & {value:.2f} ({se:.2f}) & ")
    assert lines[6].startswith(r" &  & a\$b\$ \textless{}i\textgreater{}\_\& & 0.90 (0.00)")
    assert "Relative to ('OLS', 1): coef, a" in lines[-2]
    some = study.to_latex(["coef", "bias[1]", ODD], digits=2, where={"rho": 0.5}).splitlines()
    assert some[4:10] == lines[7:10] + lines[13:16]
    assert "<i>" not in study._repr_html_()


def test_tiny_figures_stay_short():
    value, se = pd.DataFrame([[0.5, 1.234e-30, -1e-5]]), pd.DataFrame([[0.003, 2e-32, 0.004]])
    text = with_errors(value, se, pd.DataFrame([[0, 0, 2]]))
    assert text.iloc[0].tolist() == [
        "0.500 (0.003)",
        "1.23e-30 (2e-32)",
        "0.000 (0.004) [2 failed]",
    ]


def test_twenty_entries_go_along_x_or_in_rows_of_panels(study):
    figure = study.plot(metric="path")
    assert len(figure.axes) == 4
    shown = [line.get_ydata() for line in figure.axes[0].lines]
    assert_allclose(shown, study.pivot("path").iloc[:20].T)
    figure = study.plot(x="rho", metric="path", where={"beta": "dense"})
    assert [ax.get_title() for ax in figure.axes] == [f"path[{j}]" for j in range(20)]
    assert figure.axes[0].get_gridspec().get_geometry() == (4, 5)
    figure = study.plot(where={"beta": None, "rho": 0.5})
    assert len(figure.axes) == 4
    figure.savefig(io.BytesIO())


def test_one_panel_is_drawn_in_your_own_axes(study):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert study.plot(metric="bias[0]", where={"beta": "dense"}, ax=left) is figure
    assert_allclose([line.get_ydata() for line in left.lines], study.pivot("bias[0]")[:2].T)
    assert (left.get_xlabel(), left.get_ylabel(), right.has_data()) == ("rho", "bias[0]", False)
    assert len(left.get_legend().get_texts()) == 3


BAD = {
    "2 panels, and `ax` holds one.*where": lambda s: s.plot(metric="coef", ax=Figure().subplots()),
    "No cell has the labels": lambda s: s.plot(where={"rho": 0.7}),
    r"one of 'bias\[0\]' to 'bias\[1\]', 'coef', .* not 'bias\[2\]'": lambda s: s.pivot("bias[2]"),
    "statistic must be": lambda s: s.summarise("bias", 95),
    "digits must be": lambda s: s.to_latex(digits=-1),
    "path must be": lambda s: s.save(""),
    "keep_draws=True": lambda s: s._findings._replace(draws=None).summaries([0], "sd"),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_its_cause(study, message):
    with pytest.raises(ValueError, match=message):
        BAD[message](study)
