import sys
from contextlib import closing
from types import SimpleNamespace

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import muzero
from benchmarks import atari100k
from muzero import config
from muzero.agent import Agent
from muzero.config.settings import Environment
from muzero.envs import atari, registry
from muzero.evaluation.scores import Scores
from muzero.storage.metrics import read_metrics
from muzero.training import metrics
from muzero.training.assembly import prepare
from tests.support import KEY, advanced, random_model

SMALL = {"environment.frame_size": 16, "environment.count": 2, "replay.warmup": 10**6}

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 15), reason="ale-py has no build for it")


def test_a_game_begins_with_fewer_idle_frames_than_noops():
    with closing(registry.make("atari:Pong", Environment(noops=3, history=1)).vector(1)) as envs:
        idle = {int(envs.reset(seed=[n])[1]["episode_frame_number"][0]) for n in range(20)}
    assert idle == {0, 1, 2}


def test_a_game_that_is_played_twice_counts_once_in_the_interval():
    settings = SMALL | {
        "env": "atari:Pong",
        "environment.noops": 2,
        "environment.sticky_actions": 0,
    }
    scores = muzero.evaluate(
        muzero.create("default", settings), episodes=12, simulations=0, max_steps=200
    )
    assert 1 <= scores.distinct <= 2 and "distinct" in str(scores)
    assert Scores([0, 2] * 50, 0, distinct=2).stderr == Scores([0, 2], 0).stderr == 1


def test_all_26_games_of_the_benchmark_start_and_step():
    settings = config.read("atari_100k").environment
    assert len(set(atari100k.GAMES)) == 26
    for game in atari100k.GAMES:
        env = registry.make(f"atari:{game}", settings)
        batch = env.open(1)
        batch.reset(0)
        frames = [batch.step(np.array([step % 3])).observation for step in range(5)][-1]
        assert (frames.shape, frames.dtype) == ((1, 4, 96, 96, 3), np.uint8) and frames.any()
        assert env.baselines


@pytest.mark.parametrize("name", ["MsPacman", "ms_pacman", "ALE/MsPacman-v5", "Ms. Pac-Man"])
def test_a_game_may_be_spelled_in_any_usual_way(name):
    env = registry.make(f"atari:{name}", Environment())
    assert env.spec.num_actions == 9
    assert [Scores([x], 0, env.baselines).human_normalised for x in (307.3, 6951.6)] == [0, 1]
    assert Scores([1], 0).human_normalised is None


@pytest.mark.parametrize(
    ("name", "message"), [("Brakeout", "Did you mean 'Breakout'"), ("Joust", "one player")]
)
def test_a_game_that_cannot_be_played_is_refused(name, message):
    with pytest.raises(muzero.UsageError, match=message):
        registry.make(f"atari:{name}", Environment())


@pytest.mark.parametrize(
    ("minor", "message"), [(14, r"\.\[atari\]"), (15, "no build for Python 3.15")]
)
def test_without_ale_the_error_says_why(monkeypatch, minor, message):
    monkeypatch.setattr(atari, "sys", SimpleNamespace(version_info=(3, minor)))
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(muzero.UsageError, match=message):
        registry.make("atari:Pong", Environment())


def test_frames_and_rewards_are_those_of_ales_plain_environment():
    """Space Invaders pays 5 to 30 at a time, so clipping would show."""
    import ale_py

    gymnasium.register_envs(ale_py)
    plain = gymnasium.make("ALE/SpaceInvaders-v5", repeat_action_probability=0)
    plain.reset(seed=0)
    settings = Environment(sticky_actions=0, noops=0, clip_rewards=True, max_pool=False, history=1)
    batch = registry.make("atari:SpaceInvaders", settings).open(1)
    batch.reset(0)
    ours, theirs = [], []
    for action in np.random.default_rng(0).integers(6, size=250):
        timestep, (screen, reward, *_) = batch.step(action[None]), plain.step(action)
        ours.append(timestep.reward.item())
        theirs.append(reward)
    assert ours == theirs and max(ours) > 1
    assert timestep.observation.mean() == pytest.approx(
        (screen @ [0.299, 0.587, 0.114]).mean(), abs=1
    )


def test_a_lost_life_stops_the_target_while_the_game_and_its_score_go_on():
    settings = SMALL | {"environment.life_loss": True, "replay.capacity": 1600}
    state = advanced(settings | {"environment.count": 1}, "atari:Breakout", [700])
    rows = jax.tree.map(lambda x: np.asarray(x[1:700, 0]), state.replay.rows)
    ends = np.flatnonzero(rows.final)
    assert np.sum(rows.discount[: ends[0]] == 0) == 5
    mean = metrics.means(state.learner.metrics)["return"]
    assert mean == pytest.approx(rows.reward[: ends[-1]].sum() / len(ends)) and mean > 0


def test_a_cap_cuts_a_game_off_after_exactly_that_many_steps():
    batch = registry.make("atari:Pong", Environment(max_steps=5)).open(3)
    batch.reset(0)
    timesteps = [batch.step(np.zeros(3, int)) for _ in range(11)]
    assert [step for step, t in enumerate(timesteps, 1) if t.final.all()] == [5, 11]
    assert all(t.discount.all() for t in timesteps)


def test_cropping_keeps_the_rows_between_its_shares():
    def frame(**crop):
        settings = Environment(noops=0, history=1, **crop)
        return registry.make("atari:Pong", settings).open(1).reset(0).observation[0].mean((1, 2))

    cropped = frame(frame_size=50, crop_top=0.1, crop_bottom=0.4)
    np.testing.assert_allclose(cropped, frame(frame_size=100)[10:60], atol=1)


def test_the_seed_decides_a_game():
    def frames(seed):
        batch = registry.make("atari:Pong", Environment(sticky_actions=0.25)).open(2)
        batch.reset(seed)
        return [batch.step(np.full(2, 2 + step % 2)).observation for step in range(30)]

    assert_array_equal(frames(1), frames(1))
    assert not np.array_equal(frames(1), frames(2))


def test_replay_holds_each_frame_once_as_bytes():
    state = prepare(config.read("default", {"env": "atari:Pong"})).abstract_state
    assert state.timestep.observation.shape == (16, 4, 84, 84, 1)
    frames = state.replay.rows.observation
    assert frames.size * frames.dtype.itemsize == 100_000 * 84 * 84


def test_atari_100ks_latent_is_a_6_by_6_map():
    driver = prepare(config.read("atari_100k"))
    model, params = driver.trainer.model, driver.abstract_state.learner.params
    assert jax.eval_shape(model.represent, params, model.spec.blank(1)).state.shape == (1, 6, 6, 64)


def test_a_game_that_reaches_ales_cap_is_counted_as_capped(monkeypatch):
    monkeypatch.setattr("muzero.envs.atari.ATARI_FRAMES", 40)
    spec = registry.make("atari:Pong", Environment(frame_size=16)).spec
    agent = Agent(*random_model(SMALL, spec), "atari:Pong")
    assert muzero.evaluate(agent, episodes=2, simulations=0, max_steps=99).capped == 2


def test_make_env_gives_what_the_agent_takes():
    spec = registry.make("atari:Pong", Environment(frame_size=16)).spec
    agent = Agent(*random_model(SMALL, spec), "atari:Pong")
    envs = muzero.make_env(agent, count=2)
    observations, _ = envs.reset(seed=0)
    observations, *_ = envs.step(agent.act(KEY, observations, simulations=0).action)
    assert observations in envs.observation_space and observations.shape == (2, 4, 16, 16, 1)


def test_atari_100k_trains_saves_resumes_and_evaluates(tmp_path):
    """Every part of the preset, at a size that compiles quickly."""
    small = {
        "steps": 100,
        "environment.frame_size": 12,
        "network": {"latent": 8, "hidden": 16, "projector": 16, "prefix_memory": 8},
        "search.simulations": 2,
        "replay": {"capacity": 400, "warmup": 50},
        "loss.unroll": 1,
        "optimizer": {"batch": 4, "learning_rate": 0.01},
        "evaluation": {"episodes": 2, "max_steps": 10},
        "output.log_every": 20,
    }
    muzero.train("atari_100k", small, out=tmp_path)
    muzero.resume(tmp_path, {"steps": 120})
    rows = read_metrics(tmp_path / "metrics.jsonl")
    losses = [row["value_loss"] for row in rows if "value_loss" in row]
    assert losses[-1] < losses[0] / 2
    assert rows[-1]["eval_human_normalised"] == pytest.approx(20.7 / 35.3)
    scores = muzero.evaluate(muzero.load(tmp_path), episodes=2)
    assert (scores.returns, scores.capped) == ([0, 0], 2) and "normalised 0.59" in str(scores)


def test_the_benchmarks_aggregates_worked_out_on_paper():
    scores = np.array([[0, 0], [1, 3], [4, 6], [10, 40]], float)  # Games by seeds.
    figures = {row["figure"]: row for row in atari100k.aggregates(scores)}
    assert [figures[name]["ours"] for name in ("mean", "median", "IQM")] == [8, 3.5, 3.5]
    # A resample's mean lies between those of every game's worst seed and of its best.
    assert 3.75 <= figures["mean"]["low"] < 8 < figures["mean"]["high"] <= 12.25
