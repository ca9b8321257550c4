"""The running mean and variance of observations, by which the model standardises them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from muzero.devices import collectives
from muzero.envs.spaces import LARGEST_READING
from muzero.types import Observation


def update(moments: Any, frames: Observation, batches: Array) -> Any:
    """Folds in the latest of so many equal batches. Each leaf is [2, ...], or None if not kept."""
    share = 1 / batches

    def fold(new: Array, old: Array | None) -> Array | None:
        if old is None:
            return None
        new = new.astype(jnp.float32).clip(-LARGEST_READING, LARGEST_READING)
        # Measured from one of the frames, a constant has a variance of exactly 0.
        origin = collectives.largest(new[0])
        centre = collectives.mean((new - origin).mean(0))
        gap, spread = origin + centre - old[0], collectives.mean(((new - origin - centre) ** 2).mean(0))
        variance = (1 - share) * (old[1] + share * gap * gap) + share * spread
        return jnp.stack([old[0] + share * gap, variance])

    return jax.tree.map(fold, frames, moments)
