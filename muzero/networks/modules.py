"""Representation h, dynamics g and prediction f: a body each, with its output layers."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from muzero.errors import UsageError
from muzero.networks.boards import BoardDynamics, BoardFeatures, Planes
from muzero.networks.bodies import MLP, Encoder, Residual
from muzero.go.networks import GoEncoder, GoFeatures
from muzero.networks.heads import ByPoint
from muzero.networks.maps import MapDynamics, MapEncoder, MapFeatures
from muzero.config.settings import Network
from muzero.envs.spaces import Spec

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

    def completed(self, settings: Network, spec: Spec) -> tuple[nn.Module, nn.Module, nn.Module]:
        if settings.kind == "residual":
            return MapEncoder(settings, spec.history), MapDynamics(settings), MapFeatures(settings)
        if settings.kind == "go":
            if not spec.is_go:
                raise UsageError("network.kind 'go' is for pgx's Go alone. Choose 'auto'.")
            return GoEncoder(settings), MapDynamics(settings), GoFeatures(settings)
        if spec.is_board and settings.kind == "auto":
            return Planes(), BoardDynamics(settings), BoardFeatures(settings)
        return (
            self.representation or Encoder(settings, spec.history),
            self.dynamics or Residual(settings),
            self.prediction or MLP(settings.hidden, settings.layers),
        )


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
        self, latent: Array, action: Array, memory: Any
    ) -> tuple[Array, Array, Array, Any]:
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
    """EfficientZero's consistency: the negative cosine between projections, plus 1."""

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
