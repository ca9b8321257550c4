"""The whole trainer must reach values that are known exactly."""

import math
import re
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import muzero
from muzero import config
from muzero.config.settings import Search
from muzero.models.planning import temperature
from muzero.objectives.scales import RewardStatistics
from muzero.storage.metrics import read_metrics
from muzero.training.algorithm import algorithm_of
from muzero.training.assembly import prepare, trainer_for
from muzero.training.state import Schedule
from tests.probes import HostedRooms, Rooms
from tests.support import CATCH, KEY, ROOT

PROBE = {
    "steps": 10_000,
    "discount": 0.5,
    "replay.capacity": 4000,
    "search.simulations": 4,
    "loss.unroll": 2,
    "evaluation.episodes": 0,
}
LEGAL = np.array([[True, True]] * 4 + [[False, True]])


def check_rooms(agent, observations, scale=1.0, first_action=0):
    model, params = agent.model, agent.params
    latent = model.represent(params, observations)
    assert_allclose(model.predict(params, latent).value / scale, Rooms.values(0.5), atol=0.15)
    step = model.dynamics(params, latent, jnp.ones(5, int))
    assert_allclose(step.reward / scale, [1, 0, 1, 2, -1], atol=0.1)
    assert_allclose(step.discount, [0, 0.5, 0.5, 0, 0], atol=0.05)
    after_the_end = model.dynamics(params, step.latent, jnp.zeros(5, int)).reward[0]
    assert abs(after_the_end / scale) < 0.1
    decision = agent.act(KEY, observations, LEGAL)
    assert decision.action[3:].tolist() == [1 + first_action] * 2
    assert decision.policy[4].tolist() == [0, 1]
    # Search in room 2 goes past the cut-off, where nothing is trained.
    assert_allclose(decision.value[:2] / scale, Rooms.values(0.5)[:2], atol=0.15)


@pytest.mark.parametrize(
    "settings",
    [
        {"search.kind": "puct", "search.simulations": 12, "targets.bootstrap": "search"},
        {
            "targets.reanalyse": 0.25,
            "targets.correction_age": 1000,
            "replay.priority": 0.6,
            "network.value_prefix": True,
            "network.projector": 16,
            "optimizer.kind": "muon",
        },
    ],
    ids=["puct", "efficient"],
)
@pytest.mark.optimised
def test_a_compiled_run_finds_the_true_values(tmp_path, settings):
    if settings.get("search.kind") == "puct":
        settings = settings | {"search.temperatures": [1, 0]}
    agent = muzero.train("default", PROBE | settings, env=Rooms, out=tmp_path)
    check_rooms(agent, np.eye(5))
    rows = read_metrics(tmp_path / "metrics.jsonl")
    assert all(np.isfinite(value).all() for row in rows for value in row.values())


@pytest.mark.parametrize("scale", [1000, 0.001])
@pytest.mark.optimised
def test_a_hosted_run_finds_the_true_values_at_any_reward_scale(tmp_path, scale):
    agent = muzero.train("default", PROBE, env=partial(HostedRooms, scale), out=tmp_path)
    check_rooms(agent, np.arange(5, 10), scale, first_action=-1)
    check_rooms(muzero.load(tmp_path), np.arange(5, 10), scale, first_action=-1)


@pytest.mark.optimised
def test_the_paper_preset_learns_with_absorbing_states(tmp_path):
    settings = PROBE | {"search.simulations": 12, "optimizer.batch": 32}
    agent = muzero.train("paper", settings, env=Rooms, out=tmp_path)
    decision = agent.act(KEY, np.eye(5), LEGAL)
    assert decision.action[3] == 1
    assert_allclose(decision.value[:2], Rooms.values(0.5)[:2], atol=0.15)
    # Room 2 bootstraps from search past the cut-off, which only consistency would train.
    values = np.delete(agent.model.root(agent.params, np.eye(5)).value, 2)
    assert_allclose(values, np.delete(Rooms.values(0.5), 2), atol=0.15)


@pytest.mark.parametrize(("env", "best"), [(CATCH, 1), (f"{ROOT}/envs/corridor.py:Corridor", 0.8)])
@pytest.mark.optimised
def test_default_solves_the_examples(tmp_path, env, best):
    """The corridor's goal is 3 steps away on average, and its 100 episodes vary by about 0.02."""
    muzero.train("default", {"env": env, "steps": 15_000}, out=tmp_path)
    assert read_metrics(tmp_path / "metrics.jsonl")[-1]["eval_return"] > best - 0.05


@pytest.mark.optimised
def test_your_own_networks_train_and_load(tmp_path):
    class Grid(nn.Module):
        @nn.compact
        def __call__(self, observation):
            return jnp.tanh(nn.Dense(32)(observation)).reshape(-1, 4, 8)

    class Mixer(nn.Module):
        @nn.compact
        def __call__(self, latent, action):
            x = nn.relu(nn.Dense(64)(jnp.concatenate([latent.reshape(-1, 32), action], -1)))
            return jnp.tanh(nn.Dense(32)(x)).reshape(latent.shape), x

    networks = muzero.Networks(representation=Grid(), dynamics=Mixer())
    muzero.train("default", PROBE, env=Rooms, networks=networks, out=tmp_path)
    check_rooms(muzero.load(tmp_path, networks=networks), np.eye(5))
    with pytest.raises(muzero.UsageError, match="networks="):
        muzero.load(tmp_path)
    with pytest.raises(muzero.UsageError, match="does not fit the networks"):
        muzero.load(tmp_path, networks=networks._replace(dynamics=None, representation=None))


# The others differ from one of these in their game or sizes alone, or do not train by search.
@pytest.mark.parametrize(
    "preset",
    [
        name
        for name in config.preset_names()
        if algorithm_of(config.read(name)).learns_by_search
        and not re.search(
            "_(accelerator|asterix|breakout|freeway|seaquest|space|quick)|^board", name
        )
    ],
)
def test_every_preset_builds_a_step_with_any_share_of_reanalyse(preset):
    driver = prepare(config.read(preset, {"environment.count": 2, "targets.reanalyse": 1}))
    for share in (0, 0.25, 1):
        settings = config.changed(driver.trainer.config, {"targets.reanalyse": share})
        like = driver.trainer.model
        model = type(like)(settings, like.spec, like.rules, like.own)
        after = jax.eval_shape(trainer_for(model).learn, driver.abstract_state, Schedule(0.0, 0.0))
        assert jax.tree.structure(after) == jax.tree.structure(driver.abstract_state)


def test_the_reward_unit_grows_before_values_outgrow_the_bins():
    seen = RewardStatistics.create(1)
    assert seen.unit(10) == 1
    for reward in (0, 3, 0, -4):
        seen = seen.after(jnp.float32([reward]), jnp.array([True]), 1.0)
    assert seen.unit(10) == pytest.approx(math.sqrt(12.5))
    for _ in range(100):
        seen = seen.after(jnp.float32([4]), jnp.array([False]), 1.0)
    assert 400 / seen.unit(10) < 10


def test_the_temperature_follows_the_papers_schedule():
    schedule = [temperature(Search(), progress) for progress in (0, 0.49, 0.5, 0.74, 0.75, 1)]
    assert schedule == [1, 1, 0.5, 0.5, 0.25, 0.25]
