"""Go's rules as rollouts and networks see them, against pgx and sgfmill, and SGF."""

import io
import tarfile
import zipfile

import jax
import numpy as np
import pytest
from sgfmill.boards import Board

from muzero import sgf
from muzero.envs.chains import Chains, label, together
from muzero.envs.pgx_games import adapt, make_game
from muzero.errors import UsageError
from muzero.networks import patterns
from muzero.networks.go import stones_in

SIDE, GAMES = 6, 24  # More points than a word has bits.
PASS = SIDE**2
TABLES = jax.jit(patterns.blank_tables)()


@pytest.fixture(scope="module")
def games():
    """Random legal moves: each position, its mask with superko, and the move made there."""
    game, random = adapt(make_game(f"go_{SIDE}x{SIDE}", max_moves=150)), np.random.default_rng(0)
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


CLEAN = "(;GM[1]SZ[9];B[ab];W[];B[ia])"
MOVES = [9, 81, 8]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        b"From: a mail\r\n\r\n(;SZ[9]\r\n;B[ab]\r;W[tt]\n;B[ia]\r\n)",
        b"(;SZ[9:9];B[ab]C[not ;W[cc\\] here)];C[no move](;W[](;B[ia])(;B[cc]))(;W[dd]AB[aa]))",
        b"(;SiZe[9]AB[];Black[ab];White[];Black[ia])",
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("SZ", "PB[Émile]SZ").encode("latin-1"),
        CLEAN.replace("SZ", "CA[Shift_JIS]C[表]SZ").encode("shift_jis"),
        CLEAN.replace("SZ", "PB[乚]CA[GB2312]PW[乗]SZ").encode("gbk"),
        CLEAN.replace(";W", "C[Ⅸ可能];W").encode("cp932"),
        CLEAN.replace("SZ", "CA[gb2312]PB[李]SZ").encode(),
        CLEAN.replace(";W", "C[許];W").encode("big5"),
        CLEAN.replace("SZ", "CA[no-such]SZ").encode(),
    ],
)
def test_sgf_as_people_have_it(tmp_path, data):
    (tmp_path / "game.sgf").write_bytes(data)
    assert sgf.read(tmp_path / "game.sgf", 9) == ([MOVES], {})


def test_skipped_games_are_counted_by_cause_and_spoil_no_others(tmp_path):
    bad = {
        "another size": ["(;SZ[19];B[aa])", "(;B[aa])"],
        "set-up stones": ["(;SZ[9]HA[2]AB[cc][gg];W[ee])", "(;SZ[9];B[aa];AE[aa])"],
        "an illegal move": ["(;SZ[9];B[jj])"],
        "a move out of turn": ["(;SZ[9];B[aa];B[bb])"],
        "not Go": ["(;GM[2]SZ[9];B[aa])"],
        "no moves": ["(;SZ[9])"],
        "unreadable": ["(;SZ[nine];B[aa])", "(;SZ[9];B[aa]?;W[bb])", "(;SZ[9];B[aa]C[cut o"],
    }
    (tmp_path / "all.sgf").write_text("\n".join([*sum(bad.values(), []), CLEAN, CLEAN]))  # noqa: RUF017
    counts = {cause: len(texts) for cause, texts in bad.items()}
    assert sgf.read(tmp_path / "all.sgf", 9) == ([MOVES] * 2, counts)


def test_folders_and_archives(tmp_path, monkeypatch):
    written = sgf.write(MOVES, 9, 7.5, "a]b\\", "c", "B+R")
    files = {"é 1/A.SGF": written, "b.sgf": written, "._b.sgf": b"\0", "LICENSE": b"(;"}
    with (
        zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped,
        tarfile.open(tmp_path / "a.tgz", "w:gz") as tar,
    ):
        for name, data in files.items():
            zipped.writestr(name, data)
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    zipfile.ZipFile(tmp_path / "a.zip").extractall(tmp_path / "folder")
    for name in ("a.zip", "a.tgz", "folder"):
        assert sgf.read(tmp_path / name, 9) == ([MOVES] * 2, {})
    (tmp_path / "cut.tgz").write_bytes((tmp_path / "a.tgz").read_bytes()[:200])
    monkeypatch.setattr(sgf, "MOST_BYTES", len(written) + 1)
    for name, message in (
        ("a.zip", "holds over"),
        ("absent", "does not exist"),
        ("cut.tgz", "Cannot read|holds over"),
    ):
        with pytest.raises(UsageError, match=message):
            sgf.read(tmp_path / name, 9)
