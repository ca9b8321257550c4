"""Representation h, dynamics g and prediction f: a body each, with its output layers."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from muzero.networks.bodies import MLP
from muzero.networks.heads import ByPoint
from muzero.types import PyTree

OUTPUT_LAYERS = ("reward", "discount", "policy", "points", "value")


class Networks(NamedTuple):
    """Your own Flax bodies, all batched. Any left as None is the built-in one.

    representation(observation as floats) -> latent
    dynamics(latent, one-hot action) -> (next latent, features for the reward and discount)
    prediction(latent) -> features for the policy and value
    """

    representation: nn.Module | None = None
    dynamics: nn.Module | None = None
    prediction: nn.Module | None = None


def _output(name: str, size: int, features: Array) -> Array:
    """An output layer, which starts at zero so that an untrained search has nothing to chase.

    It always computes in float32, as search acts on small differences between values.
    """
    layer = nn.Dense(
        size, kernel_init=nn.initializers.zeros, dtype=jnp.float32, precision="highest", name=name
    )
    return layer(features.reshape(len(features), -1))


class Dynamics(nn.Module):
    """g: the next latent, the reward, and logits for the discounts −1, 0 and 1.

    With `memory`, the state of an LSTM, the reward is read through it: the value prefix.
    """

    body: nn.Module
    reward_size: int

    @nn.compact
    def __call__(
        self, latent: Array, action: Array, memory: PyTree
    ) -> tuple[Array, Array, Array, PyTree]:
        latent, features = self.body(latent, action)
        discount = _output("discount", 3, features)
        if memory is not None:
            cell = nn.OptimizedLSTMCell(
                memory[0].shape[-1], recurrent_kernel_init=nn.initializers.lecun_normal()
            )
            memory, features = cell(memory, features.reshape(len(features), -1))
        return latent, _output("reward", self.reward_size, features), discount, memory


class Prediction(nn.Module):
    """f: the policy's logits and the value."""

    body: nn.Module
    num_actions: int
    value_size: int

    @nn.compact
    def __call__(self, latent: Array) -> tuple[Array, Array]:
        features = self.body(latent)
        if isinstance(features, ByPoint):
            points, features = features
            placed = _output("points", 1, points.reshape(-1, points.shape[-1])).reshape(
                len(points), -1
            )
            others = _output("policy", self.num_actions - placed.shape[1], features)
            policy = jnp.concatenate([placed, others], -1)
        else:
            policy = _output("policy", self.num_actions, features)
        return policy, _output("value", self.value_size, features)


class Projector(nn.Module):
    """EfficientZero's projector and predictor, for the consistency loss."""

    width: int

    @nn.compact
    def __call__(self, latent: Array) -> tuple[Array, Array]:
        """The unit projection, and a unit guess at the projection of the real next latent."""
        hidden = nn.relu(nn.LayerNorm()(nn.Dense(self.width)(latent.reshape(len(latent), -1))))
        projection = nn.Dense(self.width)(hidden)
        guess = nn.Dense(self.width)(MLP(max(1, self.width // 2), 1)(projection))
        return _unit(projection), _unit(guess)


def _unit(x: Array) -> Array:
    return x / jnp.sqrt(jnp.sum(x * x, -1, keepdims=True) + 1e-8)
