"""Our engine, and other programs as players."""

import json
import shlex
import subprocess
import sys

import pytest
from sgfmill import sgf_grammar
from sgfmill.common import format_vertex

import muzero
from muzero.evaluation.planners import Planner
from muzero.evaluation.players import AgentPlayer, seat
from muzero.evaluation.table import RandomPlayer
from muzero.go import gtp, gtp_player, sgf
from muzero.go.clock import Clock, TimeControl
from muzero.go.gtp import Engine
from muzero.storage import loading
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
    return lambda *lines: replies(engine, *lines)


def replies(engine, *lines):
    return [reply.removesuffix("\n\n").rstrip(" ") for reply in engine.serve(lines)]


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
            "fixed_handicap x",
            "set_free_handicap a1 what",
            "time_settings 1 1",
            "time_settings -1 0 0",
            "time_settings 1 inf 1",
            "time_left red 1 0",
            "time_left b 1 -1",
            "kgs-time_settings absolute",
            "kgs-time_settings hourglass 1",
        ],
        "unacceptable size": ["boardsize 19", "boardsize -1"],
        "board not empty": ["fixed_handicap 2", "place_free_handicap 2", "set_free_handicap a1 a2"],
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


def test_an_agent_is_loaded_once_and_an_untrained_komi_is_said_once(monkeypatch, capsys):
    loads, load = [], loading.load
    monkeypatch.setattr(loading, "load", lambda *a, **k: loads.append(a) or load(*a, **k))
    engine = Engine("pretrained:go9", overrides={"search.simulations": 2})
    replies(engine, "komi 7.5", "komi 0.5", "komi 0.5")
    assert loads == [("pretrained:go9", {"search.simulations": 2})]
    assert engine._player._agent.model.rules.env.komi == 0.5
    (warning,) = capsys.readouterr().err.splitlines()
    assert "komi 7.5" in warning and "0.5" in warning


def test_a_player_without_networks_takes_overrides_and_any_komi(capsys):
    engine = Engine("random", "pgx:go_7x7", overrides={"environment.kwargs.komi": 3})
    assert replies(engine, "final_score", "komi 1", "final_score") == ["= W+3", "=", "= W+1"]
    assert not capsys.readouterr().err
    lines = ("fixed_handicap 5", "fixed_handicap 1", "play b pass", "fixed_handicap 3", "undo")
    refused = "? invalid number of stones"
    assert replies(engine, *lines) == [refused, refused, "=", "= C3 E5 C5", "? cannot undo"]


@needs_gnu_go
def test_fixed_handicaps_are_those_of_gnu_go():
    """But for 12×12, where it takes the fourth line and the protocol the third."""
    cases = [(side, count) for side in range(3, 20) if side != 12 for count in range(2, 11)]
    script = "".join(f"boardsize {side}\nfixed_handicap {count}\n" for side, count in cases)
    command = [gtp_player.find("gnugo"), "--mode", "gtp"]
    answers = subprocess.check_output(command, input=script, text=True).split("\n\n")[1::2]
    for (side, count), answer in zip(cases, answers, strict=True):
        assert answer.startswith("=") == (count <= gtp._most_fixed(side))
        if answer.startswith("="):
            ours = map(format_vertex, gtp._handicap_points(side, count))
            assert sorted(ours) == sorted(answer.split()[1:]), (side, count)


def test_free_handicaps(ask):
    for vertices in ("", "a1", "a1 A1", "a1 pass", "a1 b1 f1"):
        assert ask(f"set_free_handicap {vertices}") == ["? bad vertex list"]
    refused = ("place_free_handicap 1", "place_free_handicap 25", "fixed_handicap 2")
    assert set(ask(*refused)) == {"? invalid number of stones"}
    board = ask("set_free_handicap b2 d4", "showboard")[1]
    assert (board.count("X"), board.count("O")) == (2, 0)
    assert ask("genmove w", "undo", "undo", "showboard")[1:] == ["=", "? cannot undo", board]
    _, placed, board = ask("clear_board", "place_free_handicap 24", "showboard")
    assert len(set(placed.split()[1:])) == board.count("X") == 24
    assert ask("clear_board", "play b a1", "undo") == ["="] * 3


class Timed:
    """An engine whose moves take `pace` seconds for each simulation, on a clock of its own."""

    def __init__(self, monkeypatch, player, env=None, simulations=None):
        self.now, self.pace, self.budgets = 0.0, 0.01, []
        for kind in (AgentPlayer, Planner, RandomPlayer):
            monkeypatch.setattr(kind, "move", lambda player, *_: self.move(player))
        self.engine = Engine(player, env, simulations, now=lambda: self.now)

    def move(self, player):
        self.budgets.append(getattr(player, "_simulations", getattr(player, "_count", 0)))
        self.now += 0.001 + self.pace * self.budgets[-1]
        return [self.engine._rules.pass_move if hasattr(self, "engine") else 0]

    def ask(self, *lines):
        assert all(reply.startswith("=") for reply in replies(self.engine, *lines))

    def seconds(self, moves, colour="b"):
        began = self.now
        self.ask(*[f"genmove {colour}"] * moves)
        return self.now - began


@pytest.mark.parametrize(
    "player",
    [("pretrained:go9", None, 4000), ("uct:4000", "pgx:go_9x9"), ("rollout:4000", "pgx:go_9x9")],
    ids=["agent", "uct", "rollout"],
)
def test_the_clock_is_kept(monkeypatch, player):
    timed = Timed(monkeypatch, *player)
    timed.ask("time_settings 60 0 0")
    assert 4000 not in timed.budgets[1:]  # It could never be afforded, so it is not timed.
    assert 20 < timed.seconds(200) < 60
    timed.ask("clear_board")
    assert timed.seconds(1) > 0.5
    timed.ask("time_left b 1 0")
    assert timed.seconds(50) < 1 and timed.seconds(1, "w") > 0.1

    timed.ask("time_settings 0 30 10", "clear_board")
    assert all(5 < timed.seconds(10) < 30 for _ in range(3))
    timed.pace *= 4  # The machine gets busy.
    assert all(timed.seconds(10) < 30 for _ in range(3))
    timed.pace /= 4
    timed.ask("time_left b 2 5")
    assert timed.seconds(5) < 2

    for unlimited in ("time_settings 0 1 0", "kgs-time_settings none", "time_settings 9999 0 0"):
        timed.ask(unlimited, "clear_board", *["genmove w"] * 8, "genmove b")
        assert timed.budgets[-1] == 4000


def test_the_clock_is_kept_without_settings_on_kgs_and_after_a_new_komi(monkeypatch):
    timed = Timed(monkeypatch, "uct:4000", "pgx:go_5x5")
    began = timed.now
    timed.ask("time_left b 10 0")
    timed.seconds(30)
    assert 2 < timed.now - began < 10
    timed.ask("komi 1")
    assert timed.seconds(1) < 1
    timed.ask("kgs-time_settings byoyomi 0 18 5", "komi 2", "clear_board", "time_left b 18 5")
    assert all(4 < timed.seconds(1) < 18 for _ in range(3))


def test_main_time_runs_on_into_byo_yomi():
    clock, seen = Clock(TimeControl(10, 30, 3)), []
    for seconds in (8, 5, 7, 1):
        clock.spend(seconds)
        seen.append((clock.seconds, clock.stones))
    assert seen == [(2, 0), (27, 2), (20, 1), (30, 3)]


def test_a_planner_with_a_time_has_cheaper_versions_too():
    (player,), seconds = seat(["uct:2s"], "pgx:go_5x5", None, for_two=True)[1], []
    while isinstance(player := player.cheaper(8), Planner):
        seconds.append(player._order.seconds)
    assert seconds == [1 / 4, 1 / 32] and isinstance(player, RandomPlayer)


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
