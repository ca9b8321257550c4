"""Finds, loads and saves an agent: a run folder, a weights file or `pretrained:NAME`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from muzero.config import trust
from muzero.storage import weights
from muzero import config
from muzero.agent import Agent
from muzero.agent_env import fitting_env
from muzero.envs.registry import Factory
from muzero.errors import UsageError, suggest
from muzero.system.files import require_writable, user_path
from muzero.storage.folder import RunFolder
from muzero.devices.jax_settings import lenient
from muzero.models.choice import make_model
from muzero.networks.modules import Networks
from muzero.config.settings import LEFT_OUT, Config


@lenient()
def load(
    source: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    networks: Networks | None = None,
    env: str | Factory | None = None,
) -> Agent:
    """Pass `networks` if the agent was trained with your own, and `env` if it searches the rules
    of your own game and no run folder names that game's file. `overrides` may change what a
    resumed run may, such as the search's settings, and `environment.kwargs`."""
    stored = weights.read(locate(source))
    settings, named = _with_what_its_run_knows(stored)
    before, settings = settings, config.changed(settings, overrides or {})
    for key in config.fixed_differences(before, settings):
        if key != config.KWARGS:
            raise UsageError(f"{key} is part of a trained agent, and cannot change.")
    # Weights and run folders may come from anyone, so they cannot choose code to import.
    is_allowed = (
        trust.is_trusted if RunFolder(source).path.is_dir() and named else trust.is_built_in
    )
    env = env or (settings.env if is_allowed(settings.env) else None)
    rules = fitting_env(settings, stored.spec, env).rules if settings.knows_rules else None
    model = make_model(settings, stored.spec, rules, networks)
    return Agent(model, stored.as_params(model), env)


def _with_what_its_run_knows(stored: weights.Weights) -> tuple[Config, bool]:
    """The settings, with what weights leave out, if they lie in their run's folder."""
    folder, settings = RunFolder(stored.path.parent), stored.config
    if stored.path != folder.weights or not folder.config.exists():
        return settings, False
    whole = folder.read_config()
    kwargs = {
        name: whole.environment.kwargs.get(name, value) if value == LEFT_OUT else value
        for name, value in settings.environment.kwargs.items()
    }
    environment = replace(settings.environment, kwargs=kwargs)
    return replace(settings, env=whole.env, environment=environment), True


def save(agent: Agent, path: str | Path) -> None:
    """Writes a weights file, which `load` takes."""
    require_writable(user_path(path), ".safetensors")
    weights.save(user_path(path), agent.model, agent.params)


def locate(source: str | Path) -> Path:
    """The weights file that it stands for."""
    if str(source).startswith(config.SHIPPED):
        name, names = str(source).removeprefix(config.SHIPPED), config.pretrained_names()
        if name not in names:
            raise UsageError(f"No agent ships as {name!r}. {suggest(name, names)}")
        return config.PRETRAINED / f"{name}.safetensors"
    folder = RunFolder(source)
    if not folder.path.exists():
        raise UsageError(
            f"{source} does not exist. Name a run folder, a weights file or pretrained:NAME."
        )
    if folder.path.is_dir() and not folder.weights.exists():
        raise UsageError(f"{folder.path} holds no {folder.weights.name}: it is not a saved run.")
    return folder.weights if folder.path.is_dir() else folder.path
