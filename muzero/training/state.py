"""The one pytree that holds a run, whatever the algorithm."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from muzero.config.settings import Config
from muzero.devices import collectives
from muzero.devices.mesh import SPLIT, SPLIT_SECOND, WHOLE
from muzero.envs.base import Boards
from muzero.models.base import Model
from muzero.objectives.scales import RewardStatistics
from muzero.replay import priorities
from muzero.replay.buffer import Replay
from muzero.replay.ring import Ring
from muzero.training import metrics
from muzero.types import Decision, Params, PyTree, Timestep


class Learner(NamedTuple):
    """All that an update changes."""

    params: Params
    target: PyTree  # A moving average of the networks.
    optimizer: PyTree
    priorities: priorities.Priorities | None
    updates: Array
    metrics: metrics.Metrics


class Rivals(NamedTuple):
    """The agents of the latest evaluations, newest first."""

    params: tuple[Params, ...]
    ratings: PyTree


class State(NamedTuple):
    """All that a run needs to go on."""

    learner: Learner
    replay: PyTree  # A ring, or the like. Its `written` counts steps of the whole batch.
    rewards: PyTree
    episodes: PyTree  # A compiled environment's state; None for one on the host.
    timestep: Timestep  # What the agent acts on next.
    score: Array  # [environments]: the return of each episode so far, or a game's length.
    steps: Array
    owed: Array  # Updates earned by steps and not yet made.
    key: Array  # Never changes: each use folds in its purpose and a counter.
    champion: Params | None = None  # The parameters that play, if not the trained ones.
    rivals: Rivals | None = None  # Only in a game for two.

    @classmethod
    def first(
        cls, learner: Learner, replay: PyTree, rewards: PyTree, boards: Boards, key: Array
    ) -> State:
        score = jnp.zeros(len(boards.timestep.final), jnp.float32)
        steps, owed = jnp.int32(0), jnp.float32(0)
        return cls(learner, replay, rewards, *boards, score, steps, owed, key)

    def count_step(self, decision: Decision, timestep: Timestep, outcome: str) -> State:
        """An episode's `outcome` is its "return" or its "game_length"."""
        moved = ~self.timestep.final
        score = jnp.where(moved, self.score + (timestep.reward if outcome == "return" else 1), 0)
        counted = metrics.add_step(self.learner.metrics, moved, decision, timestep)
        ended = {outcome: (jnp.sum(score * timestep.final), timestep.final.sum())}
        steps = self.steps + collectives.total(moved.sum(dtype=jnp.int32))
        state = self._replace(timestep=timestep, score=score, steps=steps)
        return state.with_metrics(metrics.add(counted, ended))

    @property
    def agent(self) -> Params:
        """The parameters that play, and that the run leaves behind."""
        return self.champion or self.learner.params

    @property
    def buffer(self) -> Replay:
        return Replay(self.replay, self.learner.priorities)

    def with_buffer(self, buffer: Replay) -> State:
        return self.with_priorities(buffer.priorities)._replace(replay=buffer.ring)

    def with_rows(self, rows: PyTree) -> State:
        return self._replace(replay=self.replay._replace(rows=rows))

    def with_priorities(self, sum_tree: PyTree) -> State:
        return self._replace(learner=self.learner._replace(priorities=sum_tree))

    def with_metrics(self, counted: PyTree) -> State:
        return self._replace(learner=self.learner._replace(metrics=counted))

    def begun_with(self, params: Params) -> State:
        """Every part that holds the first parameters holds these instead."""
        return self._replace(
            learner=self.learner._replace(params=copied(params), target=copied(params["networks"])),
            champion=self.champion and copied(params),
            rivals=self.rivals
            and self.rivals._replace(params=tuple(copied(params) for _ in self.rivals.params)),
        )

    def key_for(self, purpose: str, counter: Array) -> Array:
        return _key_for(self.key, purpose, counter)


def copied(params: Params) -> Params:
    """The training step overwrites its arrays in place, so no two parts may share one."""
    return jax.tree.map(np.array, params)


def on_own_device(params: Params) -> Params:
    """Each process evaluates on its first."""
    return jax.device_put(copied(params))


def learning_keys(key: Array, update: Array) -> Array:
    """From a state's key: one to draw the update's batch, and one to build its targets."""
    return jax.random.split(_key_for(key, "learn", update))


def _key_for(key: Array, purpose: str, counter: Array) -> Array:
    stream = ("act", "environment", "learn").index(purpose)
    return collectives.own(jax.random.fold_in(key[stream], counter))


def state_specs(config: Config) -> State:
    """Devices split whatever belongs to an environment. Each has a copy of the rest."""
    whole: Any = WHOLE
    split: Any = SPLIT
    sum_tree = priorities.Priorities(split, whole) if config.replay.priority else whole
    return State(
        Learner(whole, whole, whole, sum_tree, whole, whole),
        replay=Ring(SPLIT_SECOND, whole),
        rewards=RewardStatistics(whole, whole, split, whole),
        **dict.fromkeys(("episodes", "timestep", "score"), split),
        **dict.fromkeys(("steps", "owed", "key", "champion", "rivals"), whole),
    )


class Schedule(NamedTuple):
    """How far through its budget a run is. An argument, so a new budget needs no compilation."""

    per_step: ArrayLike  # 1 / steps, or 0 when schedules follow the clock.
    by_clock: ArrayLike

    def progress(self, state: State) -> Array:
        return jnp.minimum(state.steps * self.per_step + self.by_clock, 1)


class Learning(Protocol):
    """A trainer: pure functions of one state, written for one device."""

    ADVICE: str  # For when what it learns does not fit in memory, with a `{}` for the size.
    config: Config

    @property
    def model(self) -> Model: ...
    def init(self, key: Array, boards: Boards) -> State: ...
    def act(self, state: State, schedule: Schedule) -> Decision: ...
    def record(self, state: State, decision: Decision, timestep: Timestep) -> State: ...
    def learn(self, state: State, schedule: Schedule) -> State: ...
