"""pgx's games, MinAtar among them, as native environments."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import pgx
from jax import Array

from muzero.config.settings import Environment
from muzero.devices.jax_settings import in_32_bits
from muzero.devices.keys import abstract_key
from muzero.envs import boards
from muzero.envs.base import Factory
from muzero.envs.compiled import CompiledEnv
from muzero.envs.trial import require_fit_for_two
from muzero.errors import UsageError, suggest
from muzero.types import PyTree

MINATAR = "minatar-"
MINATAR_MOVES = ("stay", "left", "up", "right", "down", "fire")
UNFIT = {
    "backgammon": "dice",
    "bridge_bidding": "four players and hidden cards",
    "kuhn_poker": "hidden cards",
    "leduc_holdem": "hidden cards",
    "sparrow_mahjong": "three players and hidden tiles",
}


def named(name: str, settings: Environment) -> Factory:
    _refuse_if_unfit(name)  # Making bridge would look for a data set first.
    if name not in pgx.available_envs():
        raise UsageError(f"pgx has no game {name!r}. {suggest(name, pgx.available_envs())}")
    return partial(_make, name)


def minatar(name: str, settings: Environment) -> Factory:
    games = [game.removeprefix(MINATAR) for game in pgx.available_envs() if MINATAR in game]
    if name not in games:
        raise UsageError(f"MinAtar has no game {name!r}. {suggest(name, games)}")
    return partial(_make, MINATAR + name, sticky_action_prob=settings.sticky_actions)


@in_32_bits()
def _make(name: Any, /, **kwargs: object) -> pgx.Env:
    game = pgx.make(name)  # It takes no arguments, but the game's class does.
    return type(game)(**kwargs) if kwargs else game


class PgxEnv:
    def __init__(self, game: pgx.Env) -> None:
        self._game = game
        # `game.num_actions` would run the game, op by op.
        first = jax.eval_shape(self.reset, abstract_key())
        self.num_actions = len(first.legal_action_mask)
        if not str(game.id).startswith(MINATAR):  # Search is faster without a mask.
            self.legal = lambda state: state.legal_action_mask
        elif getattr(game, "use_minimal_action_set", False):
            self.move_name = lambda state, action: MINATAR_MOVES[game.minimal_action_set[action]]

    @in_32_bits()
    def reset(self, key: Array) -> pgx.State:
        return jax.tree.map(jnp.asarray, self._game.init(key))

    def step(
        self, state: pgx.State, action: Array, key: Array
    ) -> tuple[pgx.State, Array, Array, Array]:
        action = jnp.asarray(action, jnp.int32)
        with in_32_bits():
            after = self._game.step(state, action, key)
        return after, after.rewards[0], after.terminated, after.truncated

    def observe(self, state: pgx.State) -> Array:
        return state.observation


class PgxGame(PgxEnv):
    """A game for two. What one player wins, the other loses."""

    def __init__(self, game: pgx.Env) -> None:
        super().__init__(game)
        # pgx's own games never read the observation that their states carry. Others' may.
        self.is_built_in = type(game).__module__.startswith("pgx.")
        extras = boards.extras(game) if self.is_built_in else game
        for name in ("symmetries", "render", "move_name"):
            if method := getattr(extras, name, None):
                setattr(self, name, method)

    def step(
        self, state: pgx.State, action: Array, key: Array
    ) -> tuple[pgx.State, Array, Array, Array]:
        after, _, terminated, truncated = super().step(state, action, key)
        return after, after.rewards[state.current_player], terminated, truncated

    @in_32_bits()
    def observe(self, state: pgx.State) -> Array:
        return self._game.observe(state)

    def player(self, state: pgx.State) -> Array:
        return state.current_player

    def imbalance(self, state: pgx.State) -> Array:
        return state.rewards.sum()

    def compact(self, state: PyTree) -> pgx.State:
        if not self.is_built_in:
            return state
        return state.replace(observation=jnp.zeros(0, state.observation.dtype))


def adapt(game: pgx.Env, factory: Factory, settings: Environment) -> CompiledEnv:
    _refuse_if_unfit(str(game.id))
    if game.num_players > 2:
        raise UsageError(f"{game.id} has {game.num_players} players. muzero plays with one or two.")
    adapted = PgxEnv(game) if game.num_players == 1 else PgxGame(game)
    if isinstance(adapted, PgxGame) and not adapted.is_built_in:
        require_fit_for_two(adapted)
    return CompiledEnv(adapted, settings)


def _refuse_if_unfit(name: str) -> None:
    if name in UNFIT:
        raise UsageError(
            f"{name} has {UNFIT[name]}. Choose a game for one player, or one for two with no "
            "chance and nothing hidden, such as pgx:connect_four."
        )
