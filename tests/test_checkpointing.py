"""Checkpoints: resuming, damage, extending, other studies, other files and stored samples."""

import itertools
import json
import os
import shutil
import subprocess
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from reference import stream_error
from worker import Laplace, run, run_fragile, run_own

import jaxavg as ja
from jaxavg.montecarlo import archives, checkpoint, users_code
from jaxavg.montecarlo.results import Results

DATA = Path(__file__).parent / "data"
kept = partial(run, keep_draws=True)
run_random = partial(run, sampling="random")


def assert_uninterrupted(study, runner=run):
    expected = runner(study.reps, keep_draws=True)
    assert_frame_equal(study.table, expected.table, rtol=1e-11)
    pair = study.estimators[0], study.estimators[-1]
    assert_frame_equal(study.compare(*pair), expected.compare(*pair), rtol=1e-11)
    assert_frame_equal(study.draws, expected.draws, rtol=1e-11)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".lock"}


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


@pytest.fixture
def starts(monkeypatch):
    """The first replication of each span that is added to a study."""
    seen, add = [], Results.add
    monkeypatch.setattr(Results, "add", lambda self, s: (seen.append(s.start), add(self, s)))
    return seen


def test_a_run_extends_without_repeating_work(tmp_path, starts):
    kept(1000, checkpoint=tmp_path)
    starts.clear()
    study = kept(1500, checkpoint=tmp_path)
    assert starts == list(range(1000, 1500, 7))
    assert_uninterrupted(study)


def kill_after(spans, monkeypatch, study):
    """Every span is saved, and nothing is as the run ends."""
    add, count = Results.add, itertools.count()

    def add_or_die(self, span):
        if next(count) == spans:
            raise KeyboardInterrupt
        add(self, span)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint.Checkpoint, "save_if_due", checkpoint.Checkpoint.save_what_is_new)
        patch.setattr(Results, "add", add_or_die)
        study()


def test_new_cells_cost_only_themselves_in_any_order(tmp_path, starts, monkeypatch):
    more = partial(run, grid={"r2": {"a": 0.9, "b": 0.7, "c": 0.1, "d": 0.2}})
    extend = partial(more, 21, checkpoint=tmp_path, keep_draws=True)
    kept(21, checkpoint=tmp_path)
    starts.clear()
    kill_after(2, monkeypatch, extend)
    with warnings.catch_warnings(action="error"):
        study = extend()
    assert starts == [0, 7, 14]
    assert_uninterrupted(study, more)
    with pytest.raises(ValueError, match=r"it has a cell too in which r2 of the DGP is 0\.9"):
        kept(21, checkpoint=tmp_path)


def test_a_cell_is_known_by_its_values_whatever_the_grids_fields(tmp_path, starts):
    kept(7, checkpoint=tmp_path)
    starts.clear()
    study = kept(7, checkpoint=tmp_path, grid={"tail": [True], "alpha": [1], "r2": [0.7, 0.2]})
    assert not starts
    assert_allclose(study.pivot(), kept(7).pivot()[::-1])


@pytest.mark.slow
def test_more_estimators_and_metrics_lose_nothing_until_they_catch_up(
    tmp_path, starts, monkeypatch
):
    def extend(reps, **options):
        return run_fragile(reps, checkpoint=tmp_path, keep_draws=True, **options)

    def as_before():
        return kept(21, estimators={"AIC": ja.Select("nested")}, checkpoint=tmp_path)

    before = as_before()
    kill_after(2, monkeypatch, partial(extend, 35))
    starts.clear()
    assert_frame_equal(as_before().draws, before.draws)
    with pytest.raises(ValueError, match=r"'fragile' too.* or delete extension\.jaxavg\.npz"):
        extend(35, estimators={"AIC": ja.Select("nested")})
    with warnings.catch_warnings(action="error"):
        study = extend(35)
    assert starts == [14, 21, 28]
    assert_uninterrupted(study, run_fragile)
    with pytest.raises(ValueError, match=r"metric 'coef' was 'coef' and is 'not set'"):
        as_before()
    assert not (tmp_path / "extension.jaxavg.npz").exists()
    assert len({path.name.split("-")[1] for path in tmp_path.glob("draws-*")}) == 1


@pytest.mark.slow
def test_failures_and_candidates_follow_a_new_order(tmp_path, starts):
    run_fragile(21, checkpoint=tmp_path, keep_draws=True)
    starts.clear()
    order = {"grid": {"r2": [0.7, 0.2]}, "metrics": ["coef", "prediction"], "reverse": True}
    study = run_fragile(28, checkpoint=tmp_path, keep_draws=True, **order)
    assert starts == [21]
    assert study.table["failed"].any()
    assert_uninterrupted(study, partial(run_fragile, **order))


def test_errors_come_from_the_streams_of_the_replications_that_succeeded():
    study = run_fragile(500, keep_draws=True)
    difference = study.draws.loc[0.7, "coef"] @ [1, -1]
    paired = study.compare("fragile", "AIC").iloc[-1]
    assert paired["failed"] == difference.isna().sum() > 0
    assert_allclose([paired["value"], paired["se"]], [difference.mean(), stream_error(difference)])


@pytest.mark.parametrize(
    ("pattern", "resumes_at"), [("state*", 37), ("*.npz", 0), ("draws-*-0-30-*", 30)]
)
@pytest.mark.parametrize(
    "damage", [lambda c: b"", lambda c: c[: len(c) // 2], lambda c: flipped(c, 8 * 70 + 4)]
)
def test_a_damaged_file_costs_only_its_own_replications(
    tmp_path, starts, pattern, resumes_at, damage
):
    for reps in (30, 37, 44):
        kept(reps, checkpoint=tmp_path)
    for path in tmp_path.glob(pattern):
        path.write_bytes(damage(path.read_bytes()))
    starts.clear()
    with pytest.warns(UserWarning, match="damaged"):
        study = kept(60, checkpoint=tmp_path)
    assert starts[0] == resumes_at
    assert_uninterrupted(study)
    with warnings.catch_warnings(action="error"):
        assert_uninterrupted(kept(60, checkpoint=tmp_path))


def test_every_bit_of_a_file_is_covered(tmp_path):
    path = archives.stage(tmp_path / "file.npz", values=np.arange(3.0))
    content = path.read_bytes()
    with np.load(path) as plain:
        assert plain["values"].tolist() == archives.read(path)["values"].tolist() == [0, 1, 2]
    for bit in range(8 * len(content)):
        path.write_bytes(flipped(content, bit))
        assert archives.read(path) is None


def test_draws_of_another_study_are_run_again_even_under_the_right_name(tmp_path):
    for seed in (0, 1):
        kept(7, seed=seed, checkpoint=tmp_path / str(seed))
    (ours,), (theirs,) = ((tmp_path / folder).glob("draws-*") for folder in "01")
    shutil.copy(theirs, ours)
    with pytest.warns(UserWarning, match="damaged or missing"):
        assert_uninterrupted(kept(7, checkpoint=tmp_path / "0"))


def test_other_files_are_left_alone(tmp_path):
    for name in ("state", "previous", "draws-0-0-14", "draws-of-mine"):
        np.savez(tmp_path / name, chain=np.arange(4))
    (tmp_path / f"{os.getpid()}.tmp").write_text("notes")
    before = contents(tmp_path)
    with warnings.catch_warnings(action="error"):
        for reps in (14, 30):
            assert_uninterrupted(kept(reps, checkpoint=tmp_path))
    assert before.items() <= contents(tmp_path).items()


def test_a_second_run_in_the_folder_is_refused(tmp_path, monkeypatch):
    add, refusals = Results.add, []

    def add_and_intrude(self, span):
        with pytest.raises(ValueError, match="Another run") as refusal:
            kept(7, checkpoint=tmp_path)
        refusals.append(refusal)
        add(self, span)

    with monkeypatch.context() as patch:
        patch.setattr(Results, "add", add_and_intrude)
        kept(7, checkpoint=tmp_path)
    assert refusals
    assert_uninterrupted(kept(14, checkpoint=tmp_path))


def test_the_path_must_name_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    kept(7, checkpoint="~/saved")
    assert os.listdir() == ["saved"]
    Path("notes").write_text("mine")
    for path in ("", " ", True, "notes", "notes/below"):
        with pytest.raises(ValueError, match="checkpoint must be a folder"):
            kept(7, checkpoint=path)
    assert Path("notes").read_text() == "mine"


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
        kept(30, checkpoint=folder)
        before = {path: path.read_bytes() for path in folder.iterdir()}
        ballast.write_bytes(bytes(shutil.disk_usage(disk).free - spare))
        with pytest.warns(UserWarning, match="No space left on device"):
            study = kept(60, checkpoint=folder)
        assert {path: path.read_bytes() for path in before} == before
        assert_uninterrupted(study)

        ballast.unlink()
        starts.clear()
        resumed = kept(60, checkpoint=folder)
    assert starts[0] == 30
    assert_uninterrupted(resumed)


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("seed was 0 and is 1", {"seed": 1}),
        ("alpha of the DGP was 1.0 and is 2.0", {"dgp": ja.HansenDGP(30, 2.0, 0.5, 4)}),
        ("a cell too in which r2 of the DGP is 0.7", {"grid": {"r2": [0.2, 0.8]}}),
        ("metric 'prediction' was", {"metrics": ["coef"]}),
        ("metric 'prediction' was 'prediction' and is 'coef'", {"metrics": {"prediction": "coef"}}),
        ("it has estimator 'MMA' too", {"estimators": {"AIC": ja.Select("nested")}}),
        ("sampling was 'auto' and is 'random'", {"sampling": "random"}),
        (
            "penalty of estimator 'MMA'",
            {"estimators": {"MMA": ja.MMA("nested", penalty=3), "AIC": ja.Select("nested")}},
        ),
        ("groups was None", {"groups": "aab"}),
        ("already holds 30", {"reps": 20}),
    ],
)
def test_another_study_is_refused_by_name(tmp_path, message, change):
    kept(30, checkpoint=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        kept(**{"reps": 60, "checkpoint": tmp_path} | change)
    assert contents(tmp_path) == before


def test_another_kind_of_key_is_refused(tmp_path):
    kept(7, checkpoint=tmp_path)
    with jax.threefry_partitionable(False), pytest.raises(ValueError, match="kind of key was"):
        kept(7, checkpoint=tmp_path)


def test_an_edit_is_refused_by_the_name_of_its_piece(tmp_path, monkeypatch):
    own = partial(run_own, checkpoint=tmp_path, keep_draws=True)
    own(10)
    with pytest.raises(ValueError, match=r"study: the code of metric 'largest', [^;]* edited\."):
        own(10, cap=1e5)
    with pytest.raises(ValueError, match=r"study: the code of estimator 'own', [^;]* edited\."):
        own(20, share=0.04 + 1e-12, grid={"scale": [3, 2, 1]})
    draw = Laplace.draw
    with monkeypatch.context() as patch:
        patch.setattr(Laplace, "draw", lambda self, key: draw(self, jax.random.fold_in(key, 1)))
        with pytest.raises(ValueError, match=r"study: the code of the DGP, [^;]* edited\."):
            own(20)
    assert_uninterrupted(own(20), run_own)


def test_under_other_versions_the_first_replications_decide(tmp_path, monkeypatch):
    own = partial(run_own, checkpoint=tmp_path, keep_draws=True)
    with monkeypatch.context() as patch:
        patch.setattr(users_code, "hash_scope", lambda: "an earlier JAX")
        patch.setattr(users_code, "hash_of_draw", lambda *_: "another trace")
        own(10)
    with pytest.raises(ValueError, match="'coef' of estimator 'own' now gives other values"):
        own(10, share=0.05)
    assert_uninterrupted(own(20), run_own)


@pytest.mark.parametrize(
    ("name", "runner", "sampling"),
    [
        ("checkpoint-v1", run, "random"),
        ("checkpoint-v1-own", run_own, "random"),
        ("checkpoint-v2", run_fragile, "auto"),
        ("checkpoint-v2-own", run_own, "auto"),
    ],
)
def test_a_stored_sample_opens_and_extends_on_its_own_draws(
    tmp_path, starts, name, runner, sampling
):
    shutil.copytree(DATA / name, tmp_path, dirs_exist_ok=True)
    resume = partial(runner, checkpoint=tmp_path, keep_draws=True)
    with pytest.raises(ValueError, match="seed was 0 and is 1"):
        resume(40, seed=1)
    with warnings.catch_warnings(action="error"):
        studies = [resume(reps) for reps in (30, 37, 44)]
    assert starts == [30, 37]
    if "v1" in name:
        assert contents(DATA / name).items() <= contents(tmp_path).items()
    for study in studies:
        assert_uninterrupted(study, partial(runner, sampling=sampling))


def test_version_1_extends_in_reps_only(tmp_path):
    shutil.copytree(DATA / "checkpoint-v1", tmp_path, dirs_exist_ok=True)
    with pytest.raises(ValueError, match=r"grid\['r2'\] was .* version 1, which extends in reps"):
        kept(30, grid={"r2": [0.2, 0.7, 0.9]}, checkpoint=tmp_path)


def test_version_1_notices_an_edit(tmp_path):
    shutil.copytree(DATA / "checkpoint-v1-own", tmp_path, dirs_exist_ok=True)
    with pytest.raises(ValueError, match="estimator 'own' now gives other values"):
        run_own(30, share=0.05, checkpoint=tmp_path, keep_draws=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*damaged")
@pytest.mark.parametrize("name", ["state.npz", "draws-0-7-60.npz"])
def test_damage_to_version_1_changes_no_result(tmp_path, name):
    content = (DATA / "checkpoint-v1" / name).read_bytes()
    lengths = [i + 8 for i in range(len(content)) if content.startswith(b"\x93NUMPY", i)]
    anywhere = np.random.default_rng(0).integers(8 * len(content), size=15)
    directory = range(8 * (len(content) - 200), 8 * len(content), 131)
    for bit in [*(8 * i + 5 for i in lengths), *anywhere, *directory]:
        folder = shutil.copytree(DATA / "checkpoint-v1", tmp_path / str(bit))
        (folder / name).write_bytes(flipped(content, bit))
        assert_uninterrupted(kept(30, checkpoint=folder), run_random)


def test_version_1_draws_must_give_the_stored_means(tmp_path):
    shutil.copytree(DATA / "checkpoint-v1", tmp_path, dirs_exist_ok=True)
    with np.load(path := tmp_path / "draws-0-7-60.npz") as part:
        other = dict(part, losses=part["losses"] * 1.01)
    np.savez(path, **other)
    with pytest.warns(UserWarning, match="damaged or missing"):
        assert_uninterrupted(kept(30, checkpoint=tmp_path), run_random)


def test_a_later_format_is_refused(tmp_path):
    archives.stage(tmp_path / "state.jaxavg.npz", header=json.dumps({"version": 3}))
    with pytest.raises(ValueError, match="Upgrade jaxavg"):
        run(10, checkpoint=tmp_path)
