"""Finds, loads and saves an agent: a run folder, a weights file or `pretrained:NAME`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from muzero import config, weights
from muzero.agent import Agent
from muzero.agent_env import fitting_env
from muzero.envs.registry import Factory, is_built_in
from muzero.errors import UsageError, suggest
from muzero.files import require_writable
from muzero.folder import RunFolder
from muzero.models.choice import make_model
from muzero.networks.modules import Networks


def load(
    source: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    networks: Networks | None = None,
    env: str | Factory | None = None,
) -> Agent:
    """Pass `networks` if the agent was trained with your own, and `env` if it searches the rules
    of your own game and no run folder names that game's file. `overrides` may change what a
    resumed run may, such as the search's settings."""
    path, folder = locate(source), RunFolder(source)
    if not env and path == folder.weights and folder.config.exists():
        env = folder.read_config().env
    settings, spec, tensors = weights.read(path)
    if overrides:
        stored, settings = settings, config.changed(settings, overrides)
        for key in config.fixed_differences(stored, settings):
            raise UsageError(f"{key} is part of a trained agent, and cannot change.")
    # A weights file may come from anyone, so it cannot choose code to import.
    env = env or (settings.env if is_built_in(settings.env) else None)
    rules = fitting_env(settings, spec, env).rules if settings.knows_rules else None
    model = make_model(settings, spec, rules, networks)
    return Agent(model, weights.as_params(model, tensors, path), env)


def save(agent: Agent, path: str | Path) -> None:
    """Writes a weights file, which `load` takes."""
    require_writable(Path(path).expanduser(), ".safetensors")
    weights.save(Path(path).expanduser(), agent.model, agent.params)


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
