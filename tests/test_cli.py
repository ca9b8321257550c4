import json
import os
import pty
import subprocess
import sys
import tomllib
from types import SimpleNamespace

import jax
import psutil
import pytest

from muzero.cli import main
from muzero.storage.metrics import read_metrics
from tests.support import CATCH, PROBES, ROOT, TINY, command, run_command, words


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train cartpol", "Did you mean 'cartpole'"),
        ("train cartpole stepz=1", "Did you mean 'steps'"),
        ("train cartpole --out a stepz=1", "Did you mean 'steps'"),
        ("train cartpole env=CartPole-v1", "Write gymnasium:ID"),
        ("train cartpole env=gymnasium:CartPol-v1", "CartPole"),
        ("train cartpole env=minatar:brakeout", "Did you mean 'breakout'"),
        ("train cartpole env=gymnasium:ALE/Pon-v5", "Write atari:ALE/Pon-v5"),
        ("train cartpole env=pgx:chess2", "Did you mean 'chess'"),
        ("train cartpole env=pgx:backgammon", "has dice"),
        ("train cartpole env=gymnasium:Pendulum-v1", "is continuous"),
        ("train cartpole env=missing.py:Env", "missing.py does not exist"),
        ("train cartpole env=PROBES:Romms", "Did you mean 'Rooms'"),
        ("train cartpole env=PROBES:fixed_lengths", "is not a Gymnasium or pgx environment"),
        ("train minatar_breakout replay.capacity=1e12", "replay takes 429,000.0 GB"),
        ("train cartpole seed=1 --out a seed=2", "seed is given twice"),
        ("train cartpole optimizer.batch=1e6 network.hidden=1024", "lower optimizer.batch"),
        ("train cartpole environment.count=1e6", "environment.count"),
        (
            "train cartpole environment.count=1e5 replay.capacity=2e6 environment.workers=true",
            "lower environment.count",
        ),
        ("train default search.simulations=1e5 environment.count=4096", "lower search.simulations"),
        ("train default network.hidden=16384 network.layers=64", "lower network.hidden"),
        ("train default env=PROBES:Vast", "One observation takes 80 MB"),
        ("train alphago9 optimizer.batch=1e6", "lower optimizer.batch"),
        ("eval pretrained:go9 --simulations 100000 --episodes 256", "lower simulations"),
        ("eval pretrained:cartpole network.latent=3", "cannot change"),
        ("eval pretrained:cartpole seed=3", "Write --seed 3"),
        ("train cartpole replay.capacity=10", "replay.capacity must be at least"),
        ("resume nowhere", "not a run folder"),
        ("eval nowhere", "does not exist"),
        ("eval .", "not a saved run"),
        ("eval pretrained:cartpol", "Did you mean 'cartpole'"),
        ("eval pretrained:cartpole --episodes 0", "episodes must be at least 1"),
        ("eval pretrained:cartpole --simulations -1", "simulations"),
        ("eval pretrained:cartpole --seed -1", "seed must be"),
        ("eval pretrained:cartpole --env gymnasium:Acrobot-v1", "The agent needs"),
        ("presets cartpol", "Did you mean 'cartpole'"),
    ],
)
def test_a_mistake_exits_2_before_compiling_or_writing(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=16e9))
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("It compiled."))
    assert main([word.replace("PROBES", str(PROBES)) for word in arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_train_refuses_a_folder_with_other_files(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "notes.txt"):
        assert main(["train", "cartpole", "--out", str(out)]) == 2
        assert "not an empty folder" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_runs_get_new_folders_and_show_progress_in_and_out_of_a_terminal(tmp_path):
    settings = words(TINY | {"env": CATCH, "evaluation.episodes": 3, "evaluation.every": 300})
    script = [sys.executable, ROOT / "train.py", "default", *settings]
    plain = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert plain.stdout == "" and "\x1b" not in plain.stderr
    assert all(word in plain.stderr for word in ("Compiling", "return", "frames/s", "left"))

    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        command("train", "default", *settings), cwd=tmp_path, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # This is how a terminal says that its program has ended.
            while chunk := os.read(ours, 65536):
                shown += chunk
    assert process.returncode == 0
    assert b"\x1b[" in shown and b"Compiling" in shown and b"frames/s" in shown

    for name in ("default", "default-2"):
        rows = read_metrics(tmp_path / "runs" / name / "metrics.jsonl")
        assert all("step" in row and "seconds" in row for row in rows)
        assert [row["step"] // 100 for row in rows if "eval_return" in row] == [3, 6]
    assert main(["eval", str(tmp_path / "runs" / "default"), "--episodes", "2"]) == 0


def test_eval_prints_one_json_object():
    result = run_command("eval", "pretrained:cartpole", "--episodes", 5, "--json", check=True)
    assert json.loads(result.stdout) == {
        "mean": 500,
        "stderr": 0,
        "returns": [500] * 5,
        "capped": 0,
    }
    assert "0 of 5 episodes over, at move 1" in result.stderr


def test_presets_lists_and_prints(capsys):
    assert main(["presets"]) == 0
    listing = capsys.readouterr().out
    assert "minatar_breakout" in listing and "pretrained:cartpole" in listing
    assert main(["presets", "paper"]) == 0
    assert tomllib.loads(capsys.readouterr().out)["search"]["pb_c_base"] == 19652


def test_an_option_with_two_values_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["eval", "pretrained:cartpole", "--episodes", "1", "--episodes", "2"])
    assert "--episodes is given twice" in capsys.readouterr().err


def test_text_that_the_locale_lacks_is_printed(tmp_path):
    (tmp_path / "mine.toml").write_text('environment.kwargs.name = "碁 é"', encoding="utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    shown = run_command("presets", tmp_path / "mine.toml", env=ascii_only, check=True).stdout
    assert tomllib.loads(shown)["environment"]["kwargs"] == {"name": "碁 é"}
    assert "on 9\\xd79" in run_command("presets", env=ascii_only, check=True).stdout


def test_importing_is_silent_light_and_changes_no_jax_setting():
    program = """
import sys, muzero, muzero.cli
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
muzero.train, muzero.load, muzero.search
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
