"""Steps each kind of environment through the same trainer."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from muzero.dyna.model import DynaModel
from muzero.envs import registry
from muzero.envs.compiled import CompiledEnv
from muzero.envs.faults import environment_faults
from muzero.models.choice import make_model
from muzero.networks.modules import Networks
from muzero.objectives.symmetries import Symmetries
from muzero.settings import Config
from muzero.training import tally
from muzero.training.dyna import DynaTrainer
from muzero.training.state import Schedule, State
from muzero.training.trainer import Trainer
from muzero.types import Decision, Timestep

if TYPE_CHECKING:
    from muzero.envs.hosted import HostedEnv

PLAYED_OUT = 4  # One game in this many ignores `search.decided`.
_SCHEDULE = Schedule(np.float32(0), np.float32(0))
_COUNT = np.int32(0)
_UNOPTIMISED = {"xla_backend_optimization_level": 0}


def _compile(pool: Executor, function: Any, *arguments: Any) -> Future[Callable[..., Any]]:
    """Traces now, and compiles in the background while the next function is traced."""
    return pool.submit(function.lower(*arguments).compile)


class Driver:
    """`advance` takes at most `ticks` steps of all environments, and stops at `until` steps.

    Where the calls divide a run makes no difference to it.
    """

    env: registry.Env

    def __init__(self, trainer: Trainer | DynaTrainer) -> None:
        self.trainer = trainer
        self._seed = np.int32(trainer.config.seed)
        # It runs once, so optimising it would cost more than it saves.
        self._init = jax.jit(self.first_state, compiler_options=_UNOPTIMISED)
        self.abstract_state: State = self._init.eval_shape(self._seed)

    def compile(self, pool: Executor) -> None:
        raise NotImplementedError

    def start(self, restored: State | None) -> State:
        return restored or self._init(self._seed)

    def advance(self, state: State, schedule: Schedule, ticks: int, until: int) -> State:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def first_state(self, seed: Array) -> State:
        raise NotImplementedError


class CompiledDriver(Driver):
    """Acting, search, replay and learning run in one compiled loop."""

    env: CompiledEnv

    def __init__(self, trainer: Trainer | DynaTrainer, env: CompiledEnv) -> None:
        self.env = env
        super().__init__(trainer)

    def compile(self, pool: Executor) -> None:
        loop = jax.jit(self._loop, donate_argnums=0)
        self._compiled = _compile(pool, loop, self.abstract_state, _SCHEDULE, _COUNT, _COUNT)

    def advance(self, state: State, schedule: Schedule, ticks: int, until: int) -> State:
        return self._compiled.result()(state, schedule, np.int32(ticks), np.int32(until))

    def tick(self, state: State, schedule: Schedule) -> State:
        decision = self.trainer.act(state, schedule)
        key = state.key_for("environment", state.replay.written)
        episodes, timestep = self.env.step(state.episodes, decision.action, key)
        if (limit := self.trainer.config.search.decided) and self.env.spec.players == 2:
            # Some go on, or the agent would never learn how a won game is finished.
            may_stop = ~state.timestep.final & (np.arange(len(decision.value)) % PLAYED_OUT > 0)
            is_decided = may_stop & (abs(decision.value) > limit)
            episodes, timestep = self.env.cut_off(episodes, timestep, is_decided)
        state = self.trainer.record(state, decision, timestep)._replace(episodes=episodes)
        return self.trainer.learn(state, schedule)

    def _loop(self, state: State, schedule: Schedule, ticks: Array, until: Array) -> State:
        last = state.replay.written + ticks
        return jax.lax.while_loop(
            lambda state: (state.replay.written < last) & (state.steps < until),
            lambda state: self.tick(state, schedule),
            state,
        )

    def first_state(self, seed: Array) -> State:
        env_key, key = jax.random.split(jax.random.PRNGKey(seed))
        episodes, timestep = self.env.reset(env_key, self.trainer.config.environment.count)
        state = self.trainer.init(key, episodes, timestep)
        counted = tally.note(state.learner.tally, environment_faults(timestep))
        return state._replace(learner=state.learner._replace(tally=counted))


class HostedDriver(Driver):
    """Python steps the environments while the device learns."""

    env: "HostedEnv"

    def __init__(self, trainer: Trainer | DynaTrainer, env: "HostedEnv") -> None:
        self.env = env
        super().__init__(trainer)
        self._batch = env.open(trainer.config.environment.count)

    def compile(self, pool: Executor) -> None:
        trainer, state = self.trainer, self.abstract_state
        self._learn = _compile(pool, jax.jit(trainer.learn, donate_argnums=0), state, _SCHEDULE)
        act = jax.jit(trainer.act)
        self._act = _compile(pool, act, state, _SCHEDULE)
        decision: Decision = act.eval_shape(state, _SCHEDULE)
        record = jax.jit(trainer.record, donate_argnums=0)
        self._record = _compile(pool, record, state, decision, state.timestep)

    def start(self, restored: State | None) -> State:
        """Episodes on the host cannot be saved, so those under way are cut off and begun anew."""
        state = super().start(restored)
        self._fresh: Timestep | None = self._batch.reset(self.trainer.config.seed, int(state.steps))
        cut_off = jax.device_put(np.ones(len(state.score), bool))
        return state._replace(timestep=state.timestep._replace(final=cut_off))

    def advance(self, state: State, schedule: Schedule, ticks: int, until: int) -> State:
        act, learn, record = self._act.result(), self._learn.result(), self._record.result()
        steps, final = int(state.steps), np.array(state.timestep.final)
        for _ in range(ticks):
            if steps >= until:
                break
            decision = act(state, schedule)
            actions = np.asarray(decision.action)
            state = learn(state, schedule)
            timestep, self._fresh = self._fresh or self._batch.step(actions), None
            state = record(state, decision, timestep)
            steps, final = steps + np.sum(~final), np.asarray(timestep.final)
        return state

    def close(self) -> None:
        self._batch.close()

    def first_state(self, seed: Array) -> State:
        timestep = self.env.blank(self.trainer.config.environment.count)
        return self.trainer.init(jax.random.PRNGKey(seed), None, timestep)


def prepare(
    config: Config, env: registry.Factory | None = None, networks: Networks | None = None
) -> Driver:
    """Builds the parts of a run. Nothing is compiled, allocated or written."""
    made = registry.make(env or config.env, config.environment)
    model, symmetries = make_model(config, made.spec, made.rules, networks), None
    if made.rules and made.spec.players == 2 and config.loss.symmetries:
        symmetries = Symmetries.of(made.rules.env, made.spec)
    trainer = DynaTrainer(model) if isinstance(model, DynaModel) else Trainer(model, symmetries)
    if isinstance(made, CompiledEnv):
        return CompiledDriver(trainer, made)
    return HostedDriver(trainer, made)
