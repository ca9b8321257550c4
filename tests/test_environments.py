import chex
import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import muzero
from envs.corridor import Corridor
from muzero.agent import Agent
from muzero.envs import registry
from muzero.objectives.returns import lambda_returns
from muzero.settings import Environment
from muzero.training import tally
from tests.probes import Counter, fixed_lengths
from tests.support import CATCH, KEY, advanced, random_model


def untrained(env, settings=None):
    return Agent(*random_model(settings or {}, registry.make(env, Environment()).spec))


def test_autoreset_stores_and_counts_no_filler_step():
    state = advanced({"environment.count": 2}, fixed_lengths(2, 3), [13])
    rows = jax.tree.map(lambda x: x[1:13], state.replay.rows)
    episodes = sorted(rows.observation[..., 0].T.tolist())
    assert episodes == [[0, 1, 2] * 4, [0, 1, 2, 3] * 3]
    assert rows.final.sum() == 4 + 3
    assert state.steps == (~rows.final).sum() == rows.reward.sum() == 4 * 2 + 3 * 3
    assert tally.means(state.learner.tally)["return"] == pytest.approx((4 * 2 + 3 * 3) / 7)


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
    assert (bits.tolist(), choices.tolist()) == ([[1, 0, 1]], [[[0, 1, 0], [1, 0, 0]]])
    assert muzero.evaluate(untrained(Nested), Nested, episodes=2, simulations=0).returns == [2, 2]


def test_the_gymnasium_example_follows_gymnasiums_rules():
    check_env(Corridor(), skip_render_check=True)
