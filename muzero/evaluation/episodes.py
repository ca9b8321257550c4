"""Plays a batch of episodes at once, in either kind of environment."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.envs.compiled import CompiledEnv
from muzero.envs.faults import environment_faults
from muzero.devices.keys import abstract_key
from muzero.types import Params, Timestep

if TYPE_CHECKING:
    from muzero.envs.hosted import HostedEnv

STEPS_PER_CALL = 64
LANES = 128
HASH = 1_099_511_628_211  # FNV's prime.

Policy = Callable[[Params, Array, Timestep], Array]  # Actions count from 0.


class Games(NamedTuple):
    """A batch of episodes under way. Its arrays are NumPy's or JAX's, as the environment's are."""

    timestep: Timestep
    steps: Any  # Of the batch.
    lengths: Any  # Of each episode.
    score: Any
    playing: Any
    capped: Any
    faults: dict[str, Any]
    traces: Any = None  # On the host: a hash of each episode's actions and rewards.

    @classmethod
    def begin(cls, timestep: Timestep) -> Games:
        playing = np.ones(timestep.final.shape, bool)
        lengths, score = (np.zeros(playing.shape, kind) for kind in (np.int32, np.float32))
        faults = environment_faults(timestep)
        return cls(timestep, np.int32(0), lengths, score, playing, ~playing, faults)

    def after(self, timestep: Timestep, max_steps: int) -> Games:
        faults, lengths = environment_faults(timestep), self.lengths + self.playing
        at_cap = self.playing & (lengths == max_steps)
        return Games(
            timestep,
            self.steps + 1,
            lengths,
            score=self.score + timestep.reward * self.playing,
            playing=self.playing & ~timestep.final & ~at_cap,
            capped=self.capped | (at_cap & ~(timestep.final & (timestep.discount == 0))),
            faults={name: self.faults[name] | faults[name] for name in faults},
        )


class HostedRound:
    def __init__(self, env: HostedEnv, policy: Policy, count: int, max_steps: int) -> None:
        self._env, self._count, self._max_steps = env, count, max_steps
        self._choose = jax.jit(
            lambda params, key, step, seen: policy(params, jax.random.fold_in(key, step), seen)
        )

    def compile(self, params: Params) -> None:
        seen = jax.eval_shape(lambda: self._env.blank(self._count))
        self._choose.lower(params, abstract_key(), np.int32(0), seen).compile()

    def play(self, params: Params, key: np.ndarray) -> Generator[Games]:
        with closing(self._env.open(self._count)) as batch:
            games = Games.begin(batch.reset(*key.tolist()))
            traces = np.zeros(self._count, np.uint64)
            while True:
                actions = np.asarray(self._choose(params, key, games.steps, games.timestep))
                seen = batch.step(actions)
                for part in (actions, seen.reward.view(np.uint32)):
                    traces = np.where(
                        games.playing, traces * HASH + part.astype(np.uint64) + 1, traces
                    )
                games = games.after(seen, self._max_steps)
                yield games._replace(traces=traces)


class CompiledRound:
    """Plays `count` episodes in `LANES` at most. When one ends, the next takes its lane."""

    def __init__(self, env: CompiledEnv, policy: Policy, count: int, max_steps: int) -> None:
        self._env, self._policy, self._count, self._max_steps = env, policy, count, max_steps
        self._lanes, self._renew = min(count, LANES), jax.jit(self._renewed)
        self._begin, self._advance = jax.jit(self._first), jax.jit(self._steps)

    def compile(self, params: Params) -> None:
        self._advance.lower(
            params, abstract_key(), self._begin.lower(abstract_key()).compile().out_info
        ).compile()

    def play(self, params: Params, key: np.ndarray) -> Generator[Games]:
        state, begun, in_lane = self._begin(key), self._lanes, np.arange(self._lanes)
        score, playing = np.zeros(self._count, np.float32), np.ones(self._count, bool)
        capped = ~playing
        while True:
            state = self._advance(params, key, state)
            games = state[1]
            score[in_lane], playing[in_lane] = games.score, games.playing
            capped[in_lane] = games.capped
            yield games._replace(score=score, playing=playing, capped=capped)
            if len(free := np.flatnonzero(~playing[in_lane])[: self._count - begun]):
                state = self._renew(key, state, np.isin(np.arange(self._lanes), free))
                in_lane[free], begun = begun + np.arange(len(free)), begun + len(free)

    def _renewed(self, key: Array, state: tuple[Any, Games], free: Array) -> tuple[Any, Games]:
        fresh = self._first(jax.random.fold_in(jax.random.fold_in(key, 2), state[1].steps))
        episodes, games = jax.tree.map(
            lambda new, old: jax.vmap(jnp.where)(free, new, old) if old.ndim else old, fresh, state
        )
        faults = jax.tree.map(jnp.logical_or, games.faults, fresh[1].faults)
        return episodes, games._replace(faults=faults)

    def _first(self, key: Array) -> tuple[Any, Games]:
        episodes, timestep = self._env.reset(key, self._lanes)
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
            return episodes, games.after(timestep, self._max_steps)

        return jax.lax.while_loop(
            lambda state: state[1].playing.any() & (state[1].steps < last), step, state
        )
