"""Finds and loads an agent: a run folder, a weights file or `pretrained:NAME`."""

from pathlib import Path

from muzero import config, weights
from muzero.agent import Agent
from muzero.envs.registry import is_built_in
from muzero.errors import UsageError, suggest
from muzero.folder import RunFolder
from muzero.networks.modules import Networks


def load(source: str | Path, *, networks: Networks | None = None) -> Agent:
    """Pass `networks` if the agent was trained with your own."""
    path, env = Path(source).expanduser(), None
    if str(source).startswith("pretrained:"):
        name, names = str(source).removeprefix("pretrained:"), config.pretrained_names()
        if name not in names:
            raise UsageError(f"No agent ships as {name!r}. {suggest(name, names)}")
        path = config.PRETRAINED / f"{name}.safetensors"
    elif path.is_dir():
        folder = RunFolder(path)
        if not folder.weights.exists():
            raise UsageError(f"{path} holds no {folder.weights.name}: it is not a saved run.")
        path, env = folder.weights, folder.read_config().env if folder.config.exists() else None
    elif not path.exists():
        raise UsageError(
            f"{source} does not exist. Name a run folder, a weights file or pretrained:NAME."
        )
    model, params = weights.read(path, networks)
    # A weights file may come from anyone, so it cannot choose code to import.
    return Agent(
        model, params, env or (model.config.env if is_built_in(model.config.env) else None)
    )
