"""The player `gtp:COMMAND`: any Go program that speaks the Go Text Protocol."""

import os
import queue
import shutil
import subprocess
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from sgfmill.common import format_vertex, move_from_vertex

from muzero.envs.base import Boards, Env
from muzero.errors import RunError, UsageError
from muzero.evaluation.table import FORFEIT, RESIGN, Player
from muzero.go.rules import go_rules
from muzero.go.sgf import action_of, point_of
from muzero.system import portable
from muzero.types import Moves

COLOURS = ("black", "white")
GNU_GO = "gnugo --mode gtp --chinese-rules --capture-all-dead --positional-superko"
SECONDS_TO_START, SECONDS_TO_ANSWER = 60, 900


class Refusal(RunError):
    pass


def find(program: str) -> str | None:
    """Debian keeps GNU Go in a folder that is not on every user's path."""
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/games"])
    return shutil.which(os.path.expanduser(program), path=folders)  # noqa: PTH111


class Program:
    """A child process, run without a shell, which ends when this object does."""

    def __init__(self, command: str) -> None:
        try:
            self.name, *arguments = portable.split_command(command)
        except ValueError:
            raise UsageError(
                f"gtp: needs a command with its quotes closed, such as 'gtp:{GNU_GO}'."
            ) from None
        if not (program := find(self.name)):
            raise UsageError(f"There is no program {self.name!r}. Install it, or give its path.")
        self._process = subprocess.Popen(
            [program, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            **portable.own_group(),  # Ctrl-C is for us, and we may have games to finish or save.
        )
        self._lines = queue.Queue[str | None](1024)
        threading.Thread(
            target=_pass_on, args=(self._process.stdout, self._lines), daemon=True
        ).start()
        self.close = weakref.finalize(self, _end, self._process)

    def ask(self, command: str, seconds: float = SECONDS_TO_ANSWER) -> str:
        with suppress(OSError):  # Its output then ends too, which is reported below.
            print(command, file=self._process.stdin, flush=True)
        lines: list[str] = []
        while not lines or lines[-1]:
            try:
                line = self._lines.get(timeout=seconds)
            except queue.Empty:
                raise RunError(f"{self.name} did not answer {command!r} in {seconds} s") from None
            if line is None:
                raise RunError(f"{self.name} ended without answering {command!r}")
            if lines or line:
                lines.append(line)
            if lines and lines[0][0] not in "=?":
                break
        if lines[0][0] != "=":
            raise Refusal(f"{self.name} answered {command!r} with {lines[0][:200]!r}")
        return "\n".join(lines)[1:].strip()


class GtpPlayer(Player):
    most_at_once = 1

    def __init__(self, command: str, game: Env) -> None:
        self._rules = rules = go_rules(game.rules, "gtp:")
        self._program = Program(command)
        try:
            self._program.ask("protocol_version", SECONDS_TO_START)
            self._program.ask(f"boardsize {rules.side}")
            self._program.ask(f"komi {rules.komi}")
        except RunError as error:
            self._program.close()
            raise UsageError(f"{error}. It must speak GTP, as {GNU_GO!r} does.") from None
        self.begin()

    def begin(self) -> None:
        self._program.ask("clear_board")
        self._moves, self._has_moved = 0, False

    def move(self, key: np.ndarray, boards: Boards, turn: np.ndarray) -> Moves:
        answer, self._has_moved = self._program.ask(f"genmove {COLOURS[self._moves % 2]}"), True
        if answer.lower() == "resign":
            return np.array([RESIGN])
        with suppress(ValueError):
            action = action_of(move_from_vertex(answer, self._rules.side), self._rules.side)
            if np.asarray(boards.timestep.legal)[0, action]:
                return np.array([action])
        return np.array([FORFEIT])

    def observe(self, actions: np.ndarray) -> None:
        if actions[0] >= 0 and not self._has_moved:
            vertex = format_vertex(point_of(int(actions[0]), self._rules.side))
            self._program.ask(f"play {COLOURS[self._moves % 2]} {vertex}")
        self._moves, self._has_moved = self._moves + 1, False

    def disputes(self, first_returns: np.ndarray) -> bool:
        with suppress(Refusal):  # A program need not be able to score.
            winner = self._program.ask("final_score")[:1].upper()
            return winner != "0BW"[int(np.sign(first_returns[0]))]
        return False


def _pass_on(output: Iterable[str], lines: queue.Queue[str | None]) -> None:
    for line in output:
        lines.put(line.strip())
    lines.put(None)


def _end(process: subprocess.Popen[str]) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        assert process.stdin
        with process.stdin:
            process.stdin.write("quit\n")
        process.wait(1)
    process.kill()
    process.wait()
