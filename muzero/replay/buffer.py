"""How training writes to replay and reads from it. Each device has the part for its own games."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from muzero.devices import collectives
from muzero.replay import priorities, ring
from muzero.replay.priorities import Priorities
from muzero.replay.ring import Ring
from muzero.config.settings import Config
from muzero.types import Row


class Memory(NamedTuple):
    ring: Ring
    priorities: Priorities | None


class Draw(NamedTuple):
    rows: Row  # [windows, time, ...]
    weights: Array  # [windows]: importance weights, on any scale.
    age: Array  # [windows], in steps of the whole run.


class ReplayBuffer(NamedTuple):
    config: Config
    history: int

    def create(self, row: Row) -> Memory:
        length = self.config.replay.capacity // self.config.environment.count
        ranks = priorities.create(length * len(row.final)) if self.config.replay.priority else None
        return Memory(ring.create(row, length), ranks)

    def store(self, memory: Memory, row: Row) -> Memory:
        replay, ranks = ring.add(memory.ring, row), memory.priorities
        return Memory(
            replay, ranks and priorities.admit(ranks, replay, self.config.window, self.history)
        )

    def sample(self, memory: Memory, key: Array) -> tuple[Array, Batch]:
        """This device's share of a batch, after the positions that it came from."""
        config, (replay, ranks) = self.config, memory
        count = config.optimizer.batch // config.loss.starts // collectives.size()
        if ranks:
            first = priorities.draw(ranks, key, count)
            weights = priorities.importance_weights(ranks, first, config.replay.importance)
        else:
            first = ring.draw(replay, key, count, config.window, self.history)
            weights = jnp.ones(count, jnp.float32)
        positions = ring.following(replay, first, config.window)
        rows = ring.read_stacked(replay, positions, self.history)
        return positions, Draw(rows, weights, ring.age(replay, first) * collectives.size())

    def rank(self, ranks: Priorities, positions: Array, errors: Array) -> Priorities:
        starts = positions[:, : self.config.loss.starts].ravel()
        return priorities.update(ranks, starts, errors, self.config.replay.priority)
