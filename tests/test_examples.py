import runpy

import jax
import numpy as np
import pytest

import muzero
from muzero.storage.metrics import read_metrics
from tests.support import ROOT


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.mark.parametrize("name", ["stock_mctx", "export"])
def test_the_cart_goes_under_the_falling_pole(run, name, capfd):
    run(name)
    assert capfd.readouterr().out == "Push: [0 1]\n"


def test_frozen_encoder(run):
    assert run("frozen_encoder")["explained"] > 0.9


def test_fine_tune(run, tmp_path):
    tuned, shipped = run("fine_tune")["agent"].params, muzero.load("pretrained:cartpole").params
    moved = jax.tree.leaves(
        jax.tree.map(lambda a, b: abs(a - b).max(), *(x["networks"] for x in (tuned, shipped)))
    )
    assert 0 < max(moved) < 0.05 and tuned["reward_unit"] == shipped["reward_unit"]
    assert read_metrics(tmp_path / "runs" / "tuned" / "metrics.jsonl")[-1]["eval_return"] > 200


def test_own_networks(run):
    names = run("own_networks")
    jax.tree.map(np.testing.assert_array_equal, names["trained"].params, names["agent"].params)
    assert names["agent"].config.networks == "python:networks"


@pytest.mark.optimised
def test_own_variant(run, tmp_path):
    assert run("own_variant")["scores"].mean > 150
    lines = read_metrics(tmp_path / "runs" / "variant" / "metrics.jsonl")
    errors = [line["reconstruction_loss"] for line in lines if "reconstruction_loss" in line]
    assert errors[-1] < errors[0] / 4 and lines[-1]["step"] // 1000 == 30
    assert len((ROOT / "examples" / "own_variant.py").read_text().splitlines()) < 60


def test_own_loop_is_right_at_any_scale(run, monkeypatch):
    """Without the running scales, it learns nothing from these costs and observations."""

    class Costly(runpy.run_path(str(ROOT / "envs" / "catch.py"))["Catch"]):
        def step(self, state, action, key):
            state, reward, *ends = super().step(state, action, key)
            return state, 5000 * (reward - 1), *ends

        def observe(self, state):
            return 1000 + super().observe(state).ravel() / 10

    create, evaluate = muzero.create, muzero.evaluate
    monkeypatch.setattr(
        muzero, "create", lambda *given, env: create(*given, env=Costly), raising=False
    )
    monkeypatch.setattr(muzero, "evaluate", lambda path, env: evaluate(path, Costly), raising=False)
    assert run("own_loop")["scores"].mean / 5000 + 5 > 0.8  # An episode has five steps.
