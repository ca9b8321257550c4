"""Batches Gymnasium environments. Worker processes import this, so it does without JAX."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from muzero.config.settings import Environment
from muzero.envs.masks import MASK_NAMES, mask_in
from muzero.envs.workers import Workers
from muzero.errors import UsageError

Factory = Callable[[], gymnasium.Env]


def registered(name: str, settings: Environment) -> Factory:
    return partial(_make_registered, name)


def _make_registered(name: str, /, **kwargs: Any) -> gymnasium.Env:
    try:
        return gymnasium.make(name, **{"disable_env_checker": True, **kwargs})
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        cause = f"Write atari:{name}." if name.startswith("ALE/") else error
        raise UsageError(f"Gymnasium cannot make {name!r}: {cause}") from None


def try_out(env: gymnasium.Env) -> spaces.Discrete:
    """One step shows most mistakes, before anything has been compiled."""
    actions = env.action_space
    if not isinstance(actions, spaces.Discrete):
        kind = "continuous" if isinstance(actions, spaces.Box) else "not a single choice"
        raise UsageError(
            f"The action space {actions} is {kind}, and muzero needs a Discrete one. "
            "Wrap the environment, for example in gymnasium.wrappers.DiscretizeAction."
        )
    trial = _Tidy(env, env.observation_space)
    legal = trial.reset(seed=0)[1].get("action_mask", [True])
    trial.step(actions.start + np.argmax(legal))
    return actions


def vectorise(
    factory: Factory, space: spaces.Space, settings: Environment, count: int
) -> VectorEnv:
    """All observe in `space`, as each instance may have bounds of its own."""
    makers = [partial(_make, factory, space, settings.max_steps)] * count
    mode = AutoresetMode.NEXT_STEP  # The convention of `Timestep`.
    if settings.workers:
        return Workers(makers, mode)
    envs = SyncVectorEnv(makers, autoreset_mode=mode)
    if len({id(env.unwrapped) for env in envs.envs}) < count:
        raise UsageError("The environment's factory must make a new environment on each call.")
    return envs


def _make(factory: Factory, space: spaces.Space, max_steps: int) -> gymnasium.Env:
    env = _Tidy(factory(), space)
    return gymnasium.wrappers.TimeLimit(env, max_steps) if max_steps else env


class _Tidy(gymnasium.Wrapper):
    """Gives only what can be batched: observations in their space's types, and the action mask."""

    def __init__(self, env: gymnasium.Env, space: spaces.Space) -> None:
        super().__init__(env)
        self.observation_space = space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._seen = _cast(self.observation_space, observation)
        self._members = [name for name in MASK_NAMES if _gives_a_mask(self.env, name)]
        return self._seen, self._mask(observation, info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        try:
            self._seen = _cast(self.observation_space, observation, must_be_finite=terminated)
        except ValueError, TypeError, LookupError:
            if not terminated:  # If it is, nothing acts on it, and the one before stands in.
                raise
        mask = {} if terminated or truncated else self._mask(observation, info)
        return self._seen, np.asarray(reward).item(), bool(terminated), bool(truncated), mask

    def _mask(self, *holders: object) -> dict:
        """What `info`, the observation and sb3-contrib's `action_masks()` all allow."""
        members = map(self.env.get_wrapper_attr, self._members)
        found = [*map(mask_in, holders), *(x() if callable(x) else x for x in members)]
        masks = [np.asarray(mask, bool) for mask in found if mask is not None]
        for mask in masks:
            if mask.shape != (cast(spaces.Discrete, self.action_space).n,):
                raise ValueError(f"an action_mask of shape {mask.shape} for {self.action_space}")
        return {"action_mask": np.all(masks, 0)} if masks else {}


def _gives_a_mask(env: gymnasium.Env, name: str) -> bool:
    """Taxi's `action_mask(state)` is a helper, which needs an argument."""
    if not env.has_wrapper_attr(name):
        return False
    member = env.get_wrapper_attr(name)
    needs = inspect.signature(member).parameters.values() if callable(member) else ()
    return all(
        x.default is not x.empty or x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD) for x in needs
    )


def _cast(space: spaces.Space, observation: Any, must_be_finite: bool = False) -> Any:
    if observation is None:
        raise ValueError("an observation is None, which only a terminated episode's last may be")
    if isinstance(space, spaces.Dict):
        return {key: _cast(part, observation[key], must_be_finite) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        pairs = zip(space, observation, strict=True)
        return tuple(_cast(*pair, must_be_finite) for pair in pairs)
    array = given = np.asarray(observation)
    if given.dtype != space.dtype:
        with np.errstate(invalid="ignore"):
            array = given.astype(space.dtype)
        if array.dtype.kind != "f" and (is_lost := array != given).any():
            raise ValueError(
                f"an observation holds {given[is_lost][0]}, which the type {array.dtype} of its "
                "space cannot. Declare the type that it has, such as float32"
            )
    # Environments often stray outside a Box, which does no harm.
    fits = array.shape == space.shape and (isinstance(space, spaces.Box) or array in space)
    if not fits or (must_be_finite and not np.isfinite(array).all()):
        raise ValueError(
            f"an observation {array.ravel()[:8]} of shape {array.shape} is not in {space}"
        )
    return array
