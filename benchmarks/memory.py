"""Peak memory as replay fills and wraps.

python -m benchmarks.memory [CONFIG] [key=value ...]
"""

import sys

import jax

from benchmarks.output import Row, show
from benchmarks.timing import Training, peak_megabytes
from muzero import config as configs


def measure(training: Training) -> list[Row]:
    replay = sum(leaf.nbytes for leaf in jax.tree.leaves(training.state.replay.rows)) / 1e6
    rows = []
    for laps in range(3):
        training.run_to(laps * training.config.replay.capacity)
        step = int(training.state.steps)
        rows.append({"step": step, "replay_MB": replay, "peak_MB": peak_megabytes()})
    return rows


if __name__ == "__main__":
    name, *settings = sys.argv[1:] or ["minatar_breakout"]
    show("Memory", measure(Training(configs.read(name, configs.parse_overrides(settings)))))
