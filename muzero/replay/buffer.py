"""How training writes to replay and reads from it. Each device has the part for its own games."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from muzero.config.settings import Config
from muzero.devices import collectives
from muzero.errors import UsageError
from muzero.replay import priorities, ring
from muzero.replay.priorities import Priorities
from muzero.replay.ring import Ring
from muzero.types import Row


class Replay(NamedTuple):
    ring: Ring
    priorities: Priorities | None


class Sample(NamedTuple):
    rows: Row  # [windows, time, ...]
    weights: Array  # [windows]: importance weights, on any scale.
    age: Array  # [windows], in steps of the whole run.


MOST_POSITIONS = 2**30  # They, and sums of two of them, are counted in 32 bits.


class ReplayBuffer:
    """A sample is a `window` of rows, each with a `history` of frames."""

    def __init__(self, config: Config, window: int, history: int) -> None:
        self.config, self.window, self.history = config, window, history
        count, rows = config.environment.count, window + history - 1
        if config.replay.capacity < count * rows:
            raise UsageError(
                f"replay.capacity must be at least {count * rows:,}: a window of {rows} steps for "
                f"each of environment.count = {count} environments."
            )

    def create(self, row: Row) -> Replay:
        length = self.config.replay.capacity // self.config.environment.count
        sum_tree = (
            priorities.create(length * len(row.final)) if self.config.replay.priority else None
        )
        return Replay(ring.create(row, length), sum_tree)

    def store(self, stored: Replay, row: Row) -> Replay:
        replay, sum_tree = ring.add(stored.ring, row), stored.priorities
        return Replay(
            replay, sum_tree and priorities.admit(sum_tree, replay, self.window, self.history)
        )

    def sample(self, stored: Replay, key: Array) -> tuple[Array, Sample]:
        """This device's share of a batch, after the positions that it came from."""
        config, (replay, sum_tree) = self.config, stored
        count = config.optimizer.batch // config.loss.starts // collectives.size()
        if sum_tree:
            first = priorities.draw(sum_tree, key, count)
            weights = priorities.importance_weights(sum_tree, first, config.replay.importance)
        else:
            first = ring.draw(replay, key, count, self.window, self.history)
            weights = jnp.ones(count, jnp.float32)
        positions = ring.following(replay, first, self.window)
        rows = ring.read_stacked(replay, positions, self.history)
        return positions, Sample(rows, weights, ring.age(replay, first) * collectives.size())

    def update_priorities(
        self, sum_tree: Priorities, positions: Array, errors: Array
    ) -> Priorities:
        starts = positions[:, : self.config.loss.starts].ravel()
        return priorities.update(sum_tree, starts, errors, self.config.replay.priority)
