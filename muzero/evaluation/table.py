"""Plays batches of games, move by move, between any players."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from muzero.envs.compiled import CompiledEnv, Episode
from muzero.envs.faults import environment_faults, raise_first
from muzero.devices.keys import key_from
from muzero.config.settings import Config
from muzero.types import Decision, Timestep

LONGEST_OPENING = 12
NO_MOVE = -1
RESIGN, FORFEIT = -2, -3  # In place of a move. A forfeit stands for one that is against the rules.
ENDINGS = {RESIGN: "resigned", FORFEIT: "forfeited"}
DISPUTED = "disputed"


class Boards(NamedTuple):
    episodes: Episode
    timestep: Timestep


class Player:
    """Moves on a batch of boards. Those where it is not its turn are ignored."""

    is_random = False  # If so, its games differ without being given openings.
    most_at_once = 128  # Games.
    step_cap = Config().step_cap
    decision: Decision | None = None  # What led to its latest move, if it can say.

    def move(self, key: np.ndarray, boards: Boards, turn: np.ndarray) -> Any:
        raise NotImplementedError

    def begin(self) -> None:
        """New games start."""

    def observe(self, actions: np.ndarray) -> None:
        """These moves, its own among them, have been made. Finished games have `NO_MOVE`."""

    def disputes(self, first_returns: np.ndarray) -> Any:
        """Which finished games it would score otherwise, given the first mover's returns."""
        return False


class Games(NamedTuple):
    """Played games, from the side of the first player named."""

    returns: np.ndarray
    capped: np.ndarray
    records: list[tuple[int, ...]]  # Each game's seat, and then its moves.
    endings: list[str]  # One of `ENDINGS`, `DISPUTED`, or nothing.


class Table:
    def __init__(self, env: CompiledEnv, max_steps: int) -> None:
        self._env, self._max_steps = env, max_steps
        self._random, self.seats = RandomPlayer(env), env.spec.players

    def play(
        self,
        players: tuple[Player, Player],
        seat: int,
        openings: np.ndarray,
        seed: tuple[int, ...],
        number: int = 0,
        after_move: Callable[[Boards, np.ndarray], None] = lambda boards, playing: None,
    ) -> Games:
        """One game for each row of `openings`. The first player named starts if `seat` is 0.

        Batches with the same `seed` start from the same boards, and differ by their `number`.
        """
        count = len(openings)
        boards = Boards(*self._env.reset(_key(*seed), count))
        playing, ours = np.ones(count, bool), np.full(count, seat == 0)
        returns, cut_off = np.zeros(count, np.float32), playing
        moves: list[np.ndarray] = []
        endings = np.full(count, "", object)
        for player in players:
            player.begin()
        while playing.any() and len(moves) < self._max_steps:
            actions, key = np.full(count, NO_MOVE, np.int32), _key(*seed, number, seat, len(moves))
            if len(moves) < openings.shape[1]:
                # A game that sets its boards up at random may not allow the opening on this one.
                actions, legal = openings[:, len(moves)], boards.timestep.legal
                allowed = legal is None or np.asarray(legal)[np.arange(count), actions]
                actions = np.where(playing & allowed, actions, NO_MOVE)
            waiting = playing & (actions == NO_MOVE)
            for player, turn in zip(players, (waiting & ours, waiting & ~ours), strict=True):
                if turn.any():
                    actions = np.where(turn, player.move(key, boards, turn), actions).astype(
                        np.int32
                    )
            for game in np.flatnonzero(actions < NO_MOVE):
                endings[game], returns[game] = ENDINGS[int(actions[game])], -1 if ours[game] else 1
            playing, actions = playing & (actions >= 0), actions.clip(NO_MOVE)
            moves.append(actions)
            for player in players:
                player.observe(actions)
            boards = Boards(*self._env.step(boards.episodes, actions.clip(0), key))
            outcome = jax.device_get(boards.timestep)
            raise_first(environment_faults(outcome))
            returns += playing * np.where(ours, outcome.reward, -outcome.reward)
            cut_off = playing & (outcome.discount != 0)
            playing, ours = playing & ~outcome.final, ours ^ (outcome.discount < 0)
            after_move(boards, playing)
        records = [(seat, *row[row != NO_MOVE].tolist()) for row in np.transpose(moves)]
        for player in players if not endings.all() else ():
            endings[player.disputes(returns * (-1) ** seat) & (endings == "")] = DISPUTED
        return Games(returns, cut_off & (len(moves) == self._max_steps), records, endings.tolist())

    def openings(self, count: int, wanted: int, seed: tuple[int, ...]) -> np.ndarray:
        """[wanted, moves]: random openings, just long enough to differ, or as many as there are.

        They are played on `count` boards at once, as the games will be.
        """
        tries = [self._ramble(count, seed, number) for number in range(4 * -(-wanted // count))]
        moves = np.concatenate(tries)
        best = np.zeros((1, 0), np.int32)
        for length in range(1, LONGEST_OPENING + 1):
            going = moves[moves[:, length - 1] != NO_MOVE, :length]
            distinct = going[np.sort(np.unique(going, axis=0, return_index=True)[1])]
            if len(best) < min(wanted, len(distinct)):
                best = distinct
        return best[np.arange(wanted) % len(best)]

    def _ramble(self, count: int, seed: tuple[int, ...], number: int) -> np.ndarray:
        """[count, LONGEST_OPENING] random moves. One that ends its game, and any later, is none."""
        boards, going = Boards(*self._env.reset(_key(*seed), count)), np.ones(count, bool)
        moves = []
        for step in range(LONGEST_OPENING):
            key = _key(*seed, number, step)
            actions = self._random.move(key, boards, going)
            boards = Boards(*self._env.step(boards.episodes, actions, key))
            going &= ~np.asarray(boards.timestep.final)
            moves.append(np.where(going, actions, NO_MOVE))
        return np.stack(moves, 1)


class RandomPlayer(Player):
    is_random = True

    def __init__(self, env: CompiledEnv) -> None:
        self._actions = env.spec.num_actions

    def move(self, key: np.ndarray, boards: Boards, turn: np.ndarray) -> np.ndarray:
        draws = np.random.default_rng(key).random((len(turn), self._actions))
        legal = boards.timestep.legal
        return np.argmax(draws + (0 if legal is None else np.asarray(legal)), -1).astype(np.int32)


def _key(*entropy: int) -> Any:
    return key_from(len(entropy), *entropy)
