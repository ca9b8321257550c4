"""The environment as an agent saw it in training, with its preprocessing and history."""

from dataclasses import replace
from typing import Any

from muzero.config import trust
from muzero.agent import Agent
from muzero.config import check
from muzero.envs import registry
from muzero.envs.compiled import CompiledEnv
from muzero.errors import UsageError
from muzero.config.settings import Config
from muzero.envs.spaces import Spec


def make_env(agent: Agent, env: str | registry.Factory | None = None, *, count: int = 1) -> Any:
    """An environment whose observations `agent.act` takes, by default its training one.

    For Gymnasium and Atari it is a Gymnasium vector environment of `count`. For a JAX environment
    it has the pure functions `reset(key, count)` and `step(state, actions, key)`.
    """
    made, count = fitting(agent, env), check("environment.count", count, "count")
    return made if isinstance(made, CompiledEnv) else made.vector(count)


def fitting(agent: Agent, env: str | registry.Factory | None) -> registry.Env:
    """It has no cap on episodes, which is training's affair."""
    return fitting_env(agent.config, agent.model.spec, env or agent.env)


def fitting_env(config: Config, spec: Spec, source: str | registry.Factory | None) -> registry.Env:
    if source is None:
        raise UsageError(trust.refusal(config.env, "--env "))
    settings = replace(config.environment, max_steps=0)
    made = registry.make(source, settings, kwargs_optional=True)
    if made.spec != spec:
        raise UsageError(f"The agent needs {spec}, but {source} has {made.spec}.")
    return made
