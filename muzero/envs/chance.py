"""Refuses a user's game for two if its moves depend on chance, as search would foresee the dice."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from muzero.envs.rules import Rules, move
from muzero.errors import UsageError

GAMES, MOVES = 16, 64


def require_no_chance(env: Any) -> None:
    """Plays random games, and makes each move under two keys."""
    rules = Rules(env)

    def game(key: Array) -> Array:
        def turn(carry: tuple[Any, Array], key: Array) -> tuple[Any, Array]:
            state, over = carry
            choice, *keys = jax.random.split(key, 3)
            legal = rules.legal(jax.tree.map(lambda x: x[None], state))[0]
            action = jax.random.categorical(choice, jnp.log(legal))
            one, other = (move(env, state, action, key) for key in keys)
            pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
            differs = jnp.array([jnp.any(a != b) for a, b in pairs]).any()
            return (one[0], over | (one[2] == 0) | one[3]), differs & ~over

        first = jax.tree.map(lambda x: x[0], rules.conform(jax.vmap(env.reset)(key[None])))
        return jax.lax.scan(turn, (first, jnp.bool_(False)), jax.random.split(key, MOVES))[1].any()

    if jax.jit(jax.vmap(game))(jax.random.split(jax.random.PRNGKey(0), GAMES)).any():
        raise UsageError(
            "The same move in the same position of this game has different results. A game for "
            "two must have no chance: its step may not use the key."
        )
