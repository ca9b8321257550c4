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
    assert names["agent"].config.network.kind == "custom"


def test_own_loop(run):
    assert run("own_loop")["scores"].mean > 0.8
