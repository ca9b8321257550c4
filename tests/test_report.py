import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest

import muzero
from muzero import config
from muzero.cli import main
from muzero.storage import metrics
from muzero.storage.folder import RunFolder
from muzero.viz import checkup
from muzero.viz.runs import read_groups

NAME = "<script>é [red]$x$\x1b[2J"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text.append(data.strip())


def fake_run(path, settings, returns, score=None):
    folder = RunFolder(path)
    folder.path.mkdir(parents=True)
    folder.write_config(config.build(settings))
    rows = [
        {"step": 10 * n, "seconds": n, "return": x, "value_error": [1, x]}
        for n, x in enumerate(returns, 1)
    ]
    rows += [rows[-1] | {"eval_return": score}] if score is not None else []
    folder.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"step": 9')


def test_seeds_share_a_curve_with_students_interval(tmp_path):
    fake_run(tmp_path / "a" / "seed-1", {"seed": 1}, [0, 2, 4])
    fake_run(tmp_path / "a" / "seed-2", {"seed": 2}, [2, 4])
    fake_run(tmp_path / "b", {"discount": 0.5}, [7, float("nan"), 9])
    first, second = read_groups([tmp_path, tmp_path / "b"])
    assert (first.name, len(first.runs), second.name, len(second.runs)) == ("a", 2, "b", 1)
    np.testing.assert_allclose(
        first.curve("step", "return"), [[10, 20], [1, 3], [12.706] * 2], 1e-4
    )
    np.testing.assert_allclose(second.curve("seconds", "return"), [[1, 3], [7, 9], [0, 0]])


def test_the_page_is_offline_and_keeps_text_as_text(tmp_path, capsys):
    fake_run(tmp_path / NAME, {"environment.kwargs.</td><img src=x>": 1}, [1, 2], 3)
    for seed, score in ((1, 4), (2, 6)):
        fake_run(tmp_path / f"plain{seed}", {"seed": seed}, [1], score)
    out = tmp_path / "page.html"
    assert main(["report", str(tmp_path), "--out", str(out)]) == 0
    page, said = Page(out), capsys.readouterr().err
    assert not page.tags & {"script", "img", "link"} and "svg" in page.tags
    assert all(link.startswith("#") for link in page.links)
    assert {NAME, "environment.kwargs.</td><img src=x>", "5 ± 12.7"} <= set(page.text)
    assert "discount" not in page.text and str(tmp_path) not in out.read_text()
    assert "[red]$x$\\x1b[2J" in said and "\x1b" not in said


def test_a_long_log_is_thinned_but_keeps_its_evaluations_and_its_end(tmp_path):
    fake_run(tmp_path / "a", {}, range(1000), 5)
    rows = metrics.read_metrics(tmp_path / "a" / "metrics.jsonl", most=100)
    assert 80 < len(rows) <= 101 and rows[-2]["return"] == 999 and rows[-1]["eval_return"] == 5


def test_real_returns_follow_the_turn_and_bootstrap_where_cut_off():
    rewards = np.array([[0, 0], [1, 1], [3, 1], [9, 9]], float)
    discounts = np.array([[1, 1], [-1, 0.5], [0, 0.5], [1, 1]])
    playing = np.array([[1, 1], [1, 1], [0, 0], [0, 0]], bool)
    found = checkup.real_returns(rewards, discounts, playing, np.full((4, 2), 10.0))
    assert found[:2].tolist() == [[-2, 4], [3, 6]]


def test_a_shipped_model_is_found_to_be_good(tmp_path, monkeypatch):
    monkeypatch.setattr(checkup, "SIMULATIONS", (0, 2, 2))
    agent = muzero.load("pretrained:cartpole")
    fake_run(tmp_path / "run", {}, [1])
    muzero.save(agent, tmp_path / "run" / "weights.safetensors")
    muzero.report(tmp_path / "run", tmp_path / "page.html", episodes=2, max_steps=30)
    errors = dict(re.findall(r"(\w+ \d): off by ([^<]+)", (tmp_path / "page.html").read_text()))
    assert "4 of those episodes were cut off" in (tmp_path / "page.html").read_text()
    assert len(errors) == 11 and float(errors["reward 5"]) < 0.1 and float(errors["value 5"]) < 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report .", "not a run folder"),
        ("report . --out config.toml", "ends in .html"),
        ("play pretrained:cartpole --gif absent/a.gif", "not a folder"),
        ("play random --env pgx:tic_tac_toe --gif a.gif", "has none"),
        ("play pretrained:cartpole --tree a.png --simulations 0", "no tree"),
        ("train cartpole start_from=pretrained:minatar_breakout", "needs Spec"),
        ("train default start_from=pretrained:cartpole", "network.latent = 32"),
        ("gtp pretrained:connect_four", "for Go alone"),
        ("train cartpole --coordinator nowhere", "HOST:PORT"),
    ],
)
def test_mistakes(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())
