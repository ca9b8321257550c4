"""Dyna-Q and Dyna-Q+."""

import jax
import numpy as np
import pytest

import muzero
from benchmarks import dyna
from muzero import config
from muzero.algorithms.dyna.model import count_states, state_of
from muzero.algorithms.dyna.outcomes import Outcome, OutcomeTable
from muzero.envs.spaces import Field, Spec
from muzero.storage.metrics import read_metrics
from muzero.training.algorithm import Parts
from muzero.training.assembly import prepare
from tests.support import KEY

SEEDS = np.arange(10, dtype=np.int32)


class Chain:
    """Action 0 walks 0, 1, 2 and then ends with a reward. Action 1 is a costly wait."""

    num_actions, num_observations = 2, 4

    def reset(self, key):
        return np.int32(0)

    def step(self, state, action, key):
        after = state + 1 - action
        return after, (after == 3) - 1.0 * action, after == 3, False

    def observe(self, state):
        return state


@pytest.mark.parametrize(
    "settings",
    [
        {"dyna.planning": 0, "environment.count": 3, "environment.max_steps": 4},
        {"dyna.planning": 5, "dyna.q": "network"},
    ],
)
def test_q_reaches_its_true_values_and_a_time_limit_is_no_end(tmp_path, settings):
    settings |= {"discount": 0.5, "steps": 2000, "dyna.epsilon": 1}
    agent = muzero.train("maze", settings, env=Chain, out=tmp_path)
    q = agent.model.q.read(agent.params["q"], np.arange(3))
    np.testing.assert_allclose(q, [[0.25, -0.875], [0.5, -0.75], [1, -0.5]], atol=0.01)


def test_frozen_lake_trains_resumes_and_loads(tmp_path):
    muzero.train("frozen_lake", {"steps": 300, "evaluation.episodes": 0}, out=tmp_path)
    muzero.resume(tmp_path, {"steps": 5000, "evaluation.episodes": 2})
    assert read_metrics(tmp_path / "metrics.jsonl")[-1]["eval_return"] == 1
    agent = muzero.load(tmp_path)
    assert agent.act(KEY, np.array([14])).action == 2
    step = agent.model.dynamics(agent.params, np.array([14, 0]), np.array([2, 1]))
    assert step.latent.tolist() == [15, 4] and step.discount.tolist() == pytest.approx([0, 0.95])
    assert step.reward.tolist() == pytest.approx([1, 0], abs=0.05)
    assert agent.model.predict(agent.params, np.array([0])).value == pytest.approx(
        0.95**5, abs=0.05
    )


def test_the_table_draws_its_latest_outcomes_in_proportion():
    model = OutcomeTable(9, 1, 4)
    table, add = model.init(KEY), jax.jit(model.add)
    for after in (7, 7, 7, 7, 7, 7, 1, 1, 8, 1, 2):
        table = add(table, 0, 0, Outcome(after, 0.0, 1.0), after != 8)
    drawn = model.draw(table, KEY, np.array([0] * 2000 + [5]), np.zeros(2001, int)).state
    assert np.bincount(drawn[:-1]) / 2000 == pytest.approx([0, 0.75, 0.25], abs=0.03)
    assert drawn[-1] == 5


@pytest.mark.optimised
def test_the_neural_model_gets_a_slippery_world_right():
    lake, settings = dyna.Lake(True), {"steps": 20_000, "dyna.planning": 10}
    assert lake.success(None, 100) == pytest.approx(0.744, abs=0.001)
    chosen = dyna.trace(
        "frozen_lake_slippery", settings, lambda s: s.agent["q"].argmax(-1), dyna.Lake, SEEDS[:2]
    )()
    assert min(lake.success(np.eye(4)[policy], 100) for policy in chosen[:, -1]) > 0.65


@pytest.mark.optimised
def test_dyna_q_plus_finds_the_shortcut_that_dyna_q_misses():
    def shortest(algorithm):
        def watch(state):
            return state.timestep.reward[0] > 0

        arrived = dyna.trace("maze_shortcut", {"algorithm": algorithm}, watch, seeds=SEEDS)()
        return np.median([np.diff(np.flatnonzero(row)).min() for row in arrived])

    assert (shortest("dyna_q"), shortest("dyna_q_plus")) == (16, 10)


def test_a_maze_that_changes_is_evaluated_as_it_ends_up(tmp_path):
    agent = muzero.train("maze_blocking", {"evaluation.episodes": 0}, out=tmp_path)
    assert muzero.evaluate(agent, episodes=1, max_steps=40).returns == [1]


def test_an_illegal_action_never_lifts_a_value():
    model = prepare(config.read("maze"), Parts(Chain)).trainer.model
    params = model.init(KEY) | {"q": np.float32([[0, -2]] * 4), "legal": np.float32([[0, 1]] * 4)}
    decision = muzero.Agent(model, params).act(KEY, np.array([0]))
    assert (decision.action, decision.value) == (1, -2)


def test_observations_are_numbered_by_their_parts():
    spec = Spec((Field((), "int32", 3, 5), Field((2,), "bool")), 2)
    assert count_states(spec) == 12
    assert state_of(spec, ([5, 7], [[False, True], [True, True]])).tolist() == [2, 11]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("gymnasium:CartPole-v1", "discrete"),
        ("minatar:breakout", "too many"),
        ("maze:plane", "'plain'"),
    ],
)
def test_worlds_that_do_not_fit_are_refused(tmp_path, env, message):
    with pytest.raises(muzero.UsageError, match=message):
        muzero.train("maze", {"env": env}, out=tmp_path)
