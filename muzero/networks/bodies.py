"""The built-in layers of h, g and f, for vectors and for images."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from muzero.config.settings import Network
from muzero.envs.spaces import image_axes
from muzero.networks.convolution import Convolution
from muzero.networks.glimpses import Glimpses
from muzero.types import Observation

LARGEST_MAP = 16  # Anything wider is halved first, or quartered from four times this width.
GATE_GAIN = 5  # The gates learn this much faster than other weights.


def normalise(latent: Array, kind: str) -> Array:
    if kind == "layer":
        return nn.LayerNorm(use_bias=False, use_scale=False)(latent)
    low, high = latent.min(-1, keepdims=True), latent.max(-1, keepdims=True)
    return (latent - low) / jnp.maximum(high - low, 1e-5)


def sort_parts(observation: Observation, history: int) -> tuple[list[Array], list[Array]]:
    """The images, as [B, rows, columns, frames × channels], and all else as [B, features]."""
    images, vectors = [], []
    for part in jax.tree.leaves(observation):
        if plane := image_axes(part.shape[2 if history > 1 else 1 :]):
            part = jnp.moveaxis(part, plane, (1, 2))
            images.append(part.reshape(*part.shape[:3], -1))
        else:
            vectors.append(part.reshape(len(part), -1))
    return images, vectors


class MLP(nn.Module):
    width: int
    layers: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for _ in range(self.layers):
            x = nn.relu(nn.Dense(self.width)(x))
        return x


class Encoder(nn.Module):
    """Images go to convolutions or glimpses, and all else to an MLP."""

    settings: Network
    history: int = 1

    @nn.compact
    def __call__(self, observation: Observation) -> Array:
        images, vectors = sort_parts(observation, self.history)
        features = [self._look(part).reshape(len(part), -1) for part in images]
        if vectors:
            features.append(MLP(self.settings.hidden, 2)(jnp.concatenate(vectors, -1)))
        # A random bias keeps the latent of an all-zero observation off the norm's singularity.
        to_latent = nn.Dense(self.settings.latent, bias_init=nn.initializers.normal(0.02))
        return normalise(to_latent(jnp.concatenate(features, -1)), self.settings.latent_norm)

    def _look(self, images: Array) -> Array:
        while (side := min(images.shape[1:3])) > LARGEST_MAP:
            stride = 4 if side >= 4 * LARGEST_MAP else 2
            images = nn.relu(Convolution(self.settings.channels[0], size=4, stride=stride)(images))
        if self.settings.glimpse:
            settings = self.settings
            return Glimpses(settings.glimpse, settings.latent, settings.glimpse_objects)(images)
        for channels in self.settings.channels:
            images = nn.relu(Convolution(channels, size=min(3, *images.shape[1:3]))(images))
        return images


class Residual(nn.Module):
    """Gives the next latent, and the features from which the reward is read.

    Search needs the differences between actions, which a one-hot beside a wide latent is slow to
    teach. So the action enters with as much weight as the whole latent, and gates the features too.
    """

    settings: Network

    @nn.compact
    def __call__(self, latent: Array, action: Array) -> tuple[Array, Array]:
        mlp = MLP(self.settings.hidden, self.settings.layers)
        features = mlp(jnp.concatenate([latent, action * self.settings.latent**0.5], -1))
        gate = self.param("gate", nn.initializers.normal(0.1), (action.shape[1], features.shape[1]))
        features *= 1 + GATE_GAIN * (action @ gate)
        change = nn.Dense(self.settings.latent)(features)
        return normalise(latent + change, self.settings.latent_norm), features
