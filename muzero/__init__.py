"""Train agents that plan with a learned model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from muzero.errors import Interrupted, RunError, UsageError

if TYPE_CHECKING:
    from muzero import search
    from muzero.agent import Agent
    from muzero.agent_env import make_env
    from muzero.training.creating import create
    from muzero.evaluation.evaluator import evaluate
    from muzero.evaluation.matches import match
    from muzero.storage.loading import load, save
    from muzero.networks.modules import Networks
    from muzero.viz.report import report
    from muzero.training.run import resume, train

__all__ = [
    "Agent",
    "Interrupted",
    "Networks",
    "RunError",
    "UsageError",
    "create",
    "evaluate",
    "load",
    "make_env",
    "match",
    "report",
    "resume",
    "save",
    "search",
    "train",
]

# JAX takes a second to import, so whatever needs it is imported on first use.
_HOMES = {
    "Agent": "agent",
    "Networks": "networks.modules",
    "evaluate": "evaluation.episodes",
    "create": "creating",
    "load": "loading",
    "report": "reporting.page",
    "save": "loading",
    "make_env": "agent_env",
    "match": "evaluation.matches",
    "resume": "run",
    "train": "run",
}


def __getattr__(name: str) -> Any:
    if name == "search":
        return import_module("muzero.search")
    if name in _HOMES:
        return getattr(import_module(f"muzero.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'muzero' has no attribute {name!r}")
