"""What the benchmarks of training share."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from muzero.config.settings import MAX_STEPS, Config
from muzero.training.assembly import prepare
from muzero.training.drivers import Driver
from muzero.training.state import Schedule, State

TICKS = 64


def median_seconds(call: Callable[[], Any], budget: float = 1.0) -> float:
    """After one call to warm up, times at least three more, for about `budget` seconds."""
    jax.block_until_ready(call())
    laps: list[float] = []
    while len(laps) < 3 or sum(laps) < budget:
        start = time.perf_counter()
        jax.block_until_ready(call())
        laps.append(time.perf_counter() - start)
    return statistics.median(laps)


class Training:
    """The trainer without a run folder, and so without the packages that a folder needs."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.schedule = Schedule(np.float32(1 / (config.steps or MAX_STEPS)), np.float32(0))
        self.driver: Driver = prepare(config)
        with ThreadPoolExecutor() as pool:
            self.driver.compile(pool)
            self.state: State = self.driver.start(None)

    def advance(self, ticks: int = TICKS, until: int = MAX_STEPS) -> State:
        self.state = self.driver.advance(self.state, self.schedule, ticks, until)
        return self.state

    def run_to(self, step: int) -> None:
        while int(self.state.steps) < step:
            self.advance(until=step)


def peak_megabytes() -> float:
    """The most that this process has held: on the accelerator if there is one, else on the host."""
    if device := jax.devices()[0].memory_stats():
        return device["peak_bytes_in_use"] / 1e6
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
