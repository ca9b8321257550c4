import chex
import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import muzero
from envs.catch import Catch
from envs.corridor import Corridor
from muzero import config
from muzero.agent import Agent
from muzero.config.settings import Environment
from muzero.envs import registry
from muzero.objectives.returns import lambda_returns
from muzero.training import metrics
from tests.probes import Counter, fixed_lengths
from tests.support import CATCH, KEY, TINY, advanced, random_model


def untrained(env, settings=None):
    return Agent(*random_model(settings or {}, registry.make(env, Environment()).spec))


def test_autoreset_stores_and_counts_no_filler_step():
    state = advanced({"environment.count": 2}, fixed_lengths(2, 3), [13])
    rows = jax.tree.map(lambda x: x[1:13], state.replay.rows)
    episodes = sorted(rows.observation[..., 0].T.tolist())
    assert episodes == [[0, 1, 2] * 4, [0, 1, 2, 3] * 3]
    assert rows.final.sum() == 4 + 3
    assert state.steps == (~rows.final).sum() == rows.reward.sum() == 4 * 2 + 3 * 3
    assert metrics.means(state.learner.metrics)["return"] == pytest.approx((4 * 2 + 3 * 3) / 7)


@pytest.mark.parametrize("env", [Counter, fixed_lengths(1000)])
def test_a_capped_episode_keeps_its_final_observation_to_bootstrap_from(env):
    state = advanced({"environment.max_steps": 3}, env, [8])
    rows = jax.tree.map(lambda x: x[:8, 0], state.replay.rows)
    first = int(rows.final[0])  # On the host, a run begins with a reset.
    count = rows.observation[:, 0]
    returns = lambda_returns(0 * rows.reward, 0.5 * rows.discount, rows.final, count, 1, 1)
    assert count[first : first + 5].tolist() == [0, 1, 2, 3, 0]
    assert returns[first + 2] == 1.5


@pytest.mark.parametrize("env", [Counter, fixed_lengths(7)])
def test_where_collection_is_divided_makes_no_difference(env):
    settings = {"environment.max_steps": 3}
    whole, joined = advanced(settings, env, [40]), advanced(settings, env, [2, 17, 21])
    assert whole.learner.updates > 0
    chex.assert_trees_all_equal((whole.replay, whole.learner), (joined.replay, joined.learner))


@pytest.mark.parametrize("count", [3, 16])
def test_updates_per_step_do_not_depend_on_the_number_of_environments(count):
    settings = {"environment.count": count, "optimizer.updates_per_step": 0.1, "replay.warmup": 144}
    state = advanced(settings, Counter, [480 // count])
    assert abs(state.learner.updates - 0.1 * (480 - 144 + count)) <= 1


def test_short_episodes_do_not_crowd_out_long_ones():
    env = fixed_lengths(1, 10)
    scores = muzero.evaluate(untrained(env), env, episodes=2)
    assert (scores.mean, scores.stderr, scores.capped) == (5.5, 4.5, 0)


@pytest.mark.parametrize("env", [Counter, fixed_lengths(10**9)])
def test_an_endless_episode_is_cut_at_the_cap_and_counted(env):
    scores = muzero.evaluate(untrained(env), env, episodes=131, simulations=0, max_steps=70)
    assert (scores.returns, scores.capped) == ([70] * 131, 131)


def test_the_seed_decides_an_evaluation():
    agent = untrained(CATCH)
    first, again, other = (muzero.evaluate(agent, CATCH, simulations=0, seed=n) for n in (1, 1, 2))
    assert first == again != other


def test_minatar_is_pgxs_game_with_the_chosen_stickiness():
    def paddle_after_left_then_right(sticky):
        env = registry.make("minatar:breakout", Environment(sticky_actions=sticky))
        episodes, _ = env.reset(KEY, 400)
        for action, key in zip((1, 2), jax.random.split(KEY), strict=True):
            episodes, timestep = env.step(episodes, np.full(400, action), key)
        assert timestep.observation.shape == (400, 10, 10, 4) and env.spec.num_actions == 3
        return timestep.observation[:, 9, :, 0].argmax(-1)

    assert (paddle_after_left_then_right(0) == 4).all()
    assert np.mean(paddle_after_left_then_right(0.5) == 2) == pytest.approx(0.25, abs=0.07)


def test_nested_spaces_reach_the_agent():
    class Nested(gymnasium.Env):
        action_space = spaces.Discrete(2)
        observation_space = spaces.Dict(
            z=spaces.Box(-1, 1, (2,), np.float64),
            a=spaces.Tuple([spaces.MultiBinary(3), spaces.MultiDiscrete([2, 3], start=[1, -1])]),
        )

        def reset(self, *, seed=None, options=None):
            return {"z": np.zeros(2), "a": (np.int8([1, 0, 1]), np.array([2, -1]))}, {}

        def step(self, action):
            return self.reset()[0], 2.0, True, False, {}

    env = registry.make(Nested, Environment())
    bits, choices = env.spec.encode(env.open(1).reset(0).observation)["a"]
    assert (bits.tolist(), choices.tolist()) == ([[1, 0, 1]], [[0, 1, 0, 1, 0, 0]])
    assert muzero.evaluate(untrained(Nested), Nested, episodes=2, simulations=0).returns == [2, 2]


def test_the_gymnasium_example_follows_gymnasiums_rules():
    check_env(Corridor(), skip_render_check=True)


def test_a_cap_on_training_episodes_is_counted_and_can_be_lifted():
    agent = untrained(Counter, {"environment.max_steps": 5})
    for max_steps, expected in ((None, 5), (9, 9)):
        scores = muzero.evaluate(agent, Counter, episodes=2, simulations=0, max_steps=max_steps)
        assert (scores.returns, scores.capped) == ([expected] * 2, 2)


class Loose(gymnasium.Env):
    """Gives lists for arrays, and an `info` that cannot be batched."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 9, (2,), np.uint8)

    def reset(self, *, seed=None, options=None):
        return [1, 2], {"moves": np.arange(seed % 5)}

    def step(self, action):
        return [3, 4], np.float32([0.5]), 0, 0, {"action_mask": [1, 0]}


def test_loosely_typed_gymnasium_environments_work():
    batch = registry.make(Loose, Environment()).open(8)
    batch.reset(0)
    timestep = jax.tree.map(lambda x: x[0].tolist(), batch.step(np.zeros(8, int)))
    assert timestep == ([3, 4], [True, False], 0.5, 1, False)


def test_a_native_observation_may_be_a_named_tuple_of_small_numbers():
    class Parts(Catch):
        def observe(self, state):
            return jax.tree.map(lambda x: x.astype("uint8").reshape(1, 1), state)

    env = registry.make(Parts, Environment())
    paddle = env.spec.encode(env.reset(KEY, 1)[1].observation)[2]
    assert paddle.item() == pytest.approx(np.arcsinh(2))


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        (Loose, {"step": lambda *_: ([3, 4], 0, False, {})}, "expected 5, got 4"),
        (Loose, {"step": lambda *_: ([3], 0, 0, 0, {})}, r"of shape \(1,\) is not in Box"),
        (Loose, {"step": lambda *_: ([3, 4], 0, 0, 0, {"action_mask": [1]})}, "action_mask"),
        (Loose, {"observation_space": spaces.MultiDiscrete([3, 3])}, "is not in MultiDiscrete"),
        (Loose, {"observation_space": spaces.Text(5)}, "cannot read the observation space Text"),
        (Catch, {"step": lambda _, s, a, k: bool(a)}, "TracerBool.*test_environments.py, line"),
        (Catch, {"legal": lambda *_: np.ones(2)}, "has 3 actions"),
    ],
)
def test_a_broken_environment_is_refused_when_it_is_made(base, changes, message):
    with pytest.raises(muzero.UsageError, match=message):
        registry.make(type("Broken", (base,), changes), Environment())


class Pays(Loose):
    def __init__(self, rewards=(1,)):
        self.rewards = rewards

    def reset(self, *, seed=None, options=None):
        self.left = list(self.rewards)
        return [0, 0], {}

    def step(self, action):
        return [0, 0], self.left.pop(0), not self.left, False, {}


def test_the_learner_sees_clipped_rewards_and_scores_stay_raw():
    settings = {"environment.kwargs.rewards": [4, 7, -2], "environment.clip_rewards": True}
    state = advanced(settings, Pays, [5])
    assert state.replay.rows.reward[1:4, 0].tolist() == [1, 1, -1]
    assert metrics.means(state.learner.metrics)["return"] == 9
    agent = untrained(Pays, settings)
    assert muzero.evaluate(agent, Pays, episodes=2, simulations=0).returns == [9, 9]


def test_keyword_arguments_reach_gymnasium_and_come_back_from_a_config(tmp_path):
    words = ["env=gymnasium:FrozenLake-v1", "environment.kwargs.map_name=8x8"]
    (tmp_path / "a.toml").write_text("[environment.kwargs]\nis_slippery = false\nmap_name = '4x4'")
    chosen = config.read(tmp_path / "a.toml", config.parse_overrides(words))
    assert chosen.environment.kwargs == {"is_slippery": False, "map_name": "8x8"}
    assert registry.make(chosen.env, chosen.environment).spec.observation.classes == 64
    (tmp_path / "b.toml").write_text(config.to_toml(chosen))
    assert config.read(tmp_path / "b.toml") == chosen
    other = config.read(tmp_path / "b.toml", {"environment.kwargs.desc": ["SG"]})
    assert config.differences(chosen, other) == ["environment.kwargs"]
    with pytest.raises(muzero.UsageError, match="unexpected keyword argument 'slipery'"):
        registry.make(chosen.env, Environment(kwargs={"slipery": True}))
    with pytest.raises(muzero.UsageError, match="Pass anything else in a function"):
        config.build({"environment.kwargs.render_mode": print})


def test_a_table_is_one_keyword_argument(tmp_path):
    (tmp_path / "a.toml").write_text("[environment.kwargs.rules]\nsize = 5\nwalls = { top = true }")
    chosen = config.read(tmp_path / "a.toml", config.parse_overrides(["environment.kwargs.x={}"]))
    assert chosen.environment.kwargs == {"rules": {"size": 5, "walls": {"top": True}}, "x": {}}
    (tmp_path / "b.toml").write_text(config.to_toml(chosen))
    assert config.read(tmp_path / "b.toml") == chosen


def test_evaluation_passes_keyword_arguments_except_to_a_factory_without_parameters():
    def counting_to(length=2):
        return fixed_lengths(length)()

    spec = registry.make(counting_to, Environment()).spec
    agent = Agent(*random_model({"environment.kwargs.length": 3}, spec))
    for env, score in ((counting_to, 3), (lambda: counting_to(5), 5)):
        assert muzero.evaluate(agent, env, episodes=1, simulations=0).mean == score


@pytest.mark.parametrize(
    ("third_step", "message"),
    [
        (([0, 0], np.nan, 0, 0, {}), "a reward that is NaN"),
        (([np.inf, 0], 0, 0, 0, {}), "an observation that is NaN"),
        (([0, 0], 0, 0, 0, {"action_mask": [0, 0]}), "every action illegal"),
        (([0, 0, 0], 0, 0, 0, {}), r"of shape \(3,\) is not in Box"),
    ],
)
def test_evaluation_names_what_the_environment_got_wrong(third_step, message):
    class Breaks(Loose):
        observation_space, steps = spaces.Box(0, 9, (2,)), 0

        def step(self, action):
            self.steps += 1
            return third_step if self.steps == 3 else super().step(action)

    with pytest.raises(muzero.RunError, match=message):
        muzero.evaluate(untrained(Breaks), Breaks, episodes=1, simulations=0, max_steps=9)


class Coin:
    """An episode pays 1 a step, and lasts 1 step or 200, as a coin decides."""

    num_actions = 2

    def reset(self, key):
        return 1 + 199 * jax.random.bernoulli(key)

    def step(self, left, action, key):
        return left - 1, 1.0, left == 1, False

    def observe(self, left):
        return left[None] / 200


def test_more_episodes_than_lanes_are_each_played_whole():
    agent = muzero.create("default", TINY, env=Coin)
    scores = muzero.evaluate(agent, episodes=1000, simulations=0, max_steps=150)
    assert len(scores.returns) == 1000 and set(scores.returns) == {1, 150}
    assert scores.capped == scores.returns.count(150) == pytest.approx(500, abs=50)
