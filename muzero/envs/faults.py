"""What an environment can get wrong in mid-episode. Training and evaluation both look for it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from muzero.errors import RunError
from muzero.types import Timestep

ENVIRONMENT_FAULTS = {
    "observation": "The environment gave an observation that is NaN or infinite",
    "reward": "The environment gave a reward that is NaN or infinite",
    "legal": "The environment marked every action illegal in an episode that was not over",
}


def environment_faults(timestep: Timestep) -> dict[str, Any]:
    """Whether each has happened, in NumPy or JAX as the timestep is."""
    return {
        "observation": ~all_finite(timestep.observation),
        "reward": ~all_finite(timestep.reward),
        "legal": np.False_ if timestep.legal is None else ~timestep.legal.any(-1).all(),
    }


def raise_first(faults: dict[str, Any]) -> None:
    for name, message in ENVIRONMENT_FAULTS.items():
        if faults[name]:
            raise RunError(message)


def all_finite(tree: Any) -> Any:
    finite: Any = np.True_
    for leaf in jax.tree.leaves(tree):
        if jnp.issubdtype(leaf.dtype, jnp.inexact):
            finite &= (abs(leaf) < np.inf).all()
    return finite
