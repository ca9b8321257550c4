"""Finds, loads and saves an agent: a run folder, a weights file or `pretrained:NAME`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from muzero import config
from muzero.agent import Agent
from muzero.config import Overrides, trust
from muzero.config.settings import FROM_PYTHON, LEFT_OUT, Config
from muzero.config.sharing import shareable
from muzero.devices.jax_settings import lenient
from muzero.envs.base import Source
from muzero.envs.registry import make, make_fitting
from muzero.errors import UsageError, suggest
from muzero.models.base import SearchPolicy, make_model, model_class
from muzero.networks.families import OwnNetworks, own_networks
from muzero.storage import weights
from muzero.storage.folder import RunFolder
from muzero.system.files import require_writable, user_path


@lenient()
def load(
    source: str | Path,
    overrides: Overrides | None = None,
    *,
    networks: OwnNetworks | None = None,
    env: Source | None = None,
    search: SearchPolicy | None = None,
) -> Agent:
    """Pass `networks` and `search` if the agent was trained with your own from Python, and `env`
    if it searches the rules of your own game and no run folder names that game's file. `overrides`
    may change what a resumed run may, such as the search's settings, and `environment.kwargs`."""
    stored, changes = weights.read(locate(source)), config.flatten(overrides or {})
    is_folder = RunFolder(source).config.exists()
    settings = _with_what_its_run_knows(stored, is_folder)
    networks = changes.pop("networks", networks)
    before = settings
    settings = config.changed(settings, changes | ({"search.kind": "custom"} if search else {}))
    for key in set(config.fixed_differences(before, settings)) - {config.KWARGS}:
        raise UsageError(f"{key} is part of a trained agent, and cannot change.")
    if networks and not settings.networks:
        raise UsageError("This agent has the built-in networks, so leave networks= out.")
    # Weights and run folders may come from anyone, so they cannot choose code to import.
    is_allowed = trust.is_trusted if is_folder else trust.is_built_in
    if not (networks or is_allowed(settings.networks) or settings.networks.startswith(FROM_PYTHON)):
        raise UsageError(trust.refusal(settings.networks, "networks="))
    env = env or (settings.env if is_allowed(settings.env) else None)
    if env and config.KWARGS in config.differences(before, settings):
        make(env, settings.environment)  # Refuses arguments that it does not take.
    own, spec = own_networks(settings, stored.spec, networks), stored.spec
    rules = make_fitting(settings, spec, env).rules if model_class(settings).takes_states else None
    model = make_model(settings, spec, rules, own, search)
    return Agent(model, stored.as_params(model), env)


def load_among_others(source: str | Path, overrides: Overrides | None, env: Source | None) -> Agent:
    """The override `networks` is then only for the agents that have their own."""
    has_own = weights.read(locate(source)).config.networks
    fitting = {key: x for key, x in (overrides or {}).items() if has_own or key != "networks"}
    return load(source, fitting, env=env)


def _with_what_its_run_knows(stored: weights.Weights, is_folder: bool) -> Config:
    """The settings, with what weights leave out, if they lie in their run's folder."""
    folder, settings = RunFolder(stored.path.parent), stored.config
    whole = folder.read_config() if is_folder else None
    if not whole and stored.path == folder.weights:
        with suppress(UsageError):  # The config beside a bare file may be anyone's.
            whole = beside if shareable(beside := folder.read_config()) == settings else None
    if not whole:
        return settings
    kwargs = {
        name: whole.environment.kwargs.get(name, value) if value == LEFT_OUT else value
        for name, value in settings.environment.kwargs.items()
    }
    environment = replace(settings.environment, kwargs=kwargs)
    return replace(settings, env=whole.env, networks=whole.networks, environment=environment)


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
