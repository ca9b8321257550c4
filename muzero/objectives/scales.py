"""The running figures that make one recipe fit any scale. They are kept in the parameters.

The networks see rewards in a "reward_unit" and observations by their "moments". Search weighs
values by the "value_error".
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from muzero.devices import collectives
from muzero.devices.jax_settings import lenient
from muzero.envs.spaces import LARGEST_READING
from muzero.models.networked import Networked
from muzero.objectives.loss import Report
from muzero.types import Observation, Params, PyTree, Row, Scalar

VALUE_ERROR_RATE = 0.01


class RewardStatistics(NamedTuple):
    nonzero: Array  # How many rewards have not been 0.
    mean_square: Array  # Of those.
    recent: Array  # [environments]: each episode's discounted sum, looking back.
    largest: Array  # The largest such sum in size, which stands in for the largest value.

    @classmethod
    def create(cls, environments: int) -> RewardStatistics:
        zero = jnp.float32(0)
        return cls(jnp.int32(0), zero, jnp.full(environments, zero), zero)

    def after(self, reward: Array, final: Array, discount: float) -> RewardStatistics:
        new, squares = collectives.total((jnp.sum(reward != 0, dtype="int32"), jnp.sum(reward**2)))
        count, recent = self.nonzero + new, discount * self.recent + reward
        mean_square = self.mean_square + (squares - new * self.mean_square) / jnp.maximum(count, 1)
        largest = jnp.maximum(self.largest, collectives.largest(jnp.abs(recent).max()))
        return RewardStatistics(count, mean_square, jnp.where(final, 0, recent), largest)

    def unit(self, limit: Scalar) -> Array:
        """The typical reward, or more if values would come near the `limit` of the value head."""
        size = jnp.maximum(jnp.sqrt(self.mean_square), 1.5 * self.largest / limit)
        return jnp.where(size > 0, size, 1)


type Scales = tuple[RewardStatistics, Array]  # With the number of rows seen.


@lenient()
def update(
    model: Networked, params: Params, seen: Scales | None, row: Row, report: Report | None = None
) -> tuple[Params, Scales]:
    """For a loop of your own: call it with each new row, and the loss's latest report if any.

    `seen` is None at first, and then what the last call gave.
    """
    rewards, rows = seen or (RewardStatistics.create(len(row.final)), jnp.int32(0))
    rewards = rewards.after(row.reward, row.final, model.config.discount)
    params = after_step(model, params, rewards, row.observation, rows + 1)
    return after_update(params, report) if report else params, (rewards, rows + 1)


def after_step(
    model: Networked, params: Params, rewards: RewardStatistics, frames: Observation, rows: Array
) -> Params:
    """An agent that is being fine-tuned keeps the scales that its networks are used to."""
    config = model.config
    if config.network.scale_rewards and not config.start_from:
        params = params | {"reward_unit": rewards.unit(model.value_head.limit)}
    if config.network.standardise and not config.start_from:
        params = params | {"moments": moments_after(params["moments"], frames, rows)}
    return params


def after_update(params: Params, report: Report) -> Params:
    summed, counted = collectives.total((report.value_error[0].sum(), report.playing[0].sum()))
    error, before = summed / jnp.maximum(counted, 1), params["value_error"]
    return params | {"value_error": optax.incremental_update(error, before, VALUE_ERROR_RATE)}


def moments_after(moments: PyTree, frames: Observation, batches: Array) -> PyTree:
    """Folds in the latest of so many equal batches. Each leaf is [2, ...], or None if not kept."""
    share, mean = 1 / batches, collectives.mean

    def fold(new: Array, old: Array | None) -> Array | None:
        if old is None:
            return None
        new = new.astype(jnp.float32).clip(-LARGEST_READING, LARGEST_READING)
        # Measured from one of the frames, a constant has a variance of exactly 0.
        origin = collectives.largest(new[0])
        centre = mean((new - origin).mean(0))
        gap, spread = origin + centre - old[0], mean(((new - origin - centre) ** 2).mean(0))
        variance = (1 - share) * (old[1] + share * gap * gap) + share * spread
        return jnp.stack([old[0] + share * gap, variance])

    return jax.tree.map(fold, frames, moments)
