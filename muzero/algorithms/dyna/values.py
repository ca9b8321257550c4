"""Q, as a table or as a network."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from muzero.algorithms.dyna.networks import QNetwork
from muzero.types import PyTree


class QTable:
    def __init__(self, states: int, actions: int) -> None:
        self._shape = (states, actions)

    def init(self, key: Array) -> PyTree:
        return jnp.zeros(self._shape, jnp.float32)

    def read(self, q: PyTree, state: Array) -> Array:
        """[..., actions]"""
        return q[state]

    def moved(self, q: PyTree, state: Array, action: Array, change: Array) -> PyTree:
        """The parameters under which Q(state, action) is larger by `change`."""
        return q.at[state, action].add(change)


class QFunction(QTable):
    def __init__(self, states: int, actions: int, hidden: int) -> None:
        self._network = QNetwork(states, actions, hidden)

    def init(self, key: Array) -> PyTree:
        return self._network.init(key, jnp.int32(0))["params"]

    def read(self, q: PyTree, state: Array) -> PyTree:
        return self._network.apply({"params": q}, state)

    def moved(self, q: PyTree, state: Array, action: Array, change: Array) -> PyTree:
        """A step along the gradient, sized so that the step size means what it does in a table."""
        gradient = jax.grad(lambda q: self.read(q, state)[action])(q)
        return optax.tree.add_scale(q, change / optax.tree.norm(gradient, squared=True), gradient)
