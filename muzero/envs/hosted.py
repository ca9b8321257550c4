"""Gymnasium environments, which run in Python on the host."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from muzero.errors import RunError, UsageError, describe
from muzero.spaces import Field, Spec
from muzero.types import Timestep


def make_registered(name: str) -> gymnasium.Env:
    try:
        return gymnasium.make(name, disable_env_checker=True)
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise UsageError(f"Gymnasium cannot make {name!r}: {error}") from None


class HostedEnv:
    """Opens batches of one kind of Gymnasium environment, of which `sample` is an instance."""

    def __init__(
        self, factory: Callable[[], gymnasium.Env], sample: gymnasium.Env, max_steps: int
    ) -> None:
        actions = sample.action_space
        if not isinstance(actions, spaces.Discrete):
            kind = "continuous" if isinstance(actions, spaces.Box) else "not a single choice"
            raise UsageError(
                f"The action space {actions} is {kind}, and muzero needs a Discrete one. "
                "Wrap the environment, for example in gymnasium.wrappers.DiscretizeAction."
            )
        self._factory, self._max_steps = factory, max_steps
        self.spec = Spec(_layout(sample.observation_space), int(actions.n), int(actions.start))
        # One step shows most mistakes, before anything has been compiled.
        trial = _Tidy(sample)
        legal = trial.reset(seed=0)[1].get("action_mask", [True])
        trial.step(actions.start + np.argmax(legal))

    def blank(self, count: int) -> Timestep:
        """The end of an episode that never began."""
        zeros, legal = np.zeros(count, np.float32), np.ones((count, self.spec.num_actions), bool)
        arrays: Any = (self.spec.blank(count), legal, zeros, zeros, np.ones(count, bool))
        return Timestep(*arrays)

    def open(self, count: int) -> "HostedBatch":
        def make() -> gymnasium.Env:
            env = _Tidy(self._factory())
            return gymnasium.wrappers.TimeLimit(env, self._max_steps) if self._max_steps else env

        # Gymnasium's reset on the next step is the convention of `Timestep`.
        mode = gymnasium.vector.AutoresetMode.NEXT_STEP
        with _blaming_the_environment():
            envs = gymnasium.vector.SyncVectorEnv([make] * count, autoreset_mode=mode)
        if len({id(env.unwrapped) for env in envs.envs}) < count:
            raise UsageError("The environment's factory must make a new environment on each call.")
        return HostedBatch(envs, self.spec)


class _Tidy(gymnasium.Wrapper):
    """Gives only what can be batched: observations in their space's types, and the action mask."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return _cast(self.observation_space, observation), self._mask(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation, reward = _cast(self.observation_space, observation), np.asarray(reward).item()
        return observation, reward, bool(terminated), bool(truncated), self._mask(info)

    def _mask(self, info: dict) -> dict:
        if "action_mask" not in info:
            return {}
        mask = np.asarray(info["action_mask"], bool)
        if mask.shape != (cast(spaces.Discrete, self.action_space).n,):
            raise ValueError(f"an action_mask of shape {mask.shape} for {self.action_space}")
        return {"action_mask": mask}


def _cast(space: spaces.Space, observation: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _cast(part, observation[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_cast(*pair) for pair in zip(space, observation, strict=True))
    array = np.asarray(observation, space.dtype)
    # Environments often stray outside a Box, which does no harm.
    if array.shape != space.shape or not (isinstance(space, spaces.Box) or array in space):
        raise ValueError(
            f"an observation {array.ravel()[:8]} of shape {array.shape} is not in {space}"
        )
    return array


class HostedBatch:
    def __init__(self, envs: gymnasium.vector.VectorEnv, spec: Spec) -> None:
        self._envs, self._spec = envs, spec

    def reset(self, *entropy: int) -> Timestep:
        """Seeds every environment differently, and differently for each `entropy`."""
        count = self._envs.num_envs
        seeds = np.random.SeedSequence(entropy).generate_state(count).tolist()
        with _blaming_the_environment():
            observation, info = self._envs.reset(seed=seeds)
        never = np.zeros(count, bool)
        return self._timestep(observation, np.zeros(count), never, never, info)

    def step(self, actions: jax.Array | np.ndarray) -> Timestep:
        own_actions = np.asarray(actions) + self._spec.first_action
        with _blaming_the_environment():
            return self._timestep(*self._envs.step(own_actions))

    def close(self) -> None:
        self._envs.close()

    def _timestep(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Timestep:
        final = terminated | truncated
        legal: Any = np.ones((len(final), self._spec.num_actions), bool)
        if "action_mask" in info:
            legal = info["action_mask"] | (final | ~info["_action_mask"])[:, None]
        observation = jax.tree.map(
            lambda field, array: array.astype(field.dtype), self._spec.observation, observation
        )
        discount = (~terminated).astype(np.float32)
        return Timestep(observation, legal, reward.astype(np.float32), discount, final)


@contextmanager
def _blaming_the_environment() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RunError(f"The environment raised {describe(error)}") from error


def _layout(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _layout(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_layout(part) for part in space)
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
