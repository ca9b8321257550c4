"""Drives a run from Python, a step at a time, where its environments or replay are on the host."""

from concurrent.futures import Executor
from typing import TYPE_CHECKING, cast

import jax
import numpy as np

from muzero.devices.mesh import SPLIT, WHOLE, DeviceMesh
from muzero.envs.base import Env
from muzero.training.drivers import SCHEDULE, Driver, compiled, shapes
from muzero.training.host_replay import HostReplay, without_replay
from muzero.training.state import Learning, Schedule, State
from muzero.training.trainer import Trainer
from muzero.types import Decision, PyTree, Timestep

if TYPE_CHECKING:
    from muzero.envs.hosted import HostedBatch, HostedEnv


class SteppedDriver(Driver):
    """The devices learn while Python steps each process's share of the environments."""

    def __init__(self, trainer: Learning, env: Env, mesh: DeviceMesh) -> None:
        super().__init__(trainer, env, mesh)
        self._count = trainer.config.environment.count // jax.process_count()
        self._batch: HostedBatch | None = None
        self._host: HostReplay | None = None
        self._fresh: Timestep | None = None

    def open(self) -> None:
        if not (self._batch or self.env.rules):
            self._batch = cast("HostedEnv", self.env).open(self._count)

    def keep_replay_on_host(self) -> None:
        assert isinstance(self.trainer, Trainer)
        self._host = host = HostReplay(self.trainer, self.mesh, self.first_state)
        self.replay_mesh, self.specs = host.mesh, without_replay(self.specs)
        self.abstract_state = self.abstract_state.with_buffer(host.abstract)
        self.shardings = self.shardings.with_buffer(host.shardings)
        self._init = self._once(lambda seed: without_replay(self.first_state(seed)))

    def parts(self) -> dict[str, tuple[PyTree, ...]]:
        """Each function that runs on the devices, followed by the shapes of its arguments."""
        jit, specs = self.mesh.jit, self.specs
        state = without_replay(self.abstract_state) if self._host else self.abstract_state
        act = jit(self._act, (specs, WHOLE), (SPLIT, WHOLE))
        decision = shapes(act.eval_shape(state, SCHEDULE)[0])
        record = jit(self._record, (specs, SPLIT, SPLIT), (specs, SPLIT), donate_argnums=0)
        learn = jit(self.trainer.learn, (specs, WHOLE), specs, donate_argnums=0)
        seen = None if self.env.rules else state.timestep
        parts = {"act": (act, state, SCHEDULE), "record": (record, state, decision, seen)}
        return parts if self._host else {"learn": (learn, state, SCHEDULE)} | parts

    def compile(self, pool: Executor) -> None:
        self._compiled = {name: compiled(pool, *part) for name, part in self.parts().items()}

    def start(self, restored: State | None) -> State:
        """Episodes on the host cannot be saved, so those under way are cut off and begun anew."""
        state = super().start(restored)
        if self._host and not restored:
            state = state.with_buffer(self._host.create(self._seed))
        self.open()
        if not self._batch:
            return state
        process = (jax.process_index(),) if jax.process_count() > 1 else ()
        self._fresh = self._batch.reset(self.trainer.config.seed, int(state.steps), *process)
        cut_off = self.mesh.from_host(np.ones(self._count, bool))
        return state._replace(timestep=state.timestep._replace(final=cut_off))

    def advance(self, state: State, schedule: Schedule, ticks: int, until: int) -> State:
        act, record = self._compiled["act"].result(), self._compiled["record"].result()
        learn = self._host.learn if self._host else self._compiled["learn"].result()
        state, timestep = self._host.take(state) if self._host else state, None
        for _ in range(ticks):
            decision, steps = act(state, schedule)
            if int(steps) >= until:
                break
            actions = self.mesh.to_host(decision.action)
            state = learn(state, schedule)
            if self._batch:
                timestep = self.mesh.from_host(self._fresh or self._batch.step(actions))
                self._fresh = None
            state, row = record(state, decision, timestep)
            if self._host:
                self._host.store(row)
        return self._host.give_back(state) if self._host else state

    def close(self) -> None:
        if self._batch:
            self._batch.close()

    def _act(self, state: State, schedule: Schedule) -> tuple[Decision, jax.Array]:
        return self.trainer.act(state, schedule), state.steps

    def _record(
        self, state: State, decision: Decision, seen: Timestep | None
    ) -> tuple[State, PyTree]:
        episodes, timestep = (None, seen) if seen else self.move(state, decision)
        row = self._host and self._host.trainer.row(
            state.episodes, state.timestep, decision, timestep
        )
        return self.trainer.record(state, decision, timestep)._replace(episodes=episodes), row
