"""Residual networks whose latent is a small map, as in EfficientZero."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from muzero.config.settings import Network
from muzero.errors import UsageError
from muzero.networks.bodies import sort_parts
from muzero.networks.convolution import Convolution
from muzero.types import Observation

LARGEST_MAP = 11  # Anything wider is halved: 96 pixels become 6.
READOUT_CHANNELS = 16


def _layer(x: Array, channels: int, stride: int = 1) -> Array:
    """A padded 3×3 convolution, normalised over the whole map."""
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return nn.GroupNorm(num_groups=1)(Convolution(channels, stride=stride)(padded))


def _blocks(x: Array, count: int) -> Array:
    for _ in range(count):
        x = nn.relu(x + _layer(nn.relu(_layer(x, x.shape[-1])), x.shape[-1]))
    return x


def _bounded(latent: Array) -> Array:
    """Without this the latent would grow with every imagined step."""
    return nn.GroupNorm(num_groups=1, use_bias=False, use_scale=False)(latent)


def _read_out(latent: Array, width: int) -> Array:
    thin = nn.relu(nn.Dense(READOUT_CHANNELS)(latent)).reshape(len(latent), -1)
    return nn.relu(nn.LayerNorm()(nn.Dense(width)(thin)))


class MapEncoder(nn.Module):
    """Halves the image until it is small, with a residual block at each size."""

    settings: Network
    history: int = 1

    @nn.compact
    def __call__(self, observation: Observation) -> Array:
        images, vectors = sort_parts(observation, self.history)
        if len(images) != 1:
            raise UsageError(
                f"network.kind 'residual' needs one image in an observation, and this has "
                f"{len(images)}. Choose 'auto'."
            )
        x, channels = images[0], self.settings.latent // 2
        while min(x.shape[1:3]) > 2 * LARGEST_MAP:
            x, channels = _blocks(nn.relu(_layer(x, channels, 2)), 1), self.settings.latent
        x = _layer(x, self.settings.latent, 2 if min(x.shape[1:3]) > LARGEST_MAP else 1)
        if vectors:
            x += nn.Dense(self.settings.latent)(jnp.concatenate(vectors, -1))[:, None, None]
        return _bounded(_blocks(nn.relu(x), self.settings.layers))


class MapDynamics(nn.Module):
    settings: Network

    @nn.compact
    def __call__(self, latent: Array, action: Array) -> tuple[Array, Array]:
        acted = latent + nn.Dense(self.settings.latent, use_bias=False)(action)[:, None, None]
        latent = nn.relu(latent + _layer(acted, self.settings.latent))
        latent = _bounded(_blocks(latent, self.settings.layers))
        return latent, _read_out(latent, self.settings.hidden)


class MapFeatures(nn.Module):
    settings: Network

    @nn.compact
    def __call__(self, latent: Array) -> Array:
        return _read_out(_blocks(latent, self.settings.layers), self.settings.hidden)
