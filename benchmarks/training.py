"""Training's frames per second, and where the time goes.

    python -m benchmarks.training [CONFIG] [key=value ...]

The whole step is timed as it really runs. Each part is then compiled and timed alone, so the parts
need not add up to the whole.
"""

import sys
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np
from jax import Array

from benchmarks.output import Row, show
from benchmarks.timing import TICKS, Training, median_seconds
from muzero import config as configs
from muzero.envs.compiled import CompiledEnv
from muzero.training.state import State
from muzero.training.trainer import Trainer


def measure(training: Training) -> Row:
    config, trainer, env = training.config, training.driver.trainer, training.driver.env
    count, schedule = config.environment.count, training.schedule
    training.run_to(config.replay.warmup + 2 * count * config.window)
    whole = median_seconds(training.advance, budget=3) / TICKS
    decision = jax.jit(trainer.act)(training.state, schedule)
    updates = count * config.optimizer.updates_per_step

    def search(state: State, key: Array) -> tuple[State, Any]:
        return state, trainer.act(state._replace(key=state.key + key), schedule)

    def store(state: State, key: Array) -> tuple[State, Any]:
        return trainer.record(state, decision, state.timestep)._replace(owed=state.owed), None

    def environment(state: State, key: Array) -> tuple[State, Any]:
        assert isinstance(env, CompiledEnv)
        episodes, timestep = env.step(state.episodes, decision.action, key)
        return state._replace(episodes=episodes, timestep=timestep), None

    if isinstance(env, CompiledEnv):
        stepping = _seconds_each(training, environment)
    else:
        batch, actions = cast(Any, env).open(count), np.asarray(decision.action)
        batch.reset(0)
        stepping = median_seconds(lambda: batch.step(actions))
    sampling = sampling_seconds(training)
    return {
        "env": config.env,
        "environments": count,
        "frames_per_second": count / whole,
        "step_ms": whole * 1e3,
        "environment_ms": stepping * 1e3,
        "search_ms": _seconds_each(training, search) * 1e3,
        "replay_ms": (_seconds_each(training, store) + updates * sampling) * 1e3,
        "learning_ms": updates * (update_seconds(training) - sampling) * 1e3,
    }


def _trainer(training: Training) -> Trainer:
    if not isinstance(training.driver.trainer, Trainer):
        raise SystemExit("This times replay and the loss, which Dyna has not. See benchmarks.dyna.")
    return training.driver.trainer


def sampling_seconds(training: Training) -> float:
    sample = _trainer(training).buffer.sample
    return _seconds_each(training, lambda state, key: (state, sample(state.buffer, key)))


def update_seconds(training: Training) -> float:
    """Its sampling included."""

    def update(state: State, key: Array) -> tuple[State, Any]:
        learner = _trainer(training).update(state, training.schedule, state.learner)
        return state._replace(learner=learner), None

    return _seconds_each(training, update)


def _seconds_each(training: Training, part: Callable[[State, Array], tuple[State, Any]]) -> float:
    def guarded(state: State, key: Array) -> tuple[State, Any]:
        # The barrier stops XLA from lifting out of the loop what a real run does at every step.
        return part(*jax.lax.optimization_barrier((state, key)))

    repeated = jax.jit(lambda state, keys: jax.lax.scan(guarded, state, keys), donate_argnums=0)
    keys = jax.random.split(jax.random.PRNGKey(0), TICKS)

    def call() -> Any:
        training.state, outputs = repeated(training.state, keys)
        return training.state, outputs

    return median_seconds(call, budget=0.5) / TICKS


if __name__ == "__main__":
    name, *settings = sys.argv[1:] or ["minatar_breakout"]
    show("Training", [measure(Training(configs.read(name, configs.parse_overrides(settings))))])
