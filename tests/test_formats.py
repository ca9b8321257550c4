"""What released versions stored opens whole, gives what it gave, and goes on as it would have."""

import shutil
import tomllib

import numpy as np
import pytest

import muzero
from muzero import config
from muzero.config import migrations
from muzero.storage.folder import RunFolder
from muzero.training import sweep
from tests import formats
from tests.support import ROOT

STORED = sorted(path.parent for path in (ROOT / "tests" / "formats").glob("*/*/outputs.npz"))


def assert_gives(agent, given, expected, prefix=""):
    # In bfloat16, format 1's release also rounded the output layers, by a part in 256.
    tolerance = 0.03 if agent.config.network.precision == "bfloat16" else 2e-3 if prefix else 1e-5
    for name, found in formats.outputs(agent, given.get("env")).items():
        np.testing.assert_allclose(
            found, expected[prefix + name], tolerance, tolerance, err_msg=name
        )


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_run_gives_the_same_outputs_and_resumes(stored, tmp_path):
    given, expected = formats.RUNS[stored.name][2], np.load(stored / "outputs.npz")
    assert_gives(muzero.load(stored / "weights.safetensors", **given), given, expected)
    run = shutil.copytree(stored, tmp_path / "[old] run")
    resumed = formats.extended(run, given)
    assert_gives(resumed, given, expected, "resumed_")
    assert tomllib.loads((run / "config.toml").read_text())["format"] == migrations.FORMAT
    assert muzero.load(run, **given).model.spec.remarks() == []


def test_the_released_runs_cover_every_algorithm_and_kind_of_network_and_are_small():
    configs = [RunFolder(path).read_config() for path in STORED]
    assert {x.algorithm for x in configs} == set(config.SCHEMA["algorithm"][1].choices)
    assert {x.network.kind for x in configs} == set(config.SCHEMA["network.kind"][1].choices)
    assert sum(x.stat().st_size for path in STORED for x in path.rglob("*") if x.is_file()) < 3e6


def test_an_old_config_given_to_train_means_what_it_meant():
    old = config.read(STORED[0] / "config.toml")
    assert old == RunFolder(STORED[0]).read_config()
    assert not old.environment.recognise and config.read("default").environment.recognise


def test_migrations_run_in_order_from_the_stored_format(monkeypatch):
    def adding(mark):
        return migrations.Migration(settings=lambda found: {"trail": found["trail"] + mark})

    monkeypatch.setattr(migrations, "MIGRATIONS", (adding("a"), adding("b")))
    monkeypatch.setattr(migrations, "FORMAT", 3)
    trails = [
        migrations.upgrade("settings", {"trail": ""}, version)["trail"] for version in (1, 2, 3)
    ]
    assert trails == ["ab", "b", ""]


@pytest.mark.parametrize(("line", "message"), [("99", "newer muzero"), ("'2'", "whole number")])
def test_a_config_in_an_unknown_format_is_refused(tmp_path, line, message):
    (tmp_path / "next.toml").write_text(f"format = {line}\nnovelty = 1")
    with pytest.raises(muzero.UsageError, match=message):
        config.read(tmp_path / "next.toml")


def test_a_sweep_does_not_hold_an_upgraded_setting_against_a_run():
    folder = RunFolder(STORED[0])
    asked = folder.read_config({"environment.recognise": True, "evaluation.episodes": 1})
    with pytest.raises(muzero.UsageError, match=r"another evaluation\.episodes"):
        sweep._checked(folder, asked)
