"""The rollout algorithm and UCT."""

import itertools
import math
from functools import partial

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest

import muzero
from benchmarks import tic_tac_toe
from benchmarks.positions import set_up
from muzero import search
from muzero.config.settings import Environment
from muzero.envs import registry
from muzero.evaluation.players import seat
from muzero.models.rules import BareRules
from tests.support import CATCH, KEY

PAYOFFS = np.float32([0.2, 0.9, 0.5, 5.0])
INVALID = np.array([[False, False, False, True]])
ROOT = mctx.RootFnOutput(
    prior_logits=np.zeros((1, 4), "f"), value=np.zeros(1, "f"), embedding=np.zeros(1)
)


def bandit(spread, key, action, embedding):
    reward = jnp.asarray(PAYOFFS)[action] + spread * jax.random.normal(key, action.shape)
    zeros = jnp.zeros_like(reward)
    logits = jnp.zeros((len(action), 4))
    return mctx.RecurrentFnOutput(
        reward=reward, discount=zeros, prior_logits=logits, value=zeros
    ), embedding


def random_play(board):
    """The exact value of random play in tic-tac-toe."""
    moves = tic_tac_toe.moves_in(board)
    after = [-random_play(tic_tac_toe.after(board, move)) for move in moves]
    return np.mean(after) if moves else -tic_tac_toe.is_lost(board)


def test_rollouts_estimate_the_value_of_random_play():
    game = registry.make("pgx:tic_tac_toe", Environment())
    model, board = BareRules(game.rules, 1.0), "x...o...."
    root = model.root({}, set_up(game, np.array([[0, 4]])).episodes.state)
    found = search.rollout_policy({}, KEY, root, model.recurrent_fn, 3001)
    moves = tic_tac_toe.moves_in(board)
    exact = [-random_play(tic_tac_toe.after(board, move)) for move in moves]
    assert found.trials[0].tolist() == [3001 * (cell == ".") for cell in board]
    assert np.isneginf(found.qvalues[0])[np.array([0, 4])].all()
    assert np.asarray(found.qvalues)[0, moves].tolist() == pytest.approx(exact, abs=0.06)


def test_rollouts_stop_when_they_settle_or_time_is_up():
    run = partial(search.rollout_policy, 1.0, KEY, ROOT, bandit, 10**6, INVALID)
    found = run(tolerance=0.05)
    assert (
        400 * 0.85 < found.trials.min(where=~INVALID, initial=999) < 400 * 1.35
        and found.action == 1
    )
    assert found.standard_errors[0, :3].tolist() == pytest.approx([0.05] * 3, abs=0.007)
    assert run(seconds=3, clock=itertools.count().__next__).trials.sum() == 2 * 128


def test_a_rollout_follows_its_policy_and_ends_on_the_models_value():
    def endless(params, key, action, embedding):
        step, _ = bandit(0, key, action, embedding)
        logits = step.prior_logits.at[:, 2].set(100)
        return step.replace(
            discount=step.value + 0.5, value=step.value + 8, prior_logits=logits
        ), embedding

    step, _ = search.Rollouts(endless, search.by_prior, 2, 3)(0, KEY, np.array([0]), np.zeros(1))
    assert step.value == 0.5 + 0.5 * 0.5 + 0.25 * 8


def test_uct_makes_the_visits_of_ucb1():
    visits = [1, 1, 1]
    for total in range(3, 100):
        scores = [PAYOFFS[a] + math.sqrt(2 * math.log(total) / visits[a]) for a in range(3)]
        visits[np.argmax(scores)] += 1
    run = partial(search.uct_policy, 0.0, KEY, ROOT, bandit)
    assert (100 * run(100, INVALID).action_weights[0]).tolist() == pytest.approx([*visits, 0])
    greedy = run(100, INVALID, exploration=0.0)
    assert (100 * greedy.action_weights[0]).tolist() == pytest.approx([1, 98, 1, 0])
    varied = run(1000, INVALID, exploration=0.0, epsilon=0.3).action_weights[0]
    assert varied.tolist() == pytest.approx([0.1, 0.8, 0.1, 0], abs=0.04)
    timed = run(100, INVALID, seconds=5, clock=itertools.count().__next__)
    assert 1 < timed.search_tree.node_visits[0, 0] < 10


def test_the_final_move_is_by_visits_or_by_value():
    roots = jax.tree.map(lambda x: x.repeat(32, 0), (ROOT, INVALID))
    run = partial(search.uct_policy, 0.0, KEY, roots[0], bandit, 30, roots[1], epsilon=1.0)
    by_visits = run()
    most = by_visits.action_weights.max(1)
    assert (by_visits.action_weights[np.arange(32), by_visits.action] == most).all()
    assert (by_visits.action != 1).any() and (run(by_value=True).action == 1).all()


@pytest.mark.optimised
def test_uct_plays_tic_tac_toe_almost_perfectly():
    assert tic_tac_toe.measure("uct:1000", every=20)["not_optimal"] <= 2


def test_the_subtree_is_kept_through_both_players_moves():
    game, (player,) = seat(["uct:200"], "pgx:tic_tac_toe", None, for_two=True)
    player.move(KEY, set_up(game, np.array([[-1]])), np.array([True]))
    first = jax.device_get(player._kept._searched[0])
    node = first.children_index[0, first.children_index[0, 0, 4], 0]
    for move in (4, 0):
        player.observe(np.int32([move]))
    player.move(KEY, set_up(game, np.array([[4, 0]])), np.array([False]))
    assert first.node_visits[0, node] > 1
    assert player._kept._searched[0].node_visits[0, 0] == first.node_visits[0, node] + 200
    player.observe(np.int32([1]))  # That search was out of turn, so it is not kept.
    assert player._kept.trees.node_visits[0, 0] == first.children_visits[0, node, 1]


def test_planners_play_alone_too():
    assert muzero.evaluate("rollout:200", CATCH, episodes=5).returns == [1] * 5
    assert len(set(muzero.evaluate("random", CATCH, episodes=40).returns)) == 2
