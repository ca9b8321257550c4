"""Takes a trainer through its environments, on the run's devices."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path

import jax
import numpy as np
from jax import Array

from muzero.devices import collectives
from muzero.devices.keys import seed_halves, seed_key
from muzero.devices.mesh import WHOLE, DeviceMesh
from muzero.envs.base import Boards, Env, environment_faults
from muzero.envs.compiled import CompiledEnv
from muzero.replay import priorities
from muzero.storage import checkpoints
from muzero.training import metrics
from muzero.training.state import Learning, Schedule, State, state_specs
from muzero.types import Decision, Line, PyTree

PLAYED_OUT = 4  # One game in this many ignores `search.decided`.
SCHEDULE = Schedule(np.float32(0), np.float32(0))
COUNT = np.int32(0)
UNOPTIMISED = {"xla_backend_optimization_level": 0}  # For what runs only once.


def compiled(
    pool: Executor, function: jax.stages.Wrapped, *arguments: PyTree
) -> Future[Callable[..., PyTree]]:
    """Traces now, and compiles in the background while the next function is traced."""
    return pool.submit(function.lower(*arguments).compile)


class Driver:
    """`advance` takes at most `ticks` steps of all environments, and stops at `until` steps.

    Where the calls divide a run makes no difference to it.
    """

    def __init__(self, trainer: Learning, env: Env, mesh: DeviceMesh) -> None:
        self.trainer, self.env, self.mesh, self.replay_mesh = trainer, env, mesh, mesh
        self.specs, self._seed = state_specs(trainer.config), seed_halves(trainer.config.seed)
        self._init = self._once(self.first_state)
        self.abstract_state: State = shapes(self._init.trace(self._seed).out_info)
        self.shardings: State = mesh.shardings(self.specs, self.abstract_state)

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
        return self._regrouped(state, self.replay_mesh.size, 1).with_metrics(None)

    def restore(self, checkpoint: Path, unlogged: Line | None = None) -> tuple[State, float]:
        like, shardings = self.abstract_state.with_metrics(None), self.shardings.with_metrics(None)
        if sum_tree := like.learner.priorities:
            size = int(np.prod(like.replay.shape))
            sum_tree = jax.eval_shape(lambda: priorities.create(size))
            like = like.with_priorities(sum_tree)
            shardings = shardings.with_priorities(self.replay_mesh.shardings(WHOLE, sum_tree))
        state, seconds = checkpoints.restore(checkpoint, like, shardings)
        state = state.with_metrics(metrics.empty(self.abstract_state.learner.metrics, unlogged))
        return self._regrouped(state, 1, self.replay_mesh.size), seconds

    def _once(self, make: Callable[[Array], State]) -> jax.stages.Wrapped:
        return self.mesh.jit(make, (WHOLE,), self.specs, compiler_options=UNOPTIMISED)

    def _regrouped(self, state: State, before: int, after: int) -> State:
        if not state.learner.priorities or before == after:
            return state
        whole = self.replay_mesh.shardings(WHOLE)
        placed = self.shardings.learner.priorities if after > 1 else whole
        regroup = jax.jit(priorities.regroup, static_argnums=(1, 2, 3), out_shardings=placed)
        return state.with_priorities(
            regroup(state.learner.priorities, state.replay.shape, before, after)
        )

    # What each device does, with its own environments.

    def first_state(self, seed: Array) -> State:
        count = self.trainer.config.environment.count // collectives.size()
        key = seed_key(seed)
        if not self.env.rules:
            return self.trainer.init(key, Boards(None, self.env.blank(count)))
        env_key, key = jax.random.split(key)
        state = self.trainer.init(key, self.env.reset(collectives.own(env_key), count))
        faults = environment_faults(state.timestep)
        return state.with_metrics(metrics.note(state.learner.metrics, faults))

    def move(self, state: State, decision: Decision) -> Boards:
        """Steps a compiled environment."""
        assert isinstance(self.env, CompiledEnv)
        key = state.key_for("environment", state.replay.written)
        episodes, timestep = self.env.step(state.episodes, decision.action, key)
        if (limit := self.trainer.config.search.decided) and self.env.spec.players == 2:
            # Some go on, or the agent would never learn how a won game is finished.
            may_stop = ~state.timestep.final & (np.arange(len(decision.value)) % PLAYED_OUT > 0)
            return self.env.cut_off(episodes, timestep, may_stop & (abs(decision.value) > limit))
        return Boards(episodes, timestep)


class CompiledDriver(Driver):
    """Acting, search, replay and learning run in one compiled loop."""

    env: CompiledEnv

    def loop(self) -> jax.stages.Wrapped:
        """A function of `advance`'s arguments. It works in place, so replay is never copied."""
        specs = self.specs
        return self.mesh.jit(self._loop, (specs, WHOLE, WHOLE, WHOLE), specs, donate_argnums=0)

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


def shapes(tree: PyTree) -> PyTree:
    """Without their devices."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree)
