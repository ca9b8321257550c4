"""Asks a player for its move in given positions."""

from functools import partial
from operator import itemgetter

import jax
import numpy as np

from muzero.envs.base import Boards
from muzero.envs.compiled import CompiledEnv
from muzero.evaluation.table import Player


def set_up(game: CompiledEnv, moves: np.ndarray) -> Boards:
    """The boards after these moves, which are [positions, moves] and filled up with −1."""

    def unless(skips: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.where(skips, before.T, after.T).T

    key = jax.random.PRNGKey(0)
    boards = jax.device_get(game.reset(key, len(moves)))
    for actions in moves.T:
        after = jax.device_get(game.step(boards.episodes, actions.clip(0), key))
        boards = jax.tree.map(partial(unless, actions < 0), boards, after)
    return boards


def choices(game: CompiledEnv, player: Player, moves: np.ndarray) -> np.ndarray:
    boards, count = set_up(game, moves), len(moves)
    size = min(player.most_at_once, count)
    chosen = []
    for start in range(0, count, size):
        batch = jax.tree.map(itemgetter(np.arange(start, start + size) % count), boards)
        player.begin()
        chosen.append(player.move(np.array([0, start], np.uint32), batch, np.ones(size, bool)))
    return np.concatenate(chosen)[:count]
