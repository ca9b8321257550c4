"""Whatever happens to a folder or its bytes, a load is exact or says that it is damaged."""

import os
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import chex
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import muzero
from muzero import config
from muzero.models.base import model_class
from muzero.storage import checkpoints, weights
from muzero.storage.folder import RunFolder
from muzero.storage.metrics import MetricsLog, read_metrics
from muzero.training import metrics
from muzero.training.assembly import prepare
from muzero.training.loop import Loop
from tests.support import CATCH, ROOT, TINY

RUN = TINY | {"env": CATCH, "steps": 300}


class Small(NamedTuple):
    steps: np.ndarray
    numbers: np.ndarray


def small(step):
    return Small(np.array(step), np.random.default_rng(step).random(2000, np.float32))


def saved(folder, *steps):
    for before, step in zip((-1, *steps), steps, strict=False):
        checkpoints.save(folder, small(step), 0.5, before)
    return folder


def files(folder):
    return {x: x.read_bytes() for x in folder.rglob("*") if x.is_file() and x.name != ".lock"}


def flip(path, place, bits):
    data = bytearray(path.read_bytes())
    data[place % len(data)] ^= bits
    path.write_bytes(data)


@pytest.fixture(scope="module")
def agent():
    return muzero.load("pretrained:cartpole")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """With two checkpoints."""
    folder = tmp_path_factory.mktemp("trained") / "[2027] a\\b \udcff"
    muzero.train("default", RUN, out=folder)
    muzero.resume(folder, {"steps": 500})
    return folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


NAMES = st.binary(min_size=1, max_size=12).map(os.fsdecode) | st.text(
    "[]*?\\%#: ~'\n.é碁", max_size=8
)


@settings(max_examples=25)
@given(NAMES.filter(lambda x: x not in ("", ".", "..") and not {"/", "\0"} & set(x)))
@example("[2027] work")
@example("a\\b")
@example("~draft")
@example("x" * 255)
@example("1.orbax-checkpoint-tmp")
def test_a_folder_of_any_name_saves_and_restores(agent, name):
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.chdir(scratch)
        folder = RunFolder(Path.cwd() / name if name == "~" else name)
        stored = config.read("default", {"env": str(Path(scratch, name, "my.py:make"))})
        with folder.locked():
            folder.write_config(stored)
            MetricsLog(folder, 0).close()
            weights.save(folder.weights, agent.model, agent.params)
            saved(folder.checkpoints, 1)
        found = checkpoints.latest_whole(folder.checkpoints, pytest.fail)
        chex.assert_trees_all_equal(checkpoints.restore(found, small(0)), (small(1), 0.5))
        chex.assert_trees_all_equal(
            weights.read(folder.weights).as_params(agent.model), agent.params
        )
        assert folder.read_config() == stored and os.listdir(scratch) == [name]  # noqa: PTH208


def test_a_checkpoint_with_a_flipped_byte_is_passed_over_or_exact(tmp_path):
    random, newest = np.random.default_rng(0), saved(tmp_path / "checkpoints", 1, 2) / "2"
    passed_over = 0
    for path, whole in files(newest).items():
        for _ in range(8 * bool(whole)):
            flip(path, int(random.integers(2**30)), int(random.integers(1, 256)))
            said = []
            found = checkpoints.latest_whole(newest.parent, said.append)
            if found == newest:
                chex.assert_trees_all_equal(checkpoints.restore(found, small(0))[0], small(2))
            else:
                passed_over += 1
                assert found.name == "1" and "is damaged" in said[0]
            path.write_bytes(whole)
    assert passed_over > 50


@pytest.mark.parametrize("is_released", [False, True])
def test_weights_with_a_flipped_byte_are_exact_or_called_damaged(agent, tmp_path, is_released):
    path = tmp_path / "weights.safetensors"
    if is_released:
        shutil.copy(ROOT / "tests/formats/1/muzero_vector/weights.safetensors", path)
    else:
        muzero.save(agent, path)
    whole, intact, random = path.read_bytes(), muzero.load(path), np.random.default_rng(0)
    header = 8 + int.from_bytes(whole[:8], "little")
    flips = [(int(random.integers(end)), 1 << n % 8) for end in (header, 2**30) for n in range(200)]
    flips += [(whole.index(b'"F32"') + 1, ord("F") ^ ord("I"))]  # Floats become integers.
    flips += [(whole.index(b'"format":"') + 10, bits) for bits in (1, 2, 3)]
    for place, bits in flips:
        path.write_bytes(whole)
        flip(path, place, bits)
        try:
            loaded = muzero.load(path)
        except muzero.UsageError as error:
            assert "is damaged" in str(error)
        else:
            chex.assert_trees_all_equal(loaded.params, intact.params, strict=True)
            assert loaded.config == intact.config


def test_a_damaged_checkpoint_gives_way_to_the_one_before_it(run, tmp_path, capsys):
    intact = shutil.copytree(run, tmp_path / "intact")
    newest, older = checkpoints.newest_first(run / "checkpoints")
    shutil.rmtree(intact / "checkpoints" / newest.name)
    largest = max(files(newest), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:200] + bytes(64) + largest.read_bytes()[264:])
    ours, theirs = (muzero.resume(x, {"steps": 700}, quiet=True) for x in (run, intact))
    assert f"is damaged: {largest.relative_to(newest)}" in capsys.readouterr().err
    chex.assert_trees_all_equal(ours.params, theirs.params)
    assert older.exists() and not newest.exists()

    for checkpoint in checkpoints.newest_first(run / "checkpoints"):
        flip(checkpoint / "default" / "_METADATA", 50, 1)
    before = files(run)
    with pytest.raises(muzero.UsageError, match=r"is damaged.*start_from"):
        muzero.resume(run, {"steps": 900})
    assert files(run) == before


def test_a_checkpoint_is_on_the_disk_before_the_one_before_it_goes(tmp_path, monkeypatch):
    """A power cut cannot be tested, but the order of the calls can."""
    folder, synced, fsync = tmp_path / "checkpoints", set(), os.fsync

    def noting(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        assert (folder / "2" / checkpoints.SEAL).exists()
        fsync(descriptor)

    saved(folder, 1, 2)
    monkeypatch.setattr(os, "fsync", noting)
    checkpoints.save(folder, small(3), 0, after=2)
    assert synced >= {
        x.stat().st_ino for x in (tmp_path, folder, folder / "3", *folder.glob("3/**"))
    }
    assert [path.name for path in checkpoints.newest_first(folder)] == ["3", "2"]
    (
        folder / "3" / checkpoints.SEAL
    ).unlink()  # As if the power had failed before that was written.
    assert (
        checkpoints.latest_whole(folder, (said := []).append).name == "2" and "cut short" in said[0]
    )


def test_a_resume_that_saves_nothing_changes_nothing(run):
    before = files(run)
    with pytest.raises(muzero.RunError, match="NaN"):
        muzero.resume(run, {"steps": 9000, "optimizer.learning_rate": 1e30, "output.log_every": 1})
    assert files(run) == before


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        ({"minutes": 100}, "A larger steps= extends"),
        ({"steps": 10**6, "minutes": 1e-6}, "A larger minutes= extends"),
        ({"minutes": 1e-6}, "A larger steps= and minutes= extends"),
    ],
)
def test_a_finished_run_names_the_budget_that_is_spent(run, capsys, overrides, advice):
    before = files(run)
    muzero.resume(run, overrides)
    assert advice in capsys.readouterr().err and files(run) == before


def test_damaged_weights_are_written_again_from_the_checkpoint(run):
    params = muzero.load(run).params
    flip(run / "weights.safetensors", -5, 1)
    muzero.resume(run)
    chex.assert_trees_all_equal(muzero.load(run).params, params)


@pytest.mark.parametrize("fate", ["renamed", "renamed while saving", "replaced", "deleted"])
def test_a_folder_that_goes_away_in_training_leaves_one_whole_run(run, monkeypatch, capsys, fate):
    moved, calls = run.with_name("moved"), []
    holder, name = (checkpoints, "_seal") if "saving" in fate else (Loop, "_show")
    original = getattr(holder, name)

    def interfering(*arguments):
        calls.append(arguments)
        if len(calls) == 1:
            shutil.rmtree(run) if fate == "deleted" else run.rename(moved)
            if fate == "replaced":
                run.mkdir()
        original(*arguments)

    monkeypatch.setattr(holder, name, interfering)
    agent = muzero.resume(run, {"steps": 700}, quiet=True)
    home = run if fate == "deleted" else moved
    assert f"It is now {home}." in capsys.readouterr().err
    assert fate == "deleted" or not any(run.glob("*"))
    chex.assert_trees_all_equal(muzero.load(home).params, agent.params)
    assert RunFolder(home).read_config().steps == 700
    assert int(checkpoints.latest_whole(home / "checkpoints", pytest.fail).name) >= 700
    assert [row["step"] // 100 for row in read_metrics(home / "metrics.jsonl")] == [*range(1, 8)]


def test_a_checkpoint_holds_no_metrics_and_outlives_a_new_one(run, monkeypatch):
    assert not any(
        "metrics" in x for x in checkpoints.contents(checkpoints.latest(run / "checkpoints"))
    )
    create = metrics.create
    monkeypatch.setattr(
        metrics, "create", lambda *each, **shapes: create(*each, novel=(2,), **shapes)
    )
    state, _ = prepare(RunFolder(run).read_config()).restore(
        checkpoints.latest(run / "checkpoints")
    )
    assert state.steps >= 500 and not state.learner.metrics.sums["novel"].any()


def test_reanalyse_cannot_be_switched_where_it_shapes_replay(tmp_path):
    run = shutil.copytree(ROOT / "tests/formats/1/alphago_zero_board", tmp_path / "run")
    before = files(run)
    with pytest.raises(muzero.UsageError, match=r"targets\.reanalyse cannot be turned on or off"):
        muzero.resume(run, {"steps": 400, "targets.reanalyse": 0})
    assert files(run) == before


@pytest.mark.parametrize("preset", ["default", "tic_tac_toe", "maze"])
def test_no_setting_that_a_resume_may_change_reshapes_a_checkpoint(preset):
    def other(key, value):
        kind, rule = config.SCHEMA[key]
        if rule.choices:
            return next(x for x in reversed(rule.choices) if x not in (value, "custom"))
        if kind in (int, float):
            return min(2 * value or 1, rule.high)
        return not value if kind is bool else value

    def stored_shapes(settings):
        return prepare(settings).abstract_state.with_metrics(None)

    base = config.read(preset, TINY)
    free = {
        key: other(key, value)
        for key, value in config.flatten(asdict(base)).items()
        if key in config.SCHEMA and not config.SCHEMA[key][1].fixed
    }
    free |= {
        "environment.workers": False,
        "targets.reanalyse": float(not model_class(base).takes_states),
    }
    assert stored_shapes(config.changed(base, free)) == stored_shapes(base)
