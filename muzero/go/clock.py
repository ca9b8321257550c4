"""Time control: how long a move may take, and the strongest player that needs no longer."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from muzero.evaluation.table import Player

STEP = 8  # A player's budget over that of the next cheaper one. Each is compiled on its own.
LAG = 0.05  # Seconds of each move that are left for the reply to travel.
MARGIN = 3  # A move that takes this many times as long as expected is still in time.
LEAST_MOVES_LEFT = 20
JITTER = 0.01  # Seconds that are added to each timing, as shorter ones are mostly noise.
RECOVERY = 0.8  # How much of a slowdown is still expected a move later.


@dataclass(frozen=True)
class TimeControl:
    """Main time, and then Canadian byo-yomi: `period` seconds for every `stones` moves."""

    main: float
    period: float = 0.0
    stones: int = 0
    is_japanese: bool = False  # Each move has a period, and a report counts periods, not stones.

    @property
    def longest(self) -> float:
        """No move is allowed more."""
        return self.main / LEAST_MOVES_LEFT + self.period


class Clock:
    """One player's. `stones` is 0 in main time, and then the moves to be made in `seconds`."""

    def __init__(self, control: TimeControl) -> None:
        self._control = control
        self.set(control.main, 0)

    def set(self, seconds: float, stones: int) -> None:
        self.seconds = max(seconds, 0)
        self.stones = min(stones, 1) if self._control.is_japanese else stones
        if not (self.seconds or self.stones):
            self._new_period()

    def spend(self, seconds: float) -> None:
        """On one move."""
        self.seconds -= seconds
        if not self.stones and self.seconds <= 0:
            self.seconds, self.stones = self.seconds + self._control.period, self._control.stones
        if self.stones == 1:
            self._new_period()
        elif self.stones:
            self.stones -= 1

    def allowance(self, moves_left: int) -> float:
        """The seconds to plan on for the next move."""
        if self.stones:
            return self.seconds / max(self.stones, MARGIN) - LAG
        overtime = self._control.period / max(self._control.stones, MARGIN)
        return self.seconds / max(moves_left, LEAST_MOVES_LEFT) + overtime - LAG

    def _new_period(self) -> None:
        self.seconds, self.stones = self._control.period, self._control.stones


class Ladder:
    """A player and ever cheaper versions of it, as a search's budget is fixed when it is compiled.

    `rehearse` has a player make a move that does not count.
    """

    def __init__(
        self, player: Player, rehearse: Callable[[Player], None], now: Callable[[], float]
    ) -> None:
        self.strongest, self._rehearse, self._now = player, rehearse, now
        self._untimed: list[Player] = []  # The cheapest is last.
        self._costs: dict[Player, float] = {}  # Seconds a move. The cheapest is first.
        self._slowdown = 1.0

    def prepare(self, longest: float, patience: float = math.inf) -> None:
        """Compiles and times the players that may move within `longest` seconds.

        It begins with the cheapest, and starts on no other after `patience` seconds.
        """
        deadline = self._now() + patience
        if not self._costs:
            self._untimed = [self.strongest]
            while player := self._untimed[-1].cheaper(STEP):
                self._untimed.append(player)
            self._time(self._untimed.pop())
        # Fixed costs make a step up less than `STEP` times as slow.
        while self._untimed and max(self._costs.values()) * STEP / 2 <= longest:
            if self._now() >= deadline:
                return
            self._time(self._untimed.pop())

    def within(self, seconds: float) -> Player:
        """The strongest that should need no longer, or else the cheapest."""
        cheapest, *others = self._costs
        fitting = [each for each in others if self._costs[each] * self._slowdown <= seconds]
        return fitting[-1] if fitting else cheapest

    def note(self, player: Player, seconds: float) -> None:
        """A slow move means a hard position or a busy machine, which would slow the others too."""
        slowdown = (seconds + JITTER) / self._costs[player]
        self._slowdown = max(slowdown, RECOVERY * self._slowdown, 1)

    def _time(self, player: Player) -> None:
        if player is not self.strongest:  # That one comes compiled.
            self._rehearse(player)
        began = self._now()
        self._rehearse(player)
        self._costs[player] = self._now() - began + JITTER
