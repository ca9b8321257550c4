"""Makes an agent from settings: with fresh parameters, or with those of `start_from`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from muzero import config as configs
from muzero.storage import weights
from muzero.agent import Agent
from muzero.envs import registry
from muzero.errors import UsageError
from muzero.devices.jax_settings import lenient
from muzero.devices.keys import seed_halves, seed_key
from muzero.storage.loading import locate
from muzero.models.base import Model
from muzero.models.choice import model_for
from muzero.networks.modules import Networks
from muzero.config.settings import FROM_PYTHON, Config
from muzero.envs.spaces import Spec
from muzero.types import Params


@lenient()
def create(
    config: str | Path = "default",
    overrides: Mapping[str, Any] | None = None,
    *,
    env: str | registry.Factory | None = None,
    networks: Networks | None = None,
) -> Agent:
    """An untrained agent, for a loop of your own."""
    settings, env = read_settings(config, overrides, env, networks)
    made = registry.make(env or settings.env, settings.environment)
    model = model_for(settings, made, networks, inherited_spec(settings))
    params = inherited(model) or jax.jit(model.init)(seed_key(seed_halves(settings.seed)))
    return Agent(model, params, env or settings.env)


def read_settings(
    config: str | Path,
    overrides: Mapping[str, Any] | None,
    env: str | registry.Factory | None,
    networks: Networks | None,
) -> tuple[Config, registry.Factory | None]:
    """They note what Python has supplied. A factory, which they cannot hold, is handed back."""
    changes = configs.flatten(overrides or {})
    if isinstance(env, str):
        changes["env"], env = env, None
    elif env is not None:
        changes["env"] = FROM_PYTHON + getattr(env, "__name__", "factory")
    if networks is not None:
        changes["network.kind"] = "custom"
    return configs.read(config, changes), env


def inherited_spec(config: Config) -> Spec | None:
    return weights.read(locate(config.start_from)).spec if config.start_from else None


def inherited(model: Model) -> Params | None:
    """The parameters that `start_from` names, if it names any."""
    config = model.config
    if not config.start_from:
        return None
    stored = weights.read(locate(config.start_from))
    theirs, spec = stored.config, stored.spec
    if spec != model.spec:
        raise UsageError(f"{config.start_from} needs {spec}, but {config.env} has {model.spec}.")
    for key in configs.fixed_differences(theirs, config):
        if key.startswith("network."):
            value = getattr(theirs.network, key.removeprefix("network."))
            raise UsageError(f"{config.start_from} was trained with {key} = {value}. Set that too.")
    return stored.as_params(model)
