"""Environments written in JAX, which are compiled into the training step."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from muzero.config.settings import Environment
from muzero.devices.jax_settings import lenient
from muzero.devices.keys import abstract_key
from muzero.envs.base import Boards, Env
from muzero.envs.history import push
from muzero.envs.rules import NativeEnv, Rules, is_for_two, legal_in, move, plain
from muzero.envs.spaces import Field, Spec
from muzero.errors import UsageError
from muzero.types import Count, Key, PyTree, Scalar, Timestep


class Episode(NamedTuple):
    state: PyTree
    steps: Array
    over: Array
    frames: PyTree = None  # The latest observations, if the agent sees more than one.


class CompiledEnv(Env):
    """Runs a batch of a native environment, with resets and an optional cap on episodes."""

    rules: Rules

    def __init__(self, env: NativeEnv, settings: Environment) -> None:
        self._env, self._settings, self.rules = env, settings, Rules(env)
        players = 2 if is_for_two(env) else 1
        if players == 2 and (settings.history > 1 or settings.last_action or settings.clip_rewards):
            raise UsageError(
                "environment.history, last_action and clip_rewards are not for games for two. "
                "Leave them out."
            )
        _, first = jax.eval_shape(lambda key: self.reset(key, settings.count), abstract_key())
        if first.legal is not None and first.legal.shape[1:] != (env.num_actions,):
            raise UsageError(
                f"The environment has {env.num_actions} actions, but its mask of legal actions "
                f"has the shape {first.legal.shape[1:]}."
            )
        axes = 2 if settings.history > 1 else 1
        layout = jax.tree.map(lambda x: Field(x.shape[axes:], x.dtype.name), first.observation)
        if hasattr(env, "num_observations"):
            layout = _numbered(layout, env.num_observations, settings.last_action)
        self.spec = Spec(layout, int(env.num_actions), history=settings.history, players=players)

    def settled(self) -> CompiledEnv:
        env: Any = self._env
        return CompiledEnv(env.settled(), self._settings) if hasattr(env, "settled") else self

    @partial(jax.jit, static_argnums=(0, 2))
    @lenient()
    def reset(self, key: Key, count: int) -> Boards:
        """The state of `count` episodes, which is to be passed to `step`, and what they show."""
        episodes, timestep = jax.vmap(self._reset)(jax.random.split(key, count))
        first = self._remember(episodes, episodes, timestep)
        # Types are those after a step, as a reset may give 0 where a step gives 0.5.
        settled = jax.eval_shape(self.step, first.episodes, episodes.steps, key)
        return jax.tree.map(lambda x, like: x.astype(like.dtype), first, settled)

    @partial(jax.jit, static_argnums=0)
    @lenient()
    def step(self, episodes: Episode, actions: Array, key: Key) -> Boards:
        keys = jax.random.split(key, len(actions))
        return self._remember(episodes, *jax.vmap(self._step)(episodes, actions, keys))

    def cut_off(self, episodes: Episode, timestep: Timestep, which: Array) -> Boards:
        """Ends these episodes where they stand, as a time limit would."""
        over = episodes.over | which
        return Boards(episodes._replace(over=over), timestep._replace(final=over))

    def _remember(self, before: Episode, after: Episode, timestep: Timestep) -> Boards:
        if self._settings.history == 1:
            return Boards(after, timestep)
        frames = push(before.frames, timestep.observation, before.over, self._settings.history, jnp)
        return Boards(after._replace(frames=frames), timestep._replace(observation=frames))

    def _reset(self, key: Array) -> Boards:
        return self._begin(self._env.reset(key))

    def _begin(self, state: PyTree) -> Boards:
        return self._arrive(state, -1, 0, reward=0, discount=1, over=False)

    def _step(self, episode: Episode, action: Array, key: Array) -> Boards:
        # One key serves both branches, as only one of them is kept.
        state, reward, discount, truncated = move(self._env, episode.state, action, key)
        steps = episode.steps + 1
        over = jnp.logical_or(discount == 0, truncated)
        if self._settings.max_steps:
            over |= steps >= self._settings.max_steps
        moved = self._arrive(state, action, steps, reward, discount, over)
        restart = getattr(self._env, "restart", lambda state, key: self._env.reset(key))
        anew = self._begin(restart(episode.state, key))
        return jax.tree.map(lambda a, b: jnp.where(episode.over, a, b), anew, moved)

    def _arrive(
        self,
        state: PyTree,
        action: Count,
        steps: Count,
        reward: Scalar,
        discount: Scalar,
        over: ArrayLike,
    ) -> Boards:
        if (legal := legal_in(self._env, state)) is not None:
            legal |= over
        # Nothing acts on what an episode shows once it has terminated.
        frame = jax.tree.map(lambda x: _finite(x, discount == 0), plain(self._env.observe(state)))
        if self._settings.last_action:
            frame = (frame, action == jnp.arange(self._env.num_actions))
        timestep = Timestep(
            frame, legal, jnp.float32(reward), jnp.float32(discount), jnp.bool_(over)
        )
        return Boards(Episode(state, jnp.int32(steps), timestep.final), timestep)


def _finite(array: Array, is_forgiven: ArrayLike) -> Array:
    if not jnp.issubdtype(array.dtype, jnp.inexact):
        return array
    return jnp.where(is_forgiven & ~jnp.isfinite(array), 0, array)


def _numbered(layout: PyTree, count: int, has_action: bool) -> PyTree:
    seen = layout[0] if has_action else layout
    if isinstance(seen, Field) and seen.shape == () and "int" in seen.dtype:
        seen = Field((), seen.dtype, int(count))
    return (seen, layout[1]) if has_action else seen
