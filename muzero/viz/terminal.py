"""A game against a person at the terminal."""

import numpy as np
from rich.console import Console

from muzero.config.settings import MAX_STEPS
from muzero.envs.base import Boards, Env
from muzero.evaluation.table import ENDINGS, Player, Table
from muzero.types import Moves
from muzero.viz.pictures import Narrator, first
from muzero.viz.screen import as_text

TOP_MOVES = 3


class _Quit(Exception):
    pass


class _Person(Player):
    def __init__(self, narrator: Narrator) -> None:
        self._narrator = narrator

    def move(self, key: np.ndarray, boards: Boards, turn: np.ndarray) -> Moves:
        names = self._narrator.names(boards.timestep, boards.episodes.state)
        actions = {name.casefold(): action for action, name in names.items()}
        _show(self._narrator, boards)
        while True:
            try:
                typed = input("Your move (or quit): ").strip().casefold()
            except EOFError:
                raise _Quit from None
            if typed in actions:
                return np.array([actions[typed]])
            if typed in ("quit", "exit", "q"):
                raise _Quit
            print(f"{typed!r} is not a legal move. Choose from {' '.join(names.values())}.")


class _Aloud(Player):
    """A player that says what it does, and why if it is an agent."""

    def __init__(self, player: Player, narrator: Narrator) -> None:
        self._player, self._narrator = player, narrator

    def observe(self, actions: np.ndarray) -> None:
        self._player.observe(actions)

    def move(self, key: np.ndarray, boards: Boards, turn: np.ndarray) -> Moves:
        action = self._player.move(key, boards, turn)
        names = self._narrator.names(boards.timestep, boards.episodes.state)
        if ending := ENDINGS.get(int(action[0])):
            print(f"The agent has {ending}.")
            return action
        line = f"The agent plays {names[int(action[0])]}."
        if self._player.decision:
            _, policy, value = first(self._player.decision)
            best = sorted(names, key=lambda each: -policy[each])[:TOP_MOVES]
            top = ", ".join(f"{names[each]} {policy[each]:.0%}" for each in best if policy[each])
            line += f" Top moves: {top}. Value for the agent: {value:+.2f}."
        print(line)
        return action


def play(game: Env, player: Player, second: bool, seed: int) -> None:
    """The person moves first, unless `second`."""
    narrator = Narrator(game)

    def show_the_end(boards: Boards, playing: np.ndarray) -> None:
        if not playing.any():
            _show(narrator, boards)

    players, no_opening = (_Person(narrator), _Aloud(player, narrator)), np.zeros((1, 0), np.int32)
    try:
        result = Table(game, MAX_STEPS).play(
            players, int(second), no_opening, (seed,), 0, show_the_end
        )
    except _Quit:
        print("\nThe game is left unfinished.")
    else:
        print(["A draw.", "You win.", "The agent wins."][int(np.sign(result.returns[0]))])


def _show(narrator: Narrator, boards: Boards) -> None:
    picture = narrator.picture(boards.timestep, boards.episodes.state)
    Console().print("", as_text(picture), sep="\n", soft_wrap=True)
