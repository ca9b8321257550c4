"""What training and evaluation need of a batch of environments, and what it can get wrong."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.config.settings import MAX_STEPS
from muzero.envs.rules import Rules
from muzero.envs.spaces import Spec
from muzero.errors import RunError
from muzero.types import Key, PyTree, Timestep

ENVIRONMENT_FAULTS = {
    "observation": "The environment gave an observation that is NaN or infinite",
    "reward": "The environment gave a reward that is NaN or infinite",
    "legal": "The environment marked every action illegal in an episode that was not over",
}
type Factory = Callable[..., object]
type Source = str | Factory


class Boards(NamedTuple):
    episodes: PyTree  # What the next step takes. Its `state` is the environments' own, or None.
    timestep: Timestep


class Env:
    spec: Spec
    rules: Rules | None = None  # Only an environment written in JAX can be copied into a tree.
    bytes_each = 0  # Roughly the least that an instance takes on the host.
    step_limit = MAX_STEPS  # Where it cuts an episode off by itself.
    repeats_games = False  # Whether it has so few ways to begin that a greedy agent repeats itself.
    baselines: tuple[float, float] | None = None  # The scores of random play and of a human.

    def reset(self, key: Key, count: int) -> Boards:
        raise NotImplementedError

    def step(self, episodes: PyTree, actions: Array, key: Key) -> Boards:
        raise NotImplementedError

    def blank(self, count: int) -> Timestep:
        """On the host: the end of an episode that never began."""
        raise NotImplementedError

    def close(self, episodes: PyTree) -> None:
        """Frees what `reset` has opened."""

    def settled(self) -> Env:
        """A world that changes in the course of a run, as it ends up."""
        return self


def environment_faults(timestep: Timestep) -> dict[str, PyTree]:
    """Whether each has happened, in NumPy or JAX as the timestep is."""
    return {
        "observation": ~all_finite(timestep.observation),
        "reward": ~all_finite(timestep.reward),
        "legal": np.False_ if timestep.legal is None else ~timestep.legal.any(-1).all(),
    }


def raise_first(faults: dict[str, PyTree]) -> None:
    for name, message in ENVIRONMENT_FAULTS.items():
        if faults[name]:
            raise RunError(message)


def all_finite(tree: PyTree) -> PyTree:
    finite: PyTree = np.True_
    for leaf in jax.tree.leaves(tree):
        if jnp.issubdtype(leaf.dtype, jnp.inexact):
            finite &= (abs(leaf) < np.inf).all()
    return finite
