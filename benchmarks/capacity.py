"""The time of an update as replay grows tenfold and a hundredfold.

    python -m benchmarks.capacity [CONFIG] [key=value ...]

Replay is marked as full instead of being played full, so draws range over all of its memory.
"""

import sys
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.output import Row, show
from benchmarks.timing import Training
from benchmarks.training import sampling_seconds, update_seconds
from muzero import config as configs
from muzero.replay import priorities

CAPACITIES = (10_240, 102_400, 1_024_000)


def measure(name: str, overrides: Mapping[str, Any], capacity: int) -> Row:
    training = Training(configs.read(name, {**overrides, "replay.capacity": capacity}))
    state = training.state
    learner, replay = state.learner, state.replay._replace(written=jnp.int32(capacity))
    if learner.priorities:
        equal = priorities.assign(learner.priorities, jnp.arange(capacity), jnp.ones(capacity))
        learner = learner._replace(priorities=equal)
    training.state = state._replace(learner=learner, replay=replay)
    return {
        "capacity": capacity,
        "replay_MB": sum(leaf.nbytes for leaf in jax.tree.leaves(replay.rows)) / 1e6,
        "sampling_ms": sampling_seconds(training) * 1e3,
        "update_ms": update_seconds(training) * 1e3,
    }


if __name__ == "__main__":
    name, *settings = sys.argv[1:] or ["minatar_breakout"]
    overrides = configs.parse_overrides(settings)
    show("Capacity", [measure(name, overrides, capacity) for capacity in CAPACITIES])
