"""Chooses the unit in which the networks see rewards, so that their scale does not matter."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from muzero.devices import collectives


class RewardStatistics(NamedTuple):
    nonzero: Array  # How many rewards have not been 0.
    mean_square: Array  # Of those.
    recent: Array  # [environments]: each episode's discounted sum, looking back.
    largest: Array  # The largest such sum in size, which stands in for the largest value.


def create(environments: int) -> RewardStatistics:
    zero = jnp.float32(0)
    return RewardStatistics(jnp.int32(0), zero, jnp.full(environments, zero), zero)


def update(
    seen: RewardStatistics, reward: Array, final: Array, discount: float
) -> RewardStatistics:
    new, squares = collectives.total((jnp.count_nonzero(reward).astype(jnp.int32), jnp.sum(reward**2)))
    count = seen.nonzero + new
    change = (squares - new * seen.mean_square) / jnp.maximum(count, 1)
    recent = discount * seen.recent + reward
    largest = jnp.maximum(seen.largest, collectives.largest(jnp.abs(recent).max()))
    return RewardStatistics(count, seen.mean_square + change, jnp.where(final, 0, recent), largest)


def unit(seen: RewardStatistics, limit: Array | float) -> Array:
    """The typical reward, or more if values would come near the `limit` of the value head."""
    size = jnp.maximum(jnp.sqrt(seen.mean_square), 1.5 * seen.largest / limit)
    return jnp.where(size > 0, size, 1)
