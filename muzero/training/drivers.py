"""Takes a trainer through its environments, on the run's devices."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from muzero.devices import collectives
from muzero.envs import registry
from muzero.envs.compiled import CompiledEnv
from muzero.envs.faults import environment_faults
from muzero.devices.keys import seed_halves, seed_key
from muzero.replay import priorities
from muzero.storage import checkpoints
from muzero.training import metrics
from muzero.algorithms.dyna.trainer import DynaTrainer
from muzero.devices.mesh import WHOLE, DeviceMesh
from muzero.training.state import Schedule, State, state_specs
from muzero.training.trainer import Trainer
from muzero.types import Decision, Timestep

PLAYED_OUT = 4  # One game in this many ignores `search.decided`.
SCHEDULE = Schedule(np.float32(0), np.float32(0))
COUNT = np.int32(0)
UNOPTIMISED = {"xla_backend_optimization_level": 0}  # For what runs only once.


def compiled(pool: Executor, function: Any, *arguments: Any) -> Future[Callable[..., Any]]:
    """Traces now, and compiles in the background while the next function is traced."""
    return pool.submit(function.lower(*arguments).compile)


class Driver:
    """`advance` takes at most `ticks` steps of all environments, and stops at `until` steps.

    Where the calls divide a run makes no difference to it.
    """

    def __init__(self, trainer: Trainer | DynaTrainer, env: registry.Env, layout: DeviceMesh) -> None:
        self.trainer, self.env, self.layout, self.replay_layout = trainer, env, layout, layout
        self.specs, self._seed = state_specs(trainer.config), seed_halves(trainer.config.seed)
        self._init = layout.jit(
            self.first_state, (WHOLE,), self.specs, compiler_options=UNOPTIMISED
        )
        self.abstract_state: State = shapes(self._init.eval_shape(self._seed))
        self.shardings: State = layout.shardings(self.specs, self.abstract_state)

    def open(self) -> None:
        """Makes the environments that live on the host."""

    def compile(self, pool: Executor) -> None:
        raise NotImplementedError

    def start(self, restored: State | None) -> State:
        return restored or self._init(self._seed)

    def advance(self, state: State, schedule: Schedule, ticks: int, until: int) -> State:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def to_store(self, state: State) -> State:
        """Without metrics, and with priorities as one device keeps them, so that any can resume."""
        return self._regrouped(state, self.replay_layout.size, 1).with_metrics(None)

    def restore(self, checkpoint: Path) -> tuple[State, float]:
        like, shardings = self.abstract_state.with_metrics(None), self.shardings.with_metrics(None)
        if ranks := like.learner.priorities:
            size = int(np.prod(like.replay.shape))
            ranks = jax.eval_shape(lambda: priorities.create(size))
            like = like.with_priorities(ranks)
            shardings = shardings.with_priorities(self.replay_layout.shardings(WHOLE, ranks))
        state, seconds = checkpoints.restore(checkpoint, like, shardings)
        state = state.with_metrics(metrics.empty(self.abstract_state.learner.metrics))
        return self._regrouped(state, 1, self.replay_layout.size), seconds

    def _regrouped(self, state: State, before: int, after: int) -> State:
        if not state.learner.priorities or before == after:
            return state
        placed = (
            self.shardings.learner.priorities if after > 1 else self.replay_layout.shardings(WHOLE)
        )
        regroup = jax.jit(priorities.regroup, static_argnums=(1, 2, 3), out_shardings=placed)
        return state.with_priorities(
            regroup(state.learner.priorities, state.replay.shape, before, after)
        )

    # What each device does, with its own environments.

    def first_state(self, seed: Array) -> State:
        count, key = (
            self.trainer.config.environment.count // collectives.size(),
            seed_key(seed),
        )
        if not isinstance(self.env, CompiledEnv):
            return self.trainer.init(key, None, self.env.blank(count))
        env_key, key = jax.random.split(key)
        episodes, timestep = self.env.reset(collectives.own(env_key), count)
        state = self.trainer.init(key, episodes, timestep)
        counted = metrics.note(state.learner.metrics, environment_faults(timestep))
        return state._replace(learner=state.learner._replace(metrics=counted))

    def move(self, state: State, decision: Decision) -> tuple[Any, Timestep]:
        """Steps a compiled environment."""
        assert isinstance(self.env, CompiledEnv)
        key = state.key_for("environment", state.replay.written)
        episodes, timestep = self.env.step(state.episodes, decision.action, key)
        if (limit := self.trainer.config.search.decided) and self.env.spec.players == 2:
            # Some go on, or the agent would never learn how a won game is finished.
            may_stop = ~state.timestep.final & (np.arange(len(decision.value)) % PLAYED_OUT > 0)
            return self.env.cut_off(episodes, timestep, may_stop & (abs(decision.value) > limit))
        return episodes, timestep


class CompiledDriver(Driver):
    """Acting, search, replay and learning run in one compiled loop."""

    env: CompiledEnv

    def loop(self) -> Any:
        """A function of `advance`'s arguments. It works in place, so replay is never copied."""
        specs = self.specs
        return self.layout.jit(self._loop, (specs, WHOLE, WHOLE, WHOLE), specs, donate_argnums=0)

    def compile(self, pool: Executor) -> None:
        self._compiled = compiled(pool, self.loop(), self.abstract_state, SCHEDULE, COUNT, COUNT)

    def advance(self, state: State, schedule: Schedule, ticks: int, until: int) -> State:
        return self._compiled.result()(state, schedule, np.int32(ticks), np.int32(until))

    def tick(self, state: State, schedule: Schedule) -> State:
        decision = self.trainer.act(state, schedule)
        episodes, timestep = self.move(state, decision)
        state = self.trainer.record(state, decision, timestep)._replace(episodes=episodes)
        return self.trainer.learn(state, schedule)

    def _loop(self, state: State, schedule: Schedule, ticks: Array, until: Array) -> State:
        last = state.replay.written + ticks
        return jax.lax.while_loop(
            lambda state: (state.replay.written < last) & (state.steps < until),
            lambda state: self.tick(state, schedule),
            state,
        )


def shapes(tree: Any) -> Any:
    """Without their devices."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree)
