"""Environments that run on the host, behind Gymnasium's vector interface."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, cast

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from jax import Array

from muzero.config.settings import Environment
from muzero.envs.base import Boards, Env
from muzero.envs.gymnasium_envs import try_out, vectorise
from muzero.envs.history import push
from muzero.envs.spaces import Field, Spec
from muzero.errors import UsageError, blaming_the_environment
from muzero.types import Key, Observation, PyTree, Timestep

# Roughly the least memory that one instance takes.
BYTES_IN_PROCESS, BYTES_OF_A_WORKER = 10**4, 3 * 10**7


class HostedEnv(Env):
    """Opens batches of one kind of environment."""

    may_mask = True

    def __init__(
        self,
        vectorise: Callable[[int], VectorEnv],
        observations: spaces.Space,
        actions: spaces.Discrete,
        settings: Environment,
    ) -> None:
        self._vectorise, self._settings = vectorise, settings
        self.bytes_each = BYTES_IN_PROCESS + BYTES_OF_A_WORKER * settings.workers
        layout = layout_of(_frame_space(observations, actions, settings))
        self.spec = Spec(layout, int(actions.n), int(actions.start), settings.history)

    def reset(self, key: Key, count: int) -> Boards:
        with ExitStack() as on_failure:
            batch = on_failure.enter_context(closing(self.open(count)))
            boards = Boards(batch, batch.reset(*key.tolist()))
            on_failure.pop_all()
        return boards

    def step(self, episodes: HostedBatch, actions: Array, key: Key) -> Boards:
        return Boards(episodes, episodes.step(actions))

    def close(self, episodes: HostedBatch) -> None:
        episodes.close()

    def blank(self, count: int) -> Timestep:
        legal = jnp.ones((count, self.spec.num_actions), bool) if self.may_mask else None
        zeros = jnp.zeros(count, jnp.float32)
        return Timestep(self.spec.blank(count, jnp), legal, zeros, zeros, jnp.ones(count, bool))

    def vector(self, count: int) -> VectorEnv:
        """Gives observations as the agent takes them."""
        envs = self._vectorise(count)
        remembers = self._settings.history > 1 or self._settings.last_action
        return _History(envs, self._settings) if remembers else envs

    def open(self, count: int) -> HostedBatch:
        with blaming_the_environment():
            return HostedBatch(self.vector(count), self.spec, self.may_mask)


class HostedBatch:
    state = None  # The environments keep their own.

    def __init__(self, envs: VectorEnv, spec: Spec, may_mask: bool) -> None:
        self._envs, self._spec, self._may_mask = envs, spec, may_mask

    def reset(self, *entropy: int) -> Timestep:
        """Seeds every environment differently, and differently for each `entropy`."""
        count = self._envs.num_envs
        seeds: Any = np.random.SeedSequence(entropy).generate_state(count).tolist()
        with blaming_the_environment():
            observation, info = self._envs.reset(seed=seeds)
        never = np.zeros(count, bool)
        return self._timestep((observation, np.zeros(count), never, never, info))

    def step(self, actions: jax.Array | np.ndarray) -> Timestep:
        own_actions = self._spec.actions.decode(np.asarray(actions))
        with blaming_the_environment():
            return self._timestep(self._envs.step(own_actions))

    def screen(self) -> np.ndarray | None:
        """The first environment's own picture, if it can draw one."""
        env = getattr(self._envs.unwrapped, "envs", [None])[0]
        if env is None or "rgb_array" not in env.metadata.get("render_modes", ()):
            return None
        env.unwrapped.render_mode = "rgb_array"  # A factory need not take it as an argument.
        with blaming_the_environment():
            return np.asarray(env.unwrapped.render(), np.uint8)

    def close(self) -> None:
        self._envs.close()

    def _timestep(self, step: tuple[PyTree, ...]) -> Timestep:
        observation, reward, terminated, truncated, info = step
        final, actions = terminated | truncated, self._spec.num_actions
        legal: PyTree = np.ones((len(final), actions), bool) if self._may_mask else None
        if "action_mask" in info:
            legal = info["action_mask"] | (final | ~info["_action_mask"])[:, None]
        observation = jax.tree.map(
            lambda field, array: array.astype(field.dtype), self._spec.observation, observation
        )
        discount = np.float32(1) - (terminated | info.get("life_lost", False))
        return Timestep(observation, legal, reward.astype(np.float32), discount, final)


def adapt(
    sample: gymnasium.Env, factory: Callable[[], gymnasium.Env], settings: Environment
) -> Env:
    with closing(sample):
        layout_of(space := sample.observation_space)  # Refuses one before the trial stumbles on it.
        actions = try_out(sample)
    return HostedEnv(partial(vectorise, factory, space, settings), space, actions, settings)


class _History(VectorWrapper):
    """Adds the last action to each observation, and stacks the latest, as the settings say."""

    def __init__(self, envs: VectorEnv, settings: Environment) -> None:
        super().__init__(envs)
        self._settings = settings
        self._actions = cast(spaces.Discrete, envs.single_action_space)
        space = _frame_space(envs.single_observation_space, self._actions, settings)
        if settings.history > 1:
            space = batch_space(space, settings.history)
        self.single_observation_space = space
        self.observation_space = batch_space(space, envs.num_envs)

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._stack, self._over = None, np.zeros(self.num_envs, bool)
        return self._see(observation, np.zeros(self.num_envs, int), ~self._over), info

    def step(
        self, actions: np.ndarray
    ) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict]:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        begins, self._over = self._over, terminated | truncated
        return self._see(observation, actions, begins), reward, terminated, truncated, info

    def _see(self, frame: PyTree, actions: np.ndarray, begins: np.ndarray) -> PyTree:
        if self._settings.last_action:
            choices = self._actions.start + np.arange(self._actions.n)
            taken = (np.asarray(actions)[:, None] == choices) & ~begins[:, None]
            frame = (frame, taken.astype(np.int8))
        if self._settings.history == 1:
            return frame
        self._stack = push(self._stack, frame, begins, self._settings.history, np)
        return self._stack


def _frame_space(
    observations: spaces.Space, actions: spaces.Discrete, settings: Environment
) -> spaces.Space:
    if not settings.last_action:
        return observations
    return spaces.Tuple([observations, spaces.MultiBinary(int(actions.n))])


def layout_of(space: spaces.Space) -> PyTree:
    if isinstance(space, spaces.Dict):
        return {key: layout_of(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(layout_of(part) for part in space)
    if isinstance(space, spaces.Discrete):
        return Field((), "int32", int(space.n), int(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return Field(
            space.shape, "int32", int(space.nvec.max()), tuple(space.start.ravel().tolist())
        )
    if isinstance(space, spaces.MultiBinary):
        return Field(space.shape, "bool")
    if isinstance(space, spaces.Box):
        dtype = np.dtype(space.dtype)
        pixels = dtype == np.uint8 and bool(np.all(space.high == 255))
        return Field(space.shape, "float32" if dtype.itemsize > 4 else dtype.name, pixels=pixels)
    raise UsageError(
        f"muzero cannot read the observation space {space}. "
        "Use Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
    )
