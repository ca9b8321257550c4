"""Plays a batch of episodes at once, in either kind of environment."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax import Array

from muzero.envs.compiled import CompiledEnv
from muzero.envs.faults import environment_faults
from muzero.envs.rules import ABSTRACT_KEY
from muzero.types import Params, Timestep

if TYPE_CHECKING:
    from muzero.envs.hosted import HostedEnv

STEPS_PER_CALL = 64

Policy = Callable[[Params, Array, Timestep], Array]  # Actions count from 0.


class Games(NamedTuple):
    """A batch of episodes under way. Its arrays are NumPy's or JAX's, as the environment's are."""

    timestep: Timestep
    steps: Any
    score: Any
    playing: Any
    cut_off: Any  # Whether the latest step left the episode unfinished.
    faults: dict[str, Any]

    @classmethod
    def begin(cls, timestep: Timestep) -> "Games":
        playing = np.ones(timestep.final.shape, bool)
        zeros = np.zeros(playing.shape, np.float32)
        return cls(timestep, np.int32(0), zeros, playing, playing, environment_faults(timestep))

    def after(self, timestep: Timestep) -> "Games":
        faults = environment_faults(timestep)
        return Games(
            timestep,
            self.steps + 1,
            score=self.score + timestep.reward * self.playing,
            playing=self.playing & ~timestep.final,
            cut_off=self.playing & ~(timestep.final & (timestep.discount == 0)),
            faults={name: self.faults[name] | faults[name] for name in faults},
        )

    def go_on(self, max_steps: int) -> Any:
        return self.playing.any() & (self.steps < max_steps)


class HostedRound:
    def __init__(self, env: "HostedEnv", policy: Policy, count: int) -> None:
        self._env, self._count = env, count
        self._choose = jax.jit(
            lambda params, key, step, seen: policy(params, jax.random.fold_in(key, step), seen)
        )

    def compile(self, params: Params) -> None:
        self._choose.lower(
            params, ABSTRACT_KEY, np.int32(0), self._env.blank(self._count)
        ).compile()

    def play(self, params: Params, key: np.ndarray) -> Generator[Games]:
        with closing(self._env.open(self._count)) as batch:
            games = Games.begin(batch.reset(*key.tolist()))
            while True:
                games = games.after(
                    batch.step(self._choose(params, key, games.steps, games.timestep))
                )
                yield games


class CompiledRound:
    def __init__(self, env: CompiledEnv, policy: Policy, count: int, max_steps: int) -> None:
        self._env, self._policy, self._count, self._max_steps = env, policy, count, max_steps
        self._begin, self._advance = jax.jit(self._first), jax.jit(self._steps)

    def compile(self, params: Params) -> None:
        self._advance.lower(
            params, ABSTRACT_KEY, self._begin.lower(ABSTRACT_KEY).compile().out_info
        ).compile()

    def play(self, params: Params, key: np.ndarray) -> Generator[Games]:
        state = self._begin(key)
        while True:
            state = self._advance(params, key, state)
            yield state[1]

    def _first(self, key: Array) -> tuple[Any, Games]:
        episodes, timestep = self._env.reset(key, self._count)
        return episodes, Games.begin(timestep)

    def _steps(self, params: Params, key: Array, state: tuple[Any, Games]) -> tuple[Any, Games]:
        last = state[1].steps + STEPS_PER_CALL
        search_key, env_key = jax.random.split(jax.random.fold_in(key, 1))

        def step(state: tuple[Any, Games]) -> tuple[Any, Games]:
            episodes, games = state
            actions = self._policy(
                params, jax.random.fold_in(search_key, games.steps), games.timestep
            )
            episodes, timestep = self._env.step(
                episodes, actions, jax.random.fold_in(env_key, games.steps)
            )
            return episodes, games.after(timestep)

        return jax.lax.while_loop(
            lambda state: state[1].go_on(self._max_steps) & (state[1].steps < last), step, state
        )
