"""Train agents that plan with a learned model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from muzero.errors import Interrupted, RunError, UsageError

if TYPE_CHECKING:
    from muzero import search
    from muzero.agent import Agent, make_env
    from muzero.evaluation.evaluator import evaluate
    from muzero.evaluation.matches import match
    from muzero.networks.modules import Networks
    from muzero.storage.loading import load, save
    from muzero.training.creating import create
    from muzero.training.run import resume, train
    from muzero.viz.report import report

# JAX takes a second to import, so whatever needs it is imported on first use.
_HOMES = {
    "agent": ("Agent", "make_env"),
    "evaluation.evaluator": ("evaluate",),
    "evaluation.matches": ("match",),
    "networks.modules": ("Networks",),
    "storage.loading": ("load", "save"),
    "training.creating": ("create",),
    "training.run": ("resume", "train"),
    "viz.report": ("report",),
}
__all__ = ["Interrupted", "RunError", "UsageError", "search"]
__all__ += ["Agent", "Networks", "create", "load", "make_env", "save"]
__all__ += ["evaluate", "match", "report", "resume", "train"]


def __getattr__(name: str) -> Any:
    if name == "search":
        return import_module("muzero.search")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"muzero.{home}"), name)
    raise AttributeError(f"module 'muzero' has no attribute {name!r}")
