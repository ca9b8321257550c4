"""Games for two: signs, legal moves, symmetries and refusals."""

from functools import partial

import jax
import numpy as np
import pgx.go
import pytest

import muzero
from benchmarks import tic_tac_toe
from benchmarks.positions import set_up
from muzero import config, search
from muzero.config.settings import Environment
from muzero.envs import registry
from muzero.models.rules import BareRules
from muzero.objectives import targets
from muzero.objectives.augmentation import Symmetries
from muzero.objectives.returns import lambda_returns
from muzero.replay import ring
from muzero.training.algorithm import Parts
from muzero.training.assembly import prepare
from muzero.types import Row
from tests.games import Dice, Script, WrongMirror
from tests.support import KEY, ROOT, TINY, advanced

DOTS = f"{ROOT}/envs/dots_and_boxes.py:DotsAndBoxes"
EXACT = {"discount": 1, "targets.td_lambda": 1, "targets.steps": 3, "loss.starts": 4}


@pytest.mark.parametrize(
    ("algorithm", "movers", "rewards", "values"),
    [
        ("muzero", (0, 1, 0), (0, 0, 1), [1, -1, 1]),
        ("alphazero", (1, 1, 0), (0, 0, -1), [1, 1, -1]),
    ],
)
def test_targets_change_sign_only_when_the_player_does(algorithm, movers, rewards, values):
    settings, game = EXACT | {"algorithm": algorithm}, partial(Script, movers, rewards)
    state = advanced(settings, game, [12])
    model = prepare(config.build(TINY | settings), Parts(game)).trainer.model
    rows = ring.read(state.replay, ring.following(state.replay, np.array([0]), model.window))
    batch = jax.jit(partial(targets.build, model))(state.agent, KEY, rows, np.zeros(1, int))
    assert batch.value[0, :3].tolist() == values
    assert batch.playing[0].tolist() == [True, True, True, False]


def test_a_return_follows_a_move_as_far_as_it_is_trusted():
    reward, discount, value = np.float32([[0, 1, 0], [-1, 0, 0], [0.5, -0.25, 0]])
    given = partial(lambda_returns, reward, discount, np.zeros(3, bool), value, 1, 2)
    assert given(trust=np.float32([1, 1, 1]))[0] == -1
    assert given(trust=np.float32([1, 0, 1]))[0] == 0.25
    assert given(trust=np.float32([0.5, 0.5, 1]))[0] == 0.5 * 0.5 - 0.5 * (0.5 - 0.125)


@pytest.mark.parametrize("policy", ["gumbel_muzero_policy", "muzero_policy", "uct_policy"])
def test_signs_in_the_tree(policy):
    """A earns 1, moves again for nothing, and then B earns 3."""
    rules = registry.make(partial(Script, (0, 0, 1), (1, 0, 3)), Environment()).rules
    model, states = BareRules(rules, 1.0), np.zeros(1, np.int32)
    run = partial(getattr(search, policy), {}, KEY, recurrent_fn=model.recurrent_fn)
    tree = jax.jit(
        lambda: run(
            model.root({}, states), num_simulations=200, invalid_actions=~rules.legal(states)
        )
    )().search_tree
    assert tree.node_values[0, :3].tolist() == pytest.approx([-2, -3, 3], abs=0.06)


@pytest.mark.parametrize("kind", ["gumbel", "puct"])
def test_alphazero_tries_only_legal_moves_at_every_node(kind):
    model = prepare(config.read("tic_tac_toe")).trainer.model
    random = np.random.default_rng(0)
    like = jax.eval_shape(model.init, KEY)
    params = jax.tree.map(lambda x: random.normal(size=x.shape).astype("f"), like)
    states = set_up(registry.make("pgx:tic_tac_toe", Environment()), np.array([[0, 4, 8]]))
    policy = search.gumbel_muzero_policy if kind == "gumbel" else search.muzero_policy

    @jax.jit
    def tree_of(states):
        root = model.root(params, states)
        return policy(params, KEY, root, model.recurrent_fn, 60, ~states.legal_action_mask)

    tree = jax.device_get(tree_of(states.episodes.state).search_tree)
    assert (tree.children_visits[0, 1:].sum(-1) > 0).sum() > 10
    assert not tree.children_visits[~tree.embeddings.legal_action_mask].any()


@pytest.mark.parametrize(
    ("name", "count"), [("pgx:tic_tac_toe", 8), ("pgx:connect_four", 2), (DOTS, 8), ("go", 8)]
)
def test_a_turned_game_is_a_real_game(name, count):
    game = registry.make(partial(pgx.go.Go, size=4) if name == "go" else name, Environment())
    symmetries, random = Symmetries.of(game.rules.env, game.spec), np.random.default_rng(0)
    assert len(symmetries.actions) == count

    def played(moves=None):
        (episodes, seen), rows = game.reset(KEY, 64), []
        for step in range(4):
            policy = random.random(seen.legal.shape) * np.asarray(seen.legal)
            policy[:, 16:] = 0  # Two passes would end a game of Go.
            action = np.int32(policy.argmax(1)) if moves is None else moves[:, step]
            rows.append(Row(seen.observation, seen.legal, 0, action, policy, 0, 0, 0))
            episodes, seen = game.step(episodes, action, KEY)
        return jax.tree.map(lambda *x: np.stack(x, 1) if np.ndim(x[0]) else 0, *rows)

    first = played()
    turned = jax.device_get(jax.jit(symmetries.apply)(KEY, first))
    real = played(turned.action)
    jax.tree.map(np.testing.assert_array_equal, turned[:2], real[:2])
    assert (turned.policy.argmax(-1) == turned.action).all()
    assert (turned.action != first.action).any()


def test_chess_moves_have_their_usual_names():
    from pgx.experimental.chess import from_fen

    game = registry.make("pgx:chess", Environment()).rules.env
    state = jax.device_get(from_fen("4k3/8/8/8/8/8/6p1/K7 b - - 0 1"))
    names = {game.move_name(state, int(a)) for a in np.flatnonzero(state.legal_action_mask)}
    assert names == {
        *(f"g2g1{p}" for p in "qrbn"),
        *(f"e8{s}" for s in ("d8", "f8", "d7", "e7", "f7")),
    }
    assert game.render(state).splitlines()[7] == " 2 . . . . . . p ."


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("pgx:backgammon", {}, "has dice"),
        ("pgx:kuhn_poker", {"algorithm": "muzero"}, "hidden cards"),
        ("pgx:bridge_bidding", {}, "four players"),
        ("gymnasium:CartPole-v1", {}, "needs a game for two"),
        (Dice, {}, "must have no chance"),
        (partial(Script, (0, 1, 2)), {}, "two at most"),
        (WrongMirror, {}, "only rearrange"),
        ("pgx:tic_tac_toe", {"environment.history": 2}, "not for games for two"),
        ("pgx:hex", {"algorithm": "muzero", "network.predict_discount": False}, "whose turn"),
    ],
)
def test_unfit_games_are_refused_before_anything_is_written(tmp_path, env, settings, message):
    with pytest.raises(muzero.UsageError, match=message):
        muzero.train("tic_tac_toe", settings, env=env, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_solver_knows_tic_tac_toe():
    assert len(tic_tac_toe.positions()) == 4520
    assert tic_tac_toe.value(tic_tac_toe.EMPTY) == 0
    assert tic_tac_toe.value(".o..x....") == 1
    random = tic_tac_toe.measure("random")
    assert random["lost_first"] > 0 and random["lost_second"] > 0


@pytest.mark.optimised
def test_muzero_learns_tic_tac_toe_and_whose_turn_it_is(tmp_path):
    settings = {"algorithm": "muzero", "steps": 60_000, "evaluation.episodes": 0}
    agent = muzero.train("tic_tac_toe", settings, out=tmp_path)
    result = tic_tac_toe.measure(agent, 16)
    assert result["not_optimal"] < 90 and result["lost_first"] == result["lost_second"] == 0
    game = registry.make("pgx:tic_tac_toe", Environment())
    states = set_up(game, np.array([[0, 3, 1, 4]] * 2)).episodes.state
    step = agent.model.dynamics(
        agent.params, agent.model.represent(agent.params, states), np.array([2, 8])
    )
    assert step.reward.tolist() == pytest.approx([1, 0], abs=0.1)
    assert step.discount.tolist() == pytest.approx([0, -agent.config.discount], abs=0.1)
    assert agent.act(KEY, states).action.tolist() == [2, 2]
