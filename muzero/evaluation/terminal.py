"""A game against a person at the terminal."""

from typing import Any

import jax
import numpy as np

from muzero.config import check
from muzero.envs import registry
from muzero.evaluation.players import Entrant, seat
from muzero.evaluation.table import Boards, Player, Table
from muzero.settings import MAX_STEPS

TOP_MOVES = 3


class _Quit(Exception):
    pass


class _Narrator:
    """Shows a batch of one board, with the game's own picture and names if it has them."""

    def __init__(self, game: Any) -> None:
        self._game = game

    def picture(self, boards: Boards) -> str:
        if hasattr(self._game, "render"):
            return str(self._game.render(_only(boards.episodes.state)))
        seen = _only(boards.timestep.observation)
        if getattr(seen, "ndim", 0) == 3:  # Each cell shows the first plane that marks it out.
            seen = seen * (seen != seen[:1, :1]).any((0, 1))
            seen = np.where(seen.any(-1), (seen != 0).argmax(-1) + 1, 0)
        return str(seen)

    def names(self, boards: Boards) -> dict[int, str]:
        """Of the legal moves."""
        state, legal = _only((boards.episodes.state, boards.timestep.legal))
        actions = range(self._game.num_actions) if legal is None else np.flatnonzero(legal)
        name = getattr(self._game, "move_name", lambda state, action: action)
        return {int(action): str(name(state, int(action))) for action in actions}


class _Person(Player):
    def __init__(self, narrator: _Narrator) -> None:
        self._narrator = narrator

    def move(self, key: np.ndarray, boards: Boards, turn: np.ndarray) -> int:
        names = self._narrator.names(boards)
        actions = {name.casefold(): action for action, name in names.items()}
        print(f"\n{self._narrator.picture(boards)}")
        while True:
            try:
                typed = input("Your move (or quit): ").strip().casefold()
            except EOFError:
                raise _Quit from None
            if typed in actions:
                return actions[typed]
            if typed in ("quit", "exit", "q"):
                raise _Quit
            print(f"{typed!r} is not a legal move. Choose from {' '.join(names.values())}.")


class _Aloud(Player):
    """A player that says what it does, and why if it is an agent."""

    def __init__(self, player: Player, narrator: _Narrator) -> None:
        self._player, self._narrator = player, narrator

    def observe(self, actions: np.ndarray) -> None:
        self._player.observe(actions)

    def move(self, key: np.ndarray, boards: Boards, turn: np.ndarray) -> Any:
        action, names = self._player.move(key, boards, turn), self._narrator.names(boards)
        line = f"The agent plays {names[int(action[0])]}."
        if self._player.decision:
            _, policy, value = _only(self._player.decision)
            best = sorted(names, key=lambda each: -policy[each])[:TOP_MOVES]
            top = ", ".join(f"{names[each]} {policy[each]:.0%}" for each in best if policy[each])
            line += f" Top moves: {top}. Value for the agent: {value:+.2f}."
        print(line)
        return action


def play(
    opponent: Entrant,
    env: str | registry.Factory | None = None,
    *,
    simulations: int | None = None,
    second: bool = False,
    seed: int = 0,
) -> None:
    """The person moves first, unless `second`."""
    game, (player,) = seat([opponent], env, simulations, for_two=True)
    narrator = _Narrator(game.rules.env)

    def show_the_end(boards: Boards, playing: np.ndarray) -> None:
        if not playing.any():
            print(f"\n{narrator.picture(boards)}")

    players, no_opening = (_Person(narrator), _Aloud(player, narrator)), np.zeros((1, 0), np.int32)
    try:
        result = Table(game, MAX_STEPS).play(
            players, int(second), no_opening, (check("seed", seed),), 0, show_the_end
        )
    except _Quit:
        print("\nThe game is left unfinished.")
    else:
        print(["A draw.", "You win.", "The agent wins."][int(np.sign(result.returns[0]))])


def _only(batch: Any) -> Any:
    return jax.tree.map(lambda x: np.asarray(x)[0], batch)
