"""Tells boards and pixels from other numbers, by the values that random play shows.

A board is the same task whether it comes as booleans or floats, with its planes first or last.
"""

from contextlib import closing
from dataclasses import replace
from itertools import islice

import jax
import numpy as np

from muzero.config.settings import Environment
from muzero.envs.base import Env
from muzero.envs.spaces import LEAST_PIXEL_SPREAD, Field, Spec
from muzero.evaluation.episodes import EpisodeLoop
from muzero.evaluation.table import RandomPlayer

GAMES, MOVES = 16, 64  # Only one game on the host, where steps may be dear.


def recognise(env: Env, settings: Environment, *, may_turn: bool = True) -> Spec:
    """How a new agent reads its observations. Unless it `may_turn` them, their axes stay."""
    if not settings.recognise:
        return env.spec
    fields, structure = jax.tree.flatten(env.spec.observation)
    highest = _highest_if_whole(env, fields)
    for place, top in highest.items():
        is_bytes = bool(env.rules) and fields[place].dtype == "uint8"
        is_pixels = is_bytes and not 0 < top < LEAST_PIXEL_SPREAD  # Or else kinds of tile.
        fields[place] = replace(fields[place], flags=top == 1, pixels=is_pixels)
    for place, field in enumerate(fields):
        if may_turn and field.is_flags and len(field.shape) == 3:
            guess = settings.channels == "auto" and has_planes_first(field.shape, env.spec)
            fields[place] = replace(field, channels_first=guess or settings.channels == "first")
    return replace(env.spec, observation=jax.tree.unflatten(structure, fields))


def has_planes_first(shape: tuple[int, ...], spec: Spec) -> bool:
    """In a game for two, moves name cells or columns. Most other boards are square, or nearly."""
    first, middle, last = shape

    def fits_moves(rows: int, columns: int) -> bool:
        cells = rows * columns
        return spec.players == 2 and spec.num_actions in (columns, cells, cells + 1)

    for if_first, if_last in (
        (fits_moves(middle, last), fits_moves(first, middle)),
        (middle == last, first == middle),
    ):
        if if_first != if_last:
            return if_first
    return first < min(middle, last) and max(middle / last, last / middle) < middle / first


def _highest_if_whole(env: Env, fields: list[Field]) -> dict[int, float]:
    """Of each grid of numbers: its highest, or infinity if any is a fraction or negative."""
    is_grid = [x.varies and not x.pixels and len(x.shape) in (2, 3) for x in fields]
    highest = dict.fromkeys(np.flatnonzero(is_grid).tolist(), 0.0)
    if not highest:
        return highest
    player, lanes = RandomPlayer(env), GAMES if env.rules else 1
    loop = EpisodeLoop(env, lambda _, key, now: player.move(key, now.boards, now.playing), MOVES)
    with closing(loop.play({}, MOVES * GAMES, (0,), lanes=lanes)) as timesteps:
        for now, *_ in islice(timesteps, MOVES):
            parts = jax.tree.leaves(now.boards.timestep.observation)
            for place in highest:
                values = np.asarray(parts[place], np.float32)
                is_whole = np.array_equal(values, abs(values).round())
                highest[place] = max(highest[place], float(values.max()) if is_whole else np.inf)
            if min(highest.values()) >= LEAST_PIXEL_SPREAD:
                break
    return highest
