"""Plays batches of games, move by move, between any players."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from muzero.config.settings import MAX_STEPS, Config
from muzero.envs.base import Boards, Env
from muzero.evaluation.episodes import EpisodeLoop, Lanes
from muzero.types import Decision, Moves, Params

LONGEST_OPENING = 12
NO_MOVE = -1
RESIGN, FORFEIT = -2, -3  # In place of a move. A forfeit stands for one that is against the rules.
ENDINGS = {RESIGN: "resigned", FORFEIT: "forfeited"}
DISPUTED = "disputed"


class Player:
    """Moves on a batch of boards. Those where it is not its turn are ignored."""

    is_random = False  # If so, its games differ without being given openings.
    most_at_once = 128  # Games.
    step_cap = Config().step_cap
    decision: Decision | None = None  # What led to its latest move, if it can say.

    def move(self, key: np.ndarray, boards: Boards, turn: np.ndarray) -> Moves:
        raise NotImplementedError

    def begin(self) -> None:
        """New games start."""

    def observe(self, actions: np.ndarray) -> None:
        """These moves, its own among them, have been made. Finished games have `NO_MOVE`."""

    def cheaper(self, factor: int) -> Player | None:
        """The same player with its budget divided by `factor`, if it has one."""
        return None

    def disputes(self, first_returns: np.ndarray) -> bool | np.ndarray:
        """Which finished games it would score otherwise, given the first mover's returns."""
        return False


class Played(NamedTuple):
    """Played games, from the side of the first player named."""

    returns: np.ndarray
    capped: np.ndarray
    records: list[tuple[int, ...]]  # Each game's seat, and then its moves.
    endings: list[str]  # One of `ENDINGS`, `DISPUTED`, or nothing.


class Table:
    def __init__(self, env: Env, max_steps: int) -> None:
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
    ) -> Played:
        """One game for each row of `openings`. The first player named starts if `seat` is 0.

        Batches with the same `seed` start from the same boards, and differ by their `number`.
        """
        count, moves = len(openings), list[np.ndarray]()
        endings, forfeited = np.full(count, "", object), np.zeros(count, np.float32)

        def choose(params: Params, key: np.ndarray, now: Lanes) -> np.ndarray:
            playing, ours = np.asarray(now.playing), np.asarray(now.side) == (-1) ** seat
            actions: np.ndarray = np.full(count, NO_MOVE, np.int32)
            if len(moves) < openings.shape[1]:
                # A game that sets its boards up at random may not allow the opening on this one.
                actions, legal = openings[:, len(moves)], now.boards.timestep.legal
                allowed = legal is None or legal[np.arange(count), actions]
                actions = np.where(playing & allowed, actions, NO_MOVE)
            waiting = playing & (actions == NO_MOVE)
            for player, turn in zip(players, (waiting & ours, waiting & ~ours), strict=True):
                if turn.any():
                    actions = np.where(turn, player.move(key, now.boards, turn), actions)
            for game in np.flatnonzero(actions < NO_MOVE):
                endings[game], forfeited[game] = ENDINGS[int(actions[game])], -now.side[game]
            moves.append(actions.clip(NO_MOVE).astype(np.int32))
            for player in players:
                player.observe(moves[-1])
            return moves[-1]

        for player in players:
            player.begin()
        loop = EpisodeLoop(self._env, choose, self._max_steps)
        for now, *_ in loop.play({}, count, seed, variation=(number, seat)):
            if moves:
                after_move(now.boards, np.asarray(now.playing))
        returns = np.where(forfeited, forfeited, now.returns)
        records = [(seat, *row[row != NO_MOVE].tolist()) for row in np.transpose(moves)]
        for player in players if not endings.all() else ():
            endings[player.disputes(returns) & (endings == "")] = DISPUTED
        return Played(returns * (-1) ** seat + 0, np.asarray(now.capped), records, endings.tolist())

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
        moves = np.full((count, LONGEST_OPENING + 1), NO_MOVE, np.int32)

        def choose(params: Params, key: np.ndarray, now: Lanes) -> np.ndarray:
            moves[:, step] = self._random.move(key, now.boards, now.playing)
            return moves[:, step].copy()

        loop = EpisodeLoop(self._env, choose, MAX_STEPS)
        played = loop.play({}, count, seed, variation=(number,))
        for step, (now, *_) in enumerate(islice(played, LONGEST_OPENING + 1)):
            moves[~now.playing, step - 1] = NO_MOVE
        return moves[:, :-1]


class RandomPlayer(Player):
    is_random = True

    def __init__(self, env: Env) -> None:
        self._space = env.spec.actions

    def move(self, key: np.ndarray, boards: Boards, turn: Moves) -> Moves:
        draws = np.random.default_rng(key).random((len(turn), self._space.size))
        return self._space.any_legal(draws, boards.timestep.legal)
