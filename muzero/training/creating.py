"""Makes an agent from settings: with fresh parameters, or with those of `start_from`."""

from collections.abc import Mapping
from pathlib import Path

import jax

from muzero import config as configs
from muzero.agent import Agent
from muzero.config import Overrides
from muzero.config.settings import FROM_PYTHON, Config
from muzero.devices.jax_settings import lenient
from muzero.devices.keys import seed_halves, seed_key
from muzero.envs.base import Source
from muzero.errors import UsageError
from muzero.models.base import Model, SearchPolicy
from muzero.networks.families import OwnNetworks
from muzero.storage import weights
from muzero.storage.loading import locate
from muzero.training.algorithm import Parts
from muzero.training.assembly import model_and_env
from muzero.types import Params


@lenient()
def create(
    config: str | Path = "default",
    overrides: Overrides | None = None,
    *,
    env: Source | None = None,
    networks: OwnNetworks | None = None,
    search: SearchPolicy | None = None,
) -> Agent:
    """An untrained agent, for a loop of your own."""
    parts = Parts(env, networks, search)
    settings = configs.read(config, noting(parts, overrides))
    source = source_of(settings)
    model, _ = model_and_env(settings, parts, source and source.spec)
    params = inherited(model, source) or jax.jit(model.init)(seed_key(seed_halves(settings.seed)))
    return Agent(model, params, env or settings.env)


def noting(parts: Parts, overrides: Overrides | None) -> dict[str, object]:
    """The overrides, with the settings that record what Python has supplied."""
    changes = configs.flatten(overrides or {})
    for key, part in (("env", parts.env), ("networks", parts.networks)):
        if part is not None:
            name = FROM_PYTHON + getattr(part, "__name__", key)
            changes[key] = part if isinstance(part, str) else name
    for key, own in (("search.kind", parts.search), ("optimizer.kind", parts.optimizer)):
        if own is not None:
            changes[key] = "custom"
    if parts.losses is not None:
        if not (isinstance(parts.losses, Mapping) and all(map(callable, parts.losses.values()))):
            raise UsageError("losses must be a dict from names to functions of an unroll.")
        changes["loss.extra"] = " ".join(map(str, parts.losses))
    return changes


def source_of(config: Config) -> weights.Weights | None:
    return weights.read(locate(config.start_from)) if config.start_from else None


def inherited(model: Model, source: weights.Weights | None) -> Params:
    """The parameters that `start_from` names. Empty if it names none."""
    config = model.config
    if not source:
        return {}
    if source.spec != model.spec:
        raise UsageError(
            f"{config.start_from} needs {source.spec}, but {config.env} has {model.spec}."
        )
    for key in configs.fixed_differences(source.config, config):
        if key.startswith("network."):
            value = getattr(source.config.network, key.removeprefix("network."))
            raise UsageError(f"{config.start_from} was trained with {key} = {value}. Set that too.")
    return source.as_params(model)
