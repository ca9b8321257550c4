"""Numbers the observations of a discrete environment."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.errors import UsageError
from muzero.envs.spaces import Field, Spec
from muzero.types import Observation

MOST_PAIRS = 10**7  # Of a state and an action.


def count_states(spec: Spec) -> int:
    fields = jax.tree.leaves(spec.observation)
    if spec.players > 1 or spec.history > 1 or any(x.varies or x.flags for x in fields):
        raise UsageError(
            "Dyna needs one player and a single discrete observation, as in "
            "gymnasium:FrozenLake-v1. A native environment numbers its observations with "
            "num_observations. For anything else, choose algorithm=muzero."
        )
    count = math.prod(_base(field) ** math.prod(field.shape) for field in fields)
    if count * spec.num_actions > MOST_PAIRS:
        raise UsageError(
            f"This environment has over {MOST_PAIRS:,} pairs of a state and an action, too many "
            "for Dyna's tables. Choose algorithm=muzero."
        )
    return count


def state_of(spec: Spec, observations: Observation) -> Array:
    """[B]: each observation's parts, read as the digits of one number."""
    number = jnp.int32(0)
    parts = jax.tree.leaves(spec.conform(observations))
    for field, part in zip(jax.tree.leaves(spec.observation), parts, strict=True):
        digits = jnp.asarray(part, jnp.int32).reshape(len(part), -1) - np.ravel(field.start)
        places = _base(field) ** np.arange(digits.shape[1] + 1, dtype=np.int32)
        number = number * places[-1] + (digits * places[:-1]).sum(1, dtype=jnp.int32)
    return number


def _base(field: Field) -> int:
    return field.classes or 2
