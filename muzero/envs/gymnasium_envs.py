"""Batches Gymnasium environments. Worker processes import this, so it does without JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from muzero.envs.workers import Workers
from muzero.errors import UsageError
from muzero.settings import Environment

Factory = Callable[[], gymnasium.Env]


def make_registered(name: str, /, **kwargs: Any) -> gymnasium.Env:
    try:
        return gymnasium.make(name, **{"disable_env_checker": True, **kwargs})
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        cause = f"Write atari:{name}." if name.startswith("ALE/") else error
        raise UsageError(f"Gymnasium cannot make {name!r}: {cause}") from None


def try_out(env: gymnasium.Env) -> None:
    """One step shows most mistakes, before anything has been compiled."""
    actions = env.action_space
    if not isinstance(actions, spaces.Discrete):
        kind = "continuous" if isinstance(actions, spaces.Box) else "not a single choice"
        raise UsageError(
            f"The action space {actions} is {kind}, and muzero needs a Discrete one. "
            "Wrap the environment, for example in gymnasium.wrappers.DiscretizeAction."
        )
    trial = _Tidy(env)
    legal = trial.reset(seed=0)[1].get("action_mask", [True])
    trial.step(actions.start + np.argmax(legal))


def vectorise(factory: Factory, settings: Environment, count: int) -> VectorEnv:
    makers = [partial(_make, factory, settings.max_steps)] * count
    mode = AutoresetMode.NEXT_STEP  # The convention of `Timestep`.
    if settings.workers:
        return Workers(makers, mode)
    envs = SyncVectorEnv(makers, autoreset_mode=mode)
    if len({id(env.unwrapped) for env in envs.envs}) < count:
        raise UsageError("The environment's factory must make a new environment on each call.")
    return envs


def _make(factory: Factory, max_steps: int) -> gymnasium.Env:
    env = _Tidy(factory())
    return gymnasium.wrappers.TimeLimit(env, max_steps) if max_steps else env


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
