"""The one loop that plays episodes: for scores, matches, recordings and the report.

Every episode that begins is played to its end. Taking the first to finish would favour short ones.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.devices.keys import key_from
from muzero.envs.base import Boards, Env, environment_faults, raise_first
from muzero.types import Key, Params, PyTree

STRIDE = 64  # Moves in one compiled call.
HASH = 16_777_619  # FNV's prime.


class Lanes(NamedTuple):
    """A batch of episodes under way, in NumPy or JAX. A return is that of whoever moved first."""

    boards: Boards
    faults: dict[str, Array]
    playing: Array
    capped: Array
    lengths: Array
    returns: Array
    side: Array  # 1 while it is the first mover's turn, else −1.
    traces: Array  # A hash of the actions and rewards.

    @classmethod
    def begin(cls, boards: Boards, playing: PyTree) -> Lanes:
        starts = (False, np.int32(0), np.float32(0), np.float32(1), np.uint32(1))
        counts: PyTree = (np.full(playing.shape, start) for start in starts)
        return cls(boards, environment_faults(boards.timestep), playing, *counts)

    def after(self, actions: Array, boards: Boards, max_steps: int) -> Lanes:
        seen, moved = boards.timestep, self.playing & (actions >= 0)
        faults, lengths = environment_faults(seen), self.lengths + moved
        at_cap = moved & (lengths == max_steps)
        mark = actions.astype("uint32") + seen.reward.view("uint32")
        return Lanes(
            boards,
            faults={name: self.faults[name] | faults[name] for name in faults},
            playing=moved & ~seen.final & ~at_cap,
            capped=self.capped | (at_cap & ~(seen.final & (seen.discount == 0))),
            lengths=lengths,
            returns=self.returns + moved * self.side * seen.reward,
            side=self.side - 2 * self.side * (seen.discount < 0),
            traces=self.traces + moved * (self.traces * (HASH - 1) + mark),
        )


class Outcomes(NamedTuple):
    """Of every episode so far."""

    returns: np.ndarray
    capped: np.ndarray
    traces: np.ndarray


# Actions count from 0. A negative one gives its episode up.
type Policy = Callable[[Params, PyTree, Lanes], PyTree]


class EpisodeLoop:
    """A policy that `is_pure` is compiled together with an environment written in JAX."""

    def __init__(self, env: Env, policy: Policy, max_steps: int, *, is_pure: bool = False) -> None:
        self._env, self._policy, self._max_steps = env, policy, max_steps
        self._is_fused = is_pure and env.rules is not None
        self._stride, self._renew = jax.jit(self._moves), jax.jit(self._renewed)

    def play(
        self,
        params: Params,
        count: int,
        seed: tuple[int, ...],
        *,
        lanes: int | None = None,
        variation: tuple[int, ...] = (),
    ) -> Generator[tuple[Lanes, Outcomes, int]]:
        """Yields at the start and after each move or stride, with how many episodes are over.

        The `seed` decides the first boards, and with the `variation` all that follows. When a
        lane's episode ends, the next takes its place.
        """
        begun = size = min(count, lanes or count)
        outcomes = Outcomes(*(np.zeros(count, kind) for kind in (np.float32, bool, np.uint32)))
        in_lane, move, keys = np.arange(size), 0, partial(key_for, *seed, *variation)
        now = self._begin(key_for(*seed), np.ones(size, bool))
        try:
            while True:
                raise_first(now.faults)
                playing, is_real = np.asarray(now.playing), in_lane >= 0
                for name, results in outcomes._asdict().items():
                    results[in_lane[is_real]] = np.asarray(getattr(now, name))[is_real]
                yield now, outcomes, begun - int(playing.sum())
                free = np.flatnonzero(~playing)[: count - begun]
                if len(free) and (self._is_fused or not playing.any()):
                    in_lane[~playing] = -1
                    in_lane[free], begun = begun + np.arange(len(free)), begun + len(free)
                    now = self._refill(now, keys(move, begun), np.isin(np.arange(size), free))
                elif not playing.any():
                    return
                if self._is_fused:
                    now, move = self._stride(params, keys(move), now), move + STRIDE
                else:
                    now, move = self._move(params, keys(move), now), move + 1
        finally:
            self._env.close(now.boards.episodes)

    def compile(self, params: Params, key: jax.ShapeDtypeStruct, boards: Boards) -> None:
        """Does ahead of time what the first `play` would, from the shapes of its arguments."""
        playing = np.ones(boards.timestep.final.shape, bool)
        self._stride.lower(params, key, jax.eval_shape(Lanes.begin, boards, playing)).compile()

    def _begin(self, key: Key, playing: np.ndarray) -> Lanes:
        episodes, seen = self._env.reset(key, len(playing))
        return Lanes.begin(Boards(episodes, jax.device_get(seen)), playing)

    def _refill(self, now: Lanes, key: Key, free: np.ndarray) -> Lanes:
        if self._is_fused:
            return self._renew(now, key, free)
        self._env.close(now.boards.episodes)
        return self._begin(key, free)

    def _renewed(self, now: Lanes, key: Key, free: np.ndarray) -> Lanes:
        def chosen(new: Array, old: Array) -> Array:
            return jax.vmap(jnp.where)(free, new, old) if old.ndim else new | old

        return jax.tree.map(chosen, Lanes.begin(self._env.reset(key, len(free)), free), now)

    def _move(self, params: Params, key: Key, now: Lanes) -> Lanes:
        actions = self._policy(params, key, now)
        boards = self._env.step(now.boards.episodes, actions.clip(0), key)
        if not self._is_fused:
            boards = boards._replace(timestep=jax.device_get(boards.timestep))
        return now.after(actions, boards, self._max_steps)

    def _moves(self, params: Params, key: Key, now: Lanes) -> Lanes:
        def move(carry: tuple[Array, Lanes]) -> tuple[Array, Lanes]:
            return carry[0] + 1, self._move(params, jax.random.fold_in(key, carry[0]), carry[1])

        start = (jnp.int32(0), now)
        return jax.lax.while_loop(lambda x: x[1].playing.any() & (x[0] < STRIDE), move, start)[1]


def key_for(*entropy: int) -> np.ndarray:
    return key_from(len(entropy), *entropy)
