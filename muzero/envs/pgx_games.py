"""pgx's games, MinAtar among them, as native environments."""

from typing import Any

import jax
import pgx
from jax import Array

from muzero.errors import UsageError, suggest

MINATAR = "minatar-"


def make_game(name: str) -> pgx.Env:
    if name not in pgx.available_envs():
        raise UsageError(f"pgx has no game {name!r}. {suggest(name, pgx.available_envs())}")
    return pgx.make(name)


def make_minatar(name: str, sticky_actions: float) -> pgx.Env:
    games = [game.removeprefix(MINATAR) for game in pgx.available_envs() if MINATAR in game]
    if name not in games:
        raise UsageError(f"MinAtar has no game {name!r}. {suggest(name, games)}")
    game: Any = type(make_game(MINATAR + name))
    return game(sticky_action_prob=sticky_actions)


class PgxEnv:
    def __init__(self, game: pgx.Env) -> None:
        if game.num_players != 1:
            raise UsageError(
                f"{game.id} has {game.num_players} players. Choose a game for one player."
            )
        self._game = game
        # `game.num_actions` would run the game, op by op.
        first = jax.eval_shape(game.init, jax.ShapeDtypeStruct((2,), "uint32"))
        self.num_actions = len(first.legal_action_mask)
        if not str(game.id).startswith(MINATAR):  # Search is faster without a mask.
            self.legal = lambda state: state.legal_action_mask

    def reset(self, key: Array) -> pgx.State:
        return self._game.init(key)

    def step(
        self, state: pgx.State, action: Array, key: Array
    ) -> tuple[pgx.State, Array, Array, Array]:
        after = self._game.step(state, action, key)
        return after, after.rewards[0], after.terminated, after.truncated

    def observe(self, state: pgx.State) -> Array:
        return state.observation
