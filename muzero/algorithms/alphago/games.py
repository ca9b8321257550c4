"""Games, recorded or played by policies, as examples to learn from."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.algorithms.alphago.model import AlphaGoModel
from muzero.search import at_random
from muzero.types import Observation, PyTree

STOP = -1  # In place of a move: the record ends here.
AT_RANDOM = -1  # In place of a policy.

Chooser = Callable[[Array, Array, Array, Array], Array]  # (move, games, observations, legal)


class Examples(NamedTuple):
    observation: Observation  # Packed as bits, as is `legal`.
    legal: PyTree
    action: PyTree
    result: PyTree  # For the player to move; 0 if the game did not end.

    def take(self, index: PyTree) -> Examples:
        return Examples(*(x[index] for x in self))

    @classmethod
    def joined(cls, parts: list[Examples] | tuple[Examples, ...]) -> Examples:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def unpacked(self, model: AlphaGoModel) -> Examples:
        shape = model.spec.observation.shape
        bits = jnp.unpackbits(self.observation, -1, int(np.prod(shape))).astype(bool)
        legal = jnp.unpackbits(self.legal, -1, model.spec.num_actions).astype(bool)
        return Examples(bits.reshape(-1, *shape), legal, jnp.int32(self.action), self.result)


class Trail(NamedTuple):
    examples: Examples  # [games, moves]
    length: Array  # [games], as are the rest.
    is_illegal: Array  # Whether a move broke the rules, which ended it.

    @property
    def was_played(self) -> np.ndarray:
        return np.arange(self.examples.action.shape[1]) < np.asarray(self.length)[:, None]


@partial(jax.jit, static_argnums=0)
def replay(model: AlphaGoModel, moves: Array) -> Trail:
    """`moves` is [games, max_moves], filled up with `STOP`."""
    return _walk(model, len(moves), lambda move, games, *_: moves[games, move])


@partial(jax.jit, static_argnums=0)
def play(model: AlphaGoModel, networks: PyTree, movers: Array, key: Array) -> Trail:
    """A round of games. `movers` has for each move an index of `networks`, or `AT_RANDOM`."""
    stacked = jax.tree.map(lambda *each: jnp.stack(each), *networks)

    def choose(move: Array, games: Array, observations: Array, legal: Array) -> Array:
        own_key = jax.random.fold_in(jax.random.fold_in(key, move), games[0])
        logits = model.logits(jax.tree.map(lambda x: x[movers[move]], stacked), observations, legal)
        drawn = jax.random.categorical(own_key, logits)
        return jnp.where(movers[move] == AT_RANDOM, at_random(None, own_key, logits, None), drawn)

    return _walk(model, model.config.alphago.round, choose)


def _walk(model: AlphaGoModel, count: int, choose: Chooser) -> Trail:
    """Steps only the games that are still going, `environment.count` at a time."""
    rules, most = model.rules, model.go.max_moves
    lanes = min(model.config.environment.count, count)
    first = rules.compact(jax.vmap(rules.env.reset)(jax.random.split(jax.random.PRNGKey(0), count)))
    bits = (model.spec.blank(1).size, model.spec.num_actions)
    packed = [jnp.zeros((count, most, -(-size // 8)), jnp.uint8) for size in bits]
    kept = (*packed, jnp.full((count, most), STOP, jnp.int16))

    def one_move(move: Array, carry: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
        going = carry[1]
        waiting = jnp.nonzero(going, size=count + lanes, fill_value=count)[0]

        def some_games(number: Array, carry: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
            games = lax.dynamic_slice_in_dim(waiting, number * lanes, lanes)
            states = jax.tree.map(lambda x: x[games], carry[0])
            seen, legal = rules.observe(states), rules.legal(states)
            action = choose(move, games, seen, legal)
            is_illegal = (action != STOP) & ~legal[np.arange(lanes), action]
            states, reward, discount = rules.step(states, action.clip(0))
            goes_on = (action != STOP) & ~is_illegal
            for_black = goes_on * reward * (-1) ** move
            outcome = (states, goes_on & (discount != 0), for_black, is_illegal)
            example = (jnp.packbits(seen.reshape(lanes, -1), -1), jnp.packbits(legal, -1), action)
            kept = jax.tree.map(
                lambda x, new: x.at[games, move].set(new.astype(x.dtype)), carry[-1], example
            )
            return *jax.tree.map(lambda x, new: x.at[games].set(new), carry[:-1], outcome), kept

        return lax.fori_loop(0, -(-going.sum() // lanes), some_games, carry)

    start = (first, jnp.ones(count, bool), jnp.zeros(count), jnp.zeros(count, bool), kept)
    _, _, for_black, is_illegal, kept = lax.fori_loop(0, most, one_move, start)
    results = jnp.int8(for_black[:, None] * (-1) ** np.arange(most))
    return Trail(Examples._make((*kept, results)), jnp.sum(kept[-1] != STOP, 1), is_illegal)
