"""Plays an environment at random, to find what would make a tree search of it unsound."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.envs.rules import Rules, is_for_two, move
from muzero.errors import UsageError
from muzero.types import PyTree

GAMES, MOVES = 16, 64


class Findings(NamedTuple):
    chance: Array  # One move in one position had different results under two keys.
    third_player: Array
    imbalance: Array  # The players' rewards did not sum to 0.


def try_out(env: Any) -> Findings:
    rules = Rules(env)

    def turn(carry: tuple[PyTree, Array], key: Array) -> tuple[PyTree, Findings]:
        state, over = carry
        choice, *keys = jax.random.split(key, 3)
        legal = rules.legal(jax.tree.map(lambda x: x[None], state))[0]
        action = jax.random.categorical(choice, jnp.log(legal))
        one, other = (move(env, state, action, key) for key in keys)
        pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
        differs = jnp.array([jnp.any(a != b) for a, b in pairs]).any()
        player = env.player(state) if is_for_two(env) else 0
        imbalance = env.imbalance(one[0]) if hasattr(env, "imbalance") else 0
        faults = differs, (player != 0) & (player != 1), imbalance != 0
        found = Findings(*(fault & ~over for fault in faults))
        return (one[0], over | (one[2] == 0) | one[3]), found

    def game(state: PyTree, key: Array) -> Findings:
        return jax.lax.scan(turn, (state, jnp.bool_(False)), jax.random.split(key, MOVES))[1]

    @jax.jit
    def games(keys: Array) -> Findings:
        return jax.tree.map(jnp.any, jax.vmap(game)(rules.conform(jax.vmap(env.reset)(keys)), keys))

    return games(jax.random.split(jax.random.PRNGKey(0), GAMES))


def require_fit_for_two(env: Any) -> None:
    found = try_out(env)
    if found.third_player:
        raise UsageError(
            "This game names a player other than 0 and 1. muzero plays with two at most."
        )
    if found.imbalance:
        raise UsageError("This game's rewards do not sum to 0. One must lose what the other wins.")
    if found.chance:
        raise UsageError(
            "The same move in the same position of this game has different results. A game for "
            "two must have no chance: its step may not use the key."
        )
