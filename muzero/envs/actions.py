"""Action spaces: all that the model, the loss and the trainer need to know about actions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from muzero.types import PyTree


class Discrete(NamedTuple):
    """One of `size` choices. The model counts them from 0, and the environment from `start`."""

    size: int
    start: int = 0

    def encode(self, actions: Array) -> Array:
        """As g takes them."""
        return jax.nn.one_hot(actions, self.size, dtype=jnp.float32)

    def decode(self, actions: PyTree) -> PyTree:
        """As the environment takes them."""
        return actions + self.start

    def restrict(self, logits: Array, legal: Array | None) -> Array:
        """f's distribution over the actions that search may try."""
        return logits if legal is None else jnp.where(legal, logits, jnp.finfo(logits.dtype).min)

    def loss(self, logits: Array, target: Array, legal: Array | None) -> Array:
        return optax.softmax_cross_entropy(logits, target, where=legal)

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.randint(key, shape, 0, self.size)

    def any_legal(self, draws: PyTree, legal: Array | None) -> Array:
        """A random one for each row of uniform `draws`, in NumPy or JAX as those are."""
        return (draws if legal is None else draws + legal).argmax(-1).astype("int32")
