"""How a network's outputs stand for a number. A head knows its own loss and prediction."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

EPSILON = 0.001


class ByPoint(NamedTuple):
    """Features for f, where the first actions are the points of a board, by rows."""

    points: Array  # [batch, rows, columns, channels]: each gives its own action's logit.
    whole: Array  # Gives the other logits, and the value.


def squash(x: Array) -> Array:
    """sign(x)(√(|x| + 1) − 1) + εx, arranged so that float32 loses nothing near 0."""
    return x / (jnp.sqrt(jnp.abs(x) + 1) + 1) + EPSILON * x


def unsquash(y: Array) -> Array:
    slope = 1 + 2 * EPSILON
    root = 2 / (slope + jnp.sqrt(slope**2 + 4 * EPSILON * jnp.abs(y)))
    return y * root * (jnp.abs(y) * root + 2)


def two_hot(x: Array, bins: np.ndarray) -> Array:
    """Shares each number between its two nearest bins, which are evenly spaced."""
    distance = jnp.abs(jnp.clip(x, bins[0], bins[-1])[..., None] - bins)
    return jnp.maximum(0, 1 - distance / (bins[1] - bins[0]))


@dataclass(frozen=True)
class Categorical:
    """A distribution over `size` bins of the squashed number, from −support to +support."""

    size: int
    support: float

    @property
    def bins(self) -> np.ndarray:
        return np.linspace(-self.support, self.support, self.size, dtype=np.float32)

    @property
    def limit(self) -> Array:
        return unsquash(jnp.float32(self.support))

    def predict(self, logits: Array) -> Array:
        return unsquash(jnp.matmul(jax.nn.softmax(logits), self.bins, precision="highest"))

    def loss(self, logits: Array, target: Array) -> Array:
        return -jnp.sum(two_hot(squash(target), self.bins) * jax.nn.log_softmax(logits), -1)


@dataclass(frozen=True)
class Regression:
    """The number itself, under squared error."""

    size = 1
    limit = math.inf

    def predict(self, output: Array) -> Array:
        return output[..., 0]

    def loss(self, output: Array, target: Array) -> Array:
        return (self.predict(output) - target) ** 2


def scalar_head(bins: int, support: float) -> Categorical | Regression:
    return Categorical(bins, support) if bins > 1 else Regression()
