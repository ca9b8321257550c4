"""Go's rules as rollouts and networks see them, against pgx and sgfmill."""

import jax
import numpy as np
import pytest
from sgfmill.boards import Board

from muzero.go import patterns, sgf
from muzero.go.chains import Chains, label, together
from muzero.go.networks import stones_in
from muzero.go.rules import GoRules, make_go

SIDE, GAMES = 6, 24  # More points than a word has bits.
PASS = SIDE**2
TABLES = jax.jit(patterns.blank_tables)()


@pytest.fixture(scope="module")
def games():
    """Random legal moves: each position, its mask with superko, and the move made there."""
    game, random = GoRules(make_go(SIDE, max_moves=150)), np.random.default_rng(0)
    keys = jax.random.split(jax.random.PRNGKey(0), GAMES)
    state, found = jax.jit(jax.vmap(game.reset))(keys), []
    step, allowed = jax.jit(jax.vmap(game.step)), jax.jit(jax.vmap(game.legal))
    for _ in range(149):
        legal = np.asarray(allowed(state))
        action = np.argmax(
            legal * random.random(legal.shape) * (np.arange(PASS + 1) < PASS)
            + 1e-9 * (np.arange(PASS + 1) == PASS),
            1,
        )
        found.append((jax.device_get(state), legal, action))
        state = step(state, action, keys)[0]
    return found


def test_a_move_is_refused_exactly_if_it_repeats_a_position(games):
    refused = 0
    for game in range(GAMES):
        board, seen = Board(SIDE), set()
        for number, (state, legal, action) in enumerate(games):
            if state.terminated[game]:
                break
            colour = "bw"[number % 2]
            for point in np.flatnonzero(state.legal_action_mask[game, :PASS]):
                tried = board.copy()
                tried.play(*sgf.point_of(point, SIDE), colour)
                assert legal[game, point] == (str(tried.board) not in seen)
                refused += not legal[game, point]
            if action[game] != PASS:
                board.play(*sgf.point_of(action[game], SIDE), colour)
            seen.add(str(board.board))
    assert refused


def test_rollouts_follow_the_rules_of_pgx_move_by_move(games):
    board = jax.jit(patterns.Board.of)(games[0][0].observation, games[0][1])
    after, judge, kos = jax.jit(patterns.Board.after), jax.jit(patterns.judge), 0
    for state, _, action in games:
        going, stones = ~state.terminated, np.asarray(stones_in(state.observation))
        np.testing.assert_array_equal(board.chains.stones[going], stones.reshape(GAMES, -1)[going])
        barred = np.where(board.barred.any(1), board.barred.argmax(1), -1)
        np.testing.assert_array_equal(barred[going], state._x.ko[going])
        sensible, legal = np.asarray(judge(TABLES, board)[1]), state.legal_action_mask[:, :PASS]
        edged = np.pad(stones, ((0, 0), (1, 1), (1, 1)), constant_values=1)
        sides = [edged[:, :-2, 1:-1], edged[:, 2:, 1:-1], edged[:, 1:-1, :-2], edged[:, 1:-1, 2:]]
        may_be_eye = np.all(np.equal(sides, 1), 0).reshape(GAMES, -1)
        assert not ((sensible & ~legal) | (legal & ~sensible & ~may_be_eye))[going].any()
        board, kos = after(board, action), kos + np.sum(barred[going] >= 0)
    assert kos


def position(*rows):
    """X is to move."""
    stones = np.array([[".XO".index(cell) for cell in row] for row in rows])[None]
    observation = np.stack([stones == 1, stones == 2] * 8 + [stones < 0], -1)
    return jax.jit(patterns.Board.of)(observation, np.ones((1, stones.size + 1), bool))


def test_liberties_are_counted_once_for_each_chain():
    stones = np.array([[[1, 1, 0], [1, 0, -1], [-1, 0, 0]]], np.int8)

    @jax.jit
    def counts():
        chains = Chains.of(stones, together(label(stones)))
        return chains.liberties[0], chains.liberties_after(1)[0], chains.captured_by()[0]

    now, after, captured = map(np.asarray, counts())
    assert now[[0, 1, 3, 5, 6]].tolist() == [2, 2, 2, 3, 1]
    assert after[[2, 4, 7, 8]].tolist() == [1, 2, 2, 1]
    assert captured.tolist() == [-1] * 6 + [7, -1, -1]


def test_a_rollout_keeps_true_eyes_fills_false_ones_and_counts_area():
    alive = position(".XO.O", "XXOOO", ".XO.O", "XXOOO", "XXOOO")
    assert jax.jit(patterns.play_out)(TABLES, jax.random.PRNGKey(0), alive) == 10 - 15
    judge = jax.jit(patterns.judge)
    assert not judge(TABLES, alive)[1].any()
    assert judge(TABLES, position(".X...", "XO...", ".....", ".....", "....."))[1][0, 0]


def test_rollouts_draw_by_the_softmax():
    board = position("...", ".O.", "...")
    board = board._replace(last=np.array([[4], [9]]))
    tables = TABLES | {"distances": np.zeros(64, np.float32)}
    tables["distances"][patterns.DISTANCES - 1] = np.log(3)  # Beside the last move.
    draws = (np.arange(160, dtype=np.float32)[:, None] + 0.5) / 160
    moves = jax.jit(jax.vmap(patterns.choose, (None, None, 0)))(tables, board, draws)
    assert np.bincount(moves.ravel()).tolist() == [10, 30, 10, 30, 0, 30, 10, 30, 10]
