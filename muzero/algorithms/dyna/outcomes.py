"""Dyna's two models of what an action leads to. Both draw outcomes, so chance comes out right."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from muzero.algorithms.dyna.networks import OutcomeNetwork
from muzero.types import Key, PyTree


class Outcome(NamedTuple):
    state: Array
    reward: Array
    goes_on: Array  # 0 if the episode terminated, else 1.


class OutcomeTable:
    """The latest outcomes of each pair. A pair never tried leads back to its state, for nothing."""

    def __init__(self, states: int, actions: int, kept: int) -> None:
        self._shape = (states, actions, kept)

    def init(self, key: Array) -> PyTree:
        zeros = jnp.zeros((*self._shape, len(Outcome._fields)), jnp.float32)
        return {"outcomes": zeros, "tries": jnp.zeros(self._shape[:2], jnp.float32)}

    def add(
        self, table: PyTree, state: Array, action: Array, outcome: Outcome, real: Array
    ) -> PyTree:
        """Stores one outcome, if it is `real`."""
        kept, tries = self._shape[-1], table["tries"][state, action]
        slot = jnp.where(real, jnp.int32(tries) % kept, kept)
        row = jnp.array(outcome, jnp.float32)
        # Once a pair's slots are full only the place in them matters, so the count stays exact.
        tries = jnp.where(tries + real < 2 * kept, tries + real, kept)
        return {
            "outcomes": table["outcomes"].at[state, action, slot].set(row, mode="drop"),
            "tries": table["tries"].at[state, action].set(tries),
        }

    def draw(self, table: PyTree, key: Key, state: Array, action: Array) -> Outcome:
        kept = self._shape[-1]
        stored = jnp.minimum(table["tries"][state, action], kept)
        slot = jnp.int32(jax.random.uniform(key, state.shape) * stored) if kept > 1 else 0
        after, reward, goes_on = table["outcomes"][state, action, slot].T
        return or_untried(stored > 0, state, Outcome(jnp.int32(after), reward, goes_on))


class OutcomeFunction:
    """A network's guess at the outcomes."""

    def __init__(self, states: int, actions: int, hidden: int) -> None:
        self._network = OutcomeNetwork(states, actions, hidden)

    def init(self, key: Array) -> PyTree:
        return self._network.init(key, *jnp.zeros((2, 1), jnp.int32))["params"]

    def draw(self, params: PyTree, key: Key, state: Array, action: Array) -> Outcome:
        logits, rewards = self._read(params, state, action)
        so_far = jnp.cumsum(jax.nn.softmax(logits), -1)
        drawn = jnp.sum(so_far[:, :-1] <= jax.random.uniform(key, (len(state), 1)), -1)
        return Outcome(drawn // 2, rewards[jnp.arange(len(state)), drawn], jnp.float32(drawn % 2))

    def _read(self, params: PyTree, state: Array, action: Array) -> PyTree:
        return self._network.apply({"params": params}, state, action)

    def loss(self, params: PyTree, state: Array, action: Array, outcome: Outcome) -> Array:
        logits, rewards = self._read(params, state, action)
        real = 2 * outcome.state + jnp.int32(outcome.goes_on)
        surprise = optax.softmax_cross_entropy_with_integer_labels(logits, real)
        return jnp.mean(surprise + (rewards[jnp.arange(len(state)), real] - outcome.reward) ** 2)


def or_untried(tried: Array, state: Array, outcome: Outcome) -> Outcome:
    stays: PyTree = (state, 0.0, 1.0)
    return Outcome(*(jnp.where(tried, *pair) for pair in zip(outcome, stays, strict=True)))
