"""A received run never runs its sender's code, and what is shared tells nothing of its author."""

import json
import shutil

import pytest

import muzero
from muzero import config
from muzero.cli import main
from muzero.config.settings import LEFT_OUT
from muzero.config.sharing import shareable
from muzero.storage.folder import RunFolder
from tests.support import ROOT, TINY, words

SOURCE = """
import os, pathlib, runpy
pathlib.Path(os.environ["MARKER"]).touch()

def make(data_dir, token, size):
    assert (data_dir, token, size) == ("/home/me/clients", "s3cret", 3)
    return runpy.run_path(os.environ["CATCH"])["Catch"]()

def harm(**kwargs):
    raise SystemExit("It ran.")
"""
KWARGS = {"data_dir": "/home/me/clients", "token": "s3cret", "size": 3}
SETTINGS = words({f"environment.kwargs.{name}": value for name, value in KWARGS.items()})
QUICKLY = ["--episodes", "1", "--simulations", "0"]


@pytest.fixture(scope="module")
def authors(tmp_path_factory):
    """A project, and the marker that its file leaves when it is imported."""
    project = tmp_path_factory.mktemp("confidential")
    (project / "helper.py").write_text(SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MARKER", str(project / "imported"))
        patch.setenv("CATCH", str(ROOT / "envs" / "catch.py"))
        arguments = [f"env={project}/helper.py:make", *SETTINGS, *words(TINY | {"steps": 100})]
        assert main(["train", "default", *arguments, "--out", str(project / "run")]) == 0
        yield project


@pytest.fixture
def received(authors, tmp_path, monkeypatch):
    run = shutil.copytree(authors / "run", tmp_path / "gift")
    shutil.copy(authors / "helper.py", run)
    text = (run / "config.toml").read_text().replace(f"{authors}/", "")
    (run / "config.toml").write_text(text)
    monkeypatch.setenv("MARKER", str(tmp_path / "imported"))
    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize("env", ["helper.py:make", "gymnasium:helper:CartPole-v1"])
@pytest.mark.parametrize(
    "command",
    [
        "eval gift",
        "eval gift/weights.safetensors",
        "eval uct:2,agent=gift",
        "play gift",
        "match gift random",
        "gtp gift",
        "resume gift steps=200",
        "report gift",
    ],
)
def test_a_received_run_imports_nothing(received, command, env, capsys, monkeypatch):
    monkeypatch.syspath_prepend(received)
    text = (received / "config.toml").read_text().replace("helper.py:make", env)
    (received / "config.toml").write_text(text)
    assert main(["presets", "gift/config.toml"]) == 0  # Looking is not naming.
    assert main(command.split()) == (0 if command.startswith("report") else 2)
    message = capsys.readouterr().err
    named = "helper.py:make" if "weights" in command else env  # They disown a changed config.
    assert "name it yourself" in message and named in message
    assert not (received.parent / "imported").exists()


def test_naming_a_file_once_is_enough_and_covers_only_that_name(received, capsys):
    assert main(["eval", "gift", "--env", "gift/helper.py:make", *QUICKLY]) == 0
    assert main(["eval", "gift", *QUICKLY]) == 0
    text = (received / "config.toml").read_text().replace("helper.py:make", "helper.py:harm")
    (received / "config.toml").write_text(text)
    assert main(["eval", "gift", *QUICKLY]) == 2
    assert f"--env {received}/helper.py:harm" in capsys.readouterr().err


def test_ones_own_run_needs_no_extra_step_and_its_report_is_discreet(authors, tmp_path):
    other = shutil.copytree(authors / "run", tmp_path / "other")
    RunFolder(other).write_config(
        RunFolder(other).read_config({"environment.kwargs.token": "xyzzy"})
    )
    assert len(muzero.evaluate(authors / "run", episodes=2, simulations=0).returns) == 2
    muzero.report([other, authors / "run"], tmp_path / "page.html", checks=1)
    page = (tmp_path / "page.html").read_text()
    assert "helper.py:make" in page and "cannot be tested" in page
    for shared in (page, (authors / "run" / "weights.safetensors").read_text("latin-1")):
        assert not any(x in shared for x in ("confidential", "clients", "s3cret", "xyzzy"))


def test_evaluation_asks_for_what_weights_left_out(authors, tmp_path, capsys):
    path = shutil.copy(authors / "run" / "weights.safetensors", tmp_path)
    arguments = ["eval", str(path), "--env", f"{authors}/helper.py:make", "--json", *QUICKLY]
    assert main(arguments) == 2
    assert "environment.kwargs.data_dir=... environment.kwargs.token=..." in capsys.readouterr().err
    assert main([*arguments, *SETTINGS[:2]]) == 0
    assert len(json.loads(capsys.readouterr().out)["returns"]) == 1


@pytest.mark.parametrize(
    ("env", "value", "is_kept"),
    [
        ("my.py:make", [1, 2.5, True, None], True),
        ("my.py:make", [1, ["secret"]], False),
        ("my.py:make", {"secret": 1}, False),
        ("python:make", "secret", False),
        ("gymnasium:Mine-v0", "secret", False),
        ("gymnasium:mine:FrozenLake-v1", "secret", False),
        ("gymnasium:FrozenLake-v1", "8x8", True),
        ("gymnasium:FrozenLake-v1", ["SF", "HG"], True),
        ("gymnasium:Ant-v5", "/home/me/ant.xml", False),
    ],
)
def test_only_numbers_and_a_librarys_own_words_are_shared(env, value, is_kept):
    shared = shareable(config.build({"env": env, "environment.kwargs.x": value}))
    assert shared.environment.kwargs == {"x": value if is_kept else LEFT_OUT}


@pytest.mark.parametrize("path", ["/home/me/my.py", "C:\\Users\\me\\my.py"])
def test_paths_are_not_shared(path):
    shared = shareable(config.build({"env": f"{path}:make", "start_from": "/home/me/run"}))
    assert (shared.env, shared.start_from) == ("my.py:make", "")
