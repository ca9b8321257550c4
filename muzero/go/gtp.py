"""`muzero gtp`: any of our players as an engine for version 2 of the Go Text Protocol."""

import inspect
import math
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version

import jax
import numpy as np
from sgfmill.common import format_vertex, move_from_vertex

from muzero.agent import Agent
from muzero.config import Overrides, check
from muzero.devices.keys import draw_key, key_from
from muzero.envs.base import Boards, Factory
from muzero.envs.compiled import Episode
from muzero.errors import UsageError
from muzero.evaluation.planners import Order
from muzero.evaluation.players import as_agent, is_external, names_an_agent, seat
from muzero.evaluation.table import Player
from muzero.go.clock import Clock, Ladder, TimeControl
from muzero.go.rules import go_rules, make_go
from muzero.go.sgf import action_of, point_of
from muzero.models.base import make_model
from muzero.types import PyTree, Timestep

MOVES_PER_POINT = 6  # pgx needs a cap on a game. This one is far above any real game's length.
LARGEST_BOARD = 25  # That the protocol has vertices for.
PATIENCE = 0.1  # The share of a running clock that may go on compiling cheaper players.
COLOURS = {"b": 0, "black": 0, "w": 1, "white": 1}
COMMANDS = (
    "protocol_version", "name", "version", "known_command", "list_commands", "quit",
    "boardsize", "clear_board", "komi", "play", "genmove", "undo", "showboard", "final_score",
    "fixed_handicap", "place_free_handicap", "set_free_handicap",
    "time_settings", "time_left", "kgs-time_settings",
)  # fmt: skip

type Point = tuple[int, int]  # A row and a column, from the bottom left.


class _Refused(Exception):
    """Its message is the reply."""


class Engine:
    """Each of `COMMANDS` is a method, which takes its arguments as text.

    The other program is the referee: passes end nothing, and a colour may move twice in a row.
    `now` gives the time in seconds.
    """

    _state: PyTree

    def __init__(
        self,
        player: str,
        env: str | None = None,
        simulations: int | None = None,
        seed: int = 0,
        overrides: Overrides | None = None,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        if is_external(player):
            raise UsageError(f"{player} is an engine already. Name an agent.")
        self._simulations, self._now = simulations, now
        self._random = np.random.default_rng(check("seed", seed))
        self._entrant = as_agent(player, env, overrides) if names_an_agent(player) else player
        self._overrides = overrides = None if names_an_agent(player) else overrides
        game, _ = seat([self._entrant], env, simulations, for_two=True, overrides=overrides)
        self._rules = go_rules(game.rules, "muzero gtp")
        order = Order.read(player)
        has_networks = order.options.agent if order else names_an_agent(player)
        self._trained_komi = self._rules.komi if has_networks else None
        self._warned: set[float] = set()
        self._turns: list[list[tuple[int, bool]]] = []  # Each move, after a skip if it needed one.
        self._handicap = 0  # The first turns, which `undo` leaves.
        self._control: TimeControl | None = None
        self._clocks: dict[int, Clock] = {}  # By colour. One that has none takes its time.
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
        command: Callable[..., str | None] = getattr(self, name.replace("-", "_"))
        try:
            inspect.signature(command).bind(*arguments)
        except TypeError:
            raise _Refused("syntax error") from None
        try:
            return command(*arguments)
        except UsageError as error:  # A new komi makes the player again.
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
        self._handicap = 0
        self._replay([])
        self._reset_clocks()

    def komi(self, text: str) -> None:
        """Search scores finished games by it. Networks judge by the komi that they learned."""
        komi = _number(text)
        if komi != self._rules.komi:
            self._seat(komi)
        if self._trained_komi not in (None, komi) and komi not in self._warned:
            self._warned.add(komi)
            print(
                f"muzero: the networks were trained for komi {self._trained_komi:g}, and will "
                f"misjudge close games at {komi:g}.",
                file=sys.stderr,
            )

    def fixed_handicap(self, number: str) -> str:
        return self._place_handicap(_parsed(int, number), _most_fixed(self._rules.side))

    def place_free_handicap(self, number: str) -> str:
        return self._place_handicap(_parsed(int, number), self._rules.side**2 - 1)

    def set_free_handicap(self, *vertices: str) -> None:
        side = self._rules.side
        points = [_point(vertex, LARGEST_BOARD) for vertex in vertices]
        self._require_empty_board()
        on_board = {point for point in points if point and max(point) < side}
        if not 2 <= len(on_board) == len(points) < side**2:
            raise _Refused("bad vertex list")
        self._set_handicap(vertices)

    def time_settings(self, main: str, period: str, stones: str) -> None:
        self._set_control(main, period, stones)

    def kgs_time_settings(self, system: str, *numbers: str) -> None:
        match system.lower(), numbers:
            case "none", ():
                self._set_control("0", "0", "0")
            case "absolute", (main,):
                self._set_control(main, "0", "0")
            case ("canadian" | "byoyomi") as kind, (main, period, count):
                self._set_control(main, period, count, is_japanese=kind == "byoyomi")
            case _:
                raise _Refused("syntax error")

    def time_left(self, colour: str, seconds: str, stones: str) -> None:
        who, left, count = _colour(colour), _number(seconds), _count(stones)
        if who not in self._clocks:
            if left <= 0 and not count:  # As some controllers report a game without a clock.
                return
            self._clocks[who] = Clock(TimeControl(0))
        # If there were no `time_settings`, the players are compiled while the clock may be running.
        if not self._control:
            began = self._now()
            self._ladder.prepare(left, PATIENCE * left)
            left -= self._now() - began
        self._clocks[who].set(left, count)

    def play(self, colour: str, vertex: str) -> None:
        side = self._rules.side
        action = action_of(_point(vertex, side), side)
        turn = [*self._skip_to(colour), (action, False)]
        state = self._step(self._state, *turn[0]) if len(turn) > 1 else self._state
        if not state.legal_action_mask[action]:  # It leaves superko to the referee's rules.
            raise _Refused("illegal move")
        self._turns.append([])
        self._make(turn)

    def genmove(self, colour: str) -> str:
        began, skip = self._now(), self._skip_to(colour)
        clock = self._clocks.get(_colour(colour))
        moves_left = (self._rules.side**2 - len(self._turns)) // 2
        ladder = self._ladder
        self._use(ladder.within(clock.allowance(moves_left)) if clock else ladder.strongest)
        self._turns.append([])
        self._make(skip)
        action = self._choose(self._player, self._state, draw_key(self._random))
        self._make([(action, False)])
        if clock:
            seconds = self._now() - began
            clock.spend(seconds)
            ladder.note(self._player, seconds)
        return str(format_vertex(point_of(action, self._rules.side)))

    def undo(self) -> None:
        if len(self._turns) <= self._handicap:
            raise _Refused("cannot undo")
        self._replay(self._turns[:-1])

    def showboard(self) -> str:
        return "\n" + self._rules.render(self._state).upper()

    def final_score(self) -> str:
        """Every stone on the board counts as alive."""
        margin = float(self._rules.margin(self._state))
        return f"{'B' if margin > 0 else 'W'}+{abs(margin):g}" if margin else "0"

    def _seat(self, komi: float) -> None:
        side = self._rules.side

        def make(**kwargs: object) -> object:
            return make_go(side, komi, MOVES_PER_POINT * side**2)

        entrant = _moved(self._entrant, make) if isinstance(self._entrant, Agent) else self._entrant
        game, (self._player,) = seat(
            [entrant], make, self._simulations, for_two=True, overrides=self._overrides
        )
        self._rules = game.rules.env
        self._first = jax.jit(self._rules.reset)(jax.random.PRNGKey(0))
        self._step, self._boards = jax.jit(self._rules.step_on), jax.jit(self._as_boards)
        self._rehearse(self._player)  # Compiles now, and not on the clock.
        self._ladder = Ladder(self._player, self._rehearse, self._now)
        if self._control:
            self._ladder.prepare(self._control.longest)
        elif self._clocks:
            self._ladder.prepare(max(clock.seconds for clock in self._clocks.values()))
        self._replay(self._turns)

    def _rehearse(self, player: Player) -> None:
        """All that a move takes, on the empty board."""
        player.begin()
        action = self._choose(player, self._first, key_from(0))
        player.observe(np.array([action], np.int32))
        jax.block_until_ready(self._boards(self._step(self._first, action, False)))
        player.begin()

    def _choose(self, player: Player, state: PyTree, key: np.ndarray) -> int:
        return int(player.move(key, self._boards(state), np.ones(1, bool))[0])

    def _use(self, player: Player) -> None:
        if player is not self._player:
            self._player.begin()  # Its tree would miss the moves to come.
            self._player = player

    def _set_control(self, main: str, period: str, stones: str, is_japanese: bool = False) -> None:
        seconds, overtime, count = _number(main), _number(period), _count(stones)
        if min(seconds, overtime) < 0:
            raise _Refused("syntax error")
        if is_japanese:
            overtime, count = (overtime, 1) if count else (0, 0)
        self._control = None
        # A period without stones stands for no limit, and so does no time at all.
        if count if overtime else seconds:
            self._control = TimeControl(seconds, overtime, count if overtime else 0, is_japanese)
            self._ladder.prepare(self._control.longest)
        self._reset_clocks()

    def _reset_clocks(self) -> None:
        self._clocks = {who: Clock(self._control) for who in (0, 1) if self._control}

    def _place_handicap(self, count: int, most: int) -> str:
        self._require_empty_board()
        if not 2 <= count <= most:
            raise _Refused("invalid number of stones")
        vertices = list(map(format_vertex, _handicap_points(self._rules.side, count)))
        self._set_handicap(vertices)
        return " ".join(vertices)

    def _set_handicap(self, vertices: Iterable[str]) -> None:
        self._replay([])
        for vertex in vertices:
            self.play("black", vertex)
        self._handicap = len(self._turns)

    def _require_empty_board(self) -> None:
        if any(turn[-1][0] != self._rules.pass_move for turn in self._turns):
            raise _Refused("board not empty")

    def _as_boards(self, state: PyTree) -> Boards:
        over = np.False_
        seen = Timestep(state.observation, self._rules.legal(state), 0.0, 1.0, over)  # type: ignore[arg-type]
        boards = Boards(Episode(state, state._step_count, seen.final), seen)
        return jax.tree.map(lambda x: jax.numpy.asarray(x)[None], boards)

    def _skip_to(self, colour: str) -> list[tuple[int, bool]]:
        """The pass that gives this colour the turn, if it needs one."""
        who, moves = _colour(colour), sum(map(len, self._turns))
        if moves + 2 >= self._rules.max_moves:
            raise _Refused("the game is too long")
        return [(self._rules.pass_move, True)] if who != moves % 2 else []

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


def _moved(agent: Agent, env: Factory) -> Agent:
    """The same networks, searching the rules of another environment."""
    if not (old := agent.model).takes_states:
        return agent
    model = make_model(old.config, old.spec, agent.make_env(env).rules, old.own, old.search_policy)
    return Agent(model, agent.params, env)


def _most_fixed(side: int) -> int:
    return 0 if side < 7 else 9 if side % 2 and side > 7 else 4


def _handicap_points(side: int, count: int) -> list[Point]:
    """The protocol's fixed placement, and any more stones as far from it and the edge as can be."""
    fixed, low = min(count, _most_fixed(side)), 2 if side < 13 else 3
    middle, high = side // 2, side - 1 - low
    points = [(low, low), (high, high), (high, low), (low, high)]
    points += [(middle, low), (middle, high), (low, middle), (high, middle)]
    points = [*points[: fixed - 1], (middle, middle)] if fixed in (5, 7, 9) else points[:fixed]
    grid = np.indices((side, side)).reshape(2, -1).T
    room = np.minimum(grid + 1, side - grid).min(1).astype(float)
    for number in range(count):
        if number == len(points):
            points.append(divmod(int(room.argmax()), side))
        room = np.minimum(room, np.hypot(*(grid - points[number]).T))
    return points


def _colour(text: str) -> int:
    if text.lower() not in COLOURS:
        raise _Refused("syntax error")
    return COLOURS[text.lower()]


def _point(vertex: str, side: int) -> Point | None:
    return _parsed(lambda text: move_from_vertex(text, side), vertex)


def _number(text: str) -> float:
    if not math.isfinite(number := _parsed(float, text)):
        raise _Refused("syntax error")
    return number


def _count(text: str) -> int:
    if not 0 <= (count := _parsed(int, text)) < 2**31:
        raise _Refused("syntax error")
    return count


def _parsed[T](parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError:
        raise _Refused("syntax error") from None
