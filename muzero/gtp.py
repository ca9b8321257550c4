"""`muzero gtp`: any of our players as an engine for version 2 of the Go Text Protocol."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
from sgfmill.common import format_vertex, move_from_vertex

from muzero.config import check
from muzero.envs.compiled import CompiledEnv, Episode
from muzero.envs.go import go_rules, make_go
from muzero.envs.rules import draw_key
from muzero.errors import UsageError
from muzero.evaluation.players import is_external, seat
from muzero.evaluation.table import Boards
from muzero.sgf import action_of, point_of
from muzero.types import Timestep

MOVES_PER_POINT = 6  # pgx needs a cap on a game. This one is far above any real game's length.
COLOURS = {"b": 0, "black": 0, "w": 1, "white": 1}
COMMANDS = (
    "protocol_version", "name", "version", "known_command", "list_commands", "quit",
    "boardsize", "clear_board", "komi", "play", "genmove", "undo", "showboard", "final_score",
)  # fmt: skip


class _Refused(Exception):
    """Its message is the reply."""


class Engine:
    """Each of `COMMANDS` is a method, which takes its arguments as text.

    The other program is the referee: passes end nothing, and a colour may move twice in a row.
    """

    _state: Any

    def __init__(
        self,
        player: str,
        env: str | None = None,
        simulations: int | None = None,
        seed: int = 0,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        if is_external(player):
            raise UsageError(f"{player} is an engine already. Name an agent.")
        self._name, self._simulations, self._overrides = player, simulations, overrides
        self._random = np.random.default_rng(check("seed", seed))
        game: CompiledEnv = seat([player], env, simulations, for_two=True, overrides=overrides)[0]
        self._rules = go_rules(game.rules.env, "muzero gtp")
        self._turns: list[list[tuple[int, bool]]] = []  # Each move, after a skip if it needed one.
        self._seat(self._rules.komi)

    def serve(self, lines: Iterable[str]) -> Iterator[str]:
        """The reply to each command, up to `quit`."""
        for line in lines:
            words = re.sub(r"[\x00-\x08\x0a-\x1f\x7f\ufeff]", "", line).partition("#")[0].split()
            if not words:
                continue
            number = words.pop(0) if words[0].isascii() and words[0].isdecimal() else ""
            try:
                yield f"={number} {self._answer(*words) or ''}\n\n"
            except _Refused as refusal:
                yield f"?{number} {refusal}\n\n"
            if words == ["quit"]:
                return

    def _answer(self, name: str = "", *arguments: str) -> str | None:
        if name not in COMMANDS:
            raise _Refused("unknown command")
        command: Callable[..., str | None] = getattr(self, name)
        if len(arguments) != len(inspect.signature(command).parameters):
            raise _Refused("syntax error")
        try:
            return command(*arguments)
        except UsageError as error:  # A new komi loads the agent again.
            raise _Refused(" ".join(str(error).split())) from None

    def protocol_version(self) -> str:
        return "2"

    def name(self) -> str:
        return "muzero"

    def version(self) -> str:
        return version("muzero")

    def known_command(self, name: str) -> str:
        return str(name in COMMANDS).lower()

    def list_commands(self) -> str:
        return "\n".join(COMMANDS)

    def quit(self) -> None:
        """`serve` stops after its reply."""

    def boardsize(self, size: str) -> None:
        if _parsed(int, size) != self._rules.side:
            raise _Refused("unacceptable size")
        self.clear_board()

    def clear_board(self) -> None:
        self._replay([])

    def komi(self, text: str) -> None:
        """Search scores finished games by it. Networks judge by the komi that they learned."""
        komi = _parsed(float, text)
        if not math.isfinite(komi):
            raise _Refused("syntax error")
        if komi != self._rules.komi:
            self._seat(komi)

    def play(self, colour: str, vertex: str) -> None:
        side = self._rules.side
        action = action_of(_parsed(lambda text: move_from_vertex(text, side), vertex), side)
        turn = [*self._skip_to(colour), (action, False)]
        state = self._step(self._state, *turn[0]) if len(turn) > 1 else self._state
        if not state.legal_action_mask[action]:  # It leaves superko to the referee's rules.
            raise _Refused("illegal move")
        self._turns.append([])
        self._make(turn)

    def genmove(self, colour: str) -> str:
        skip = self._skip_to(colour)
        self._turns.append([])
        self._make(skip)
        key = draw_key(self._random)
        action = int(self._player.move(key, self._boards(self._state), np.ones(1, bool))[0])
        self._make([(action, False)])
        return str(format_vertex(point_of(action, self._rules.side)))

    def undo(self) -> None:
        if not self._turns:
            raise _Refused("cannot undo")
        self._replay(self._turns[:-1])

    def showboard(self) -> str:
        return "\n" + self._game.render(self._state).upper()

    def final_score(self) -> str:
        """Every stone on the board counts as alive."""
        margin = float(self._rules.margin(self._state))
        return f"{'B' if margin > 0 else 'W'}+{abs(margin):g}" if margin else "0"

    def _seat(self, komi: float) -> None:
        side = self._rules.side
        game, (self._player,) = seat(
            [self._name],
            lambda **kwargs: make_go(side, komi, MOVES_PER_POINT * side**2),
            self._simulations,
            for_two=True,
            overrides=self._overrides,
        )
        self._game, self._rules = game.rules.env, game.rules.env.go
        self._first = jax.jit(self._game.reset)(jax.random.PRNGKey(0))
        self._step, self._boards = jax.jit(self._rules.step_on), jax.jit(self._as_boards)
        turns = self._turns
        self.clear_board()
        self.genmove("black")  # Compiles now, and not on the clock.
        self._replay(turns)

    def _as_boards(self, state: Any) -> Boards:
        over = np.False_
        seen = Timestep(state.observation, self._rules.legal(state), 0.0, 1.0, over)  # type: ignore[arg-type]
        boards = Boards(Episode(state, state._step_count, seen.final), seen)
        return jax.tree.map(lambda x: jax.numpy.asarray(x)[None], boards)

    def _skip_to(self, colour: str) -> list[tuple[int, bool]]:
        """The pass that gives this colour the turn, if it needs one."""
        if colour.lower() not in COLOURS:
            raise _Refused("syntax error")
        moves = sum(map(len, self._turns))
        if moves + 2 >= self._rules.max_moves:
            raise _Refused("the game is too long")
        return [(self._rules.pass_move, True)] if COLOURS[colour.lower()] != moves % 2 else []

    def _make(self, moves: list[tuple[int, bool]]) -> None:
        for action, is_skip in moves:
            # The tree below a pass takes a second one to end the game, and here it may not.
            if action == self._rules.pass_move:
                self._player.begin()
            else:
                self._player.observe(np.array([action], np.int32))
            self._state = self._step(self._state, action, is_skip)
            self._turns[-1].append((action, is_skip))

    def _replay(self, turns: list[list[tuple[int, bool]]]) -> None:
        self._state, self._turns = self._first, []
        self._player.begin()
        for turn in turns:
            self._turns.append([])
            self._make(turn)


def _parsed(parse: Callable[[str], Any], text: str) -> Any:
    try:
        return parse(text)
    except ValueError:
        raise _Refused("syntax error") from None
