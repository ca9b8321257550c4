"""How long an Atari run would take, from a few of its steps. Needs the extra `atari`.

python -m benchmarks.atari_speed [CONFIG] [key=value ...]
"""

import sys
import time
from collections.abc import Mapping
from typing import Any

import jax

from benchmarks.output import Row, show
from benchmarks.timing import Training, median_seconds, peak_megabytes
from muzero import config as configs


def measure(preset: str, overrides: Mapping[str, Any], seconds: float = 10) -> Row:
    config = configs.read(preset, {"replay.warmup": 0, **overrides})
    start = time.perf_counter()
    training = Training(config)
    compiled = time.perf_counter()
    while not training.state.learner.updates:
        training.advance(ticks=1)
    # Enough steps of all environments for each lap to hold an update.
    ticks = max(1, round(1 / (config.environment.count * config.optimizer.updates_per_step)))
    speed = (
        ticks * config.environment.count / median_seconds(lambda: training.advance(ticks), seconds)
    )
    return {
        "preset": preset,
        "device": jax.devices()[0].device_kind,
        "batch": config.optimizer.batch,
        "start_s": compiled - start,
        "steps_per_second": speed,
        "whole_run_minutes": config.steps / speed / 60,
        "peak_MB": peak_megabytes(),
    }


if __name__ == "__main__":
    name, *settings = sys.argv[1:] or ["atari_100k"]
    show("Atari", [measure(name, configs.parse_overrides(settings))])
