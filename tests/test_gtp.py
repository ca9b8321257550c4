"""Our engine, and other programs as players."""

import json
import shlex
import sys

import pytest
from sgfmill import sgf_grammar

import muzero
from muzero import sgf
from muzero.evaluation import gtp_player
from muzero.gtp import Engine
from tests.support import run_command

needs_gnu_go = pytest.mark.skipif(not gtp_player.find("gnugo"), reason="GNU Go is not installed")
REQUIRED = "protocol_version name version known_command list_commands quit"
REQUIRED += " boardsize clear_board komi play genmove"
SCRIPTED = """
import sys
for line in sys.stdin:
    answer = {"genmove": sys.argv[1], "known_command": "true", "final_score": "0"}
    print("=", answer.get(line.split()[0], ""), end="\\r\\n\\r\\n", flush=True)
"""


@pytest.fixture(scope="module")
def engine():
    return Engine("uct:20,max_steps=1", "pgx:go_5x5")


@pytest.fixture
def ask(engine):
    engine.clear_board()
    return lambda *lines: [reply.removesuffix("\n\n").rstrip(" ") for reply in engine.serve(lines)]


def test_the_protocol(ask):
    assert set(REQUIRED.split()) <= set(ask("list_commands")[0].split())
    lines = ("", " # nothing", "7\tprotocol_version # two\r\n", "na\x01me", "known_command dance")
    assert ask(*lines, "3 quit", "name") == ["=7 2", "= muzero", "= false", "=3"]


def test_bad_commands_get_errors_and_change_nothing(ask):
    errors = {
        "unknown command": ["dance", "serve", "__init__", "\ufffd"],
        "syntax error": [
            "play b",
            "play red a1",
            "play b i1",
            "play b f9",
            "komi nan",
            "komi",
            "boardsize x",
            "genmove",
            "name me",
        ],
        "unacceptable size": ["boardsize 19", "boardsize -1"],
        "illegal move": ["play w c3", "play b c3"],
    }
    before = ask("play b c3", "showboard")[1]
    for message, lines in errors.items():
        assert ask(*lines) == [f"? {message}"] * len(lines)
    assert ask("12", "showboard", "undo", "undo") == [
        "?12 unknown command",
        before,
        "=",
        "? cannot undo",
    ]


def test_the_controller_is_the_referee(ask):
    moves = ("b A2", "BLACK b1", "w pass", "b pass", "w pass", "w e5", "w a1")
    assert ask(*(f"play {move}" for move in moves)) == ["="] * 6 + ["? illegal move"]
    rows = ask("showboard")[0].splitlines()
    assert (rows[2], rows[5]) == (" 5 . . . . O", " 2 X . . . .")
    assert ask("final_score", "undo", "final_score") == ["= W+5.5", "=", "= B+17.5"]
    assert ask("genmove w")[0] not in ("= A2", "= B1", "= A1")


def test_the_command_plays_a_shipped_agent_with_the_komi_it_is_given():
    script = "boardsize 9\nplay b e5\nkomi 6\nfinal_score\ngenmove w\n\udcff\nquit\n"
    done = run_command(
        "gtp", "pretrained:go9", "--simulations", 0, input=script, errors="surrogateescape"
    )
    *set_up, score, move, error, last = done.stdout.removesuffix("\n\n").split("\n\n")
    assert (set_up, score, error, last) == (["= "] * 3, "= B+75", "? unknown command", "= ")
    assert move[2] in "CDEFG" and move[3] in "34567" and done.returncode == 0


def scripted(move):
    return "gtp:" + shlex.join([sys.executable, "-c", SCRIPTED, move])


def test_resignations_forfeits_and_disputes_are_counted_and_saved(tmp_path):
    for move, ending, results in (
        ("resign", "resigned", [b"B+R", b"W+R"]),
        ("c3", "forfeited", [b"B+F", b"W+F"]),
        ("pass", "disputed", [b"B+", b"W+"]),
    ):
        path = tmp_path / f"{move}.sgf"
        result = muzero.match("random", scripted(move), "pgx:go_5x5", games=2, sgf=path)
        assert result.wins == 2 and result.endings == (ending,) * 2
        trees = sgf_grammar.parse_sgf_collection(path.read_bytes())
        assert [tree.sequence[0]["RE"][0] for tree in trees] == results
    assert sgf.read(path, 5)[0] == [list(record[1:]) for record in result.records]
    with pytest.raises(muzero.UsageError, match="Name a new file"):
        muzero.match("random", "random", "pgx:go_5x5", sgf=path)


def test_a_program_that_is_no_engine_is_refused(tmp_path):
    for player, message in (
        ("gtp:no-such-program", "no program"),
        ("gtp:", "needs a command"),
        (f"gtp:echo hello; touch {tmp_path / 'ran'}", "must speak GTP"),
    ):
        with pytest.raises(muzero.UsageError, match=message):
            muzero.match("random", player, "pgx:go_5x5")
    assert not (tmp_path / "ran").exists()
    with pytest.raises(muzero.UsageError, match="for Go alone"):
        muzero.match("random", "gtp:gnugo", "pgx:tic_tac_toe")


@needs_gnu_go
def test_gnu_go_accepts_every_move_and_agrees_on_the_winner():
    players = ("pretrained:alphago9", f"gtp:{gtp_player.GNU_GO} --level 0 --never-resign --seed 1")
    done = run_command("match", *players, "--games", 2, "--simulations", 2, "--json")
    result = json.loads(done.stdout)
    assert result["wins"] + result["losses"] == 2
    assert result["forfeits"] == result["disputes"] == 0
