"""The records that every part shares. Leading axes are the batch unless stated."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

type PyTree = Any  # Arrays, or dicts, tuples and records of them.
type Params = dict[str, PyTree]
type Observation = PyTree
type Latent = PyTree
type Key = Array | np.ndarray
type Scalar = Array | float
type Count = Array | int
type Moves = Array | np.ndarray
type Line = dict[str, Any]  # Of metrics: numbers, or lists of them by depth.


class Timestep(NamedTuple):
    """What a step of the environment gives.

    An episode's final observation has a timestep of its own, marked `final`. The step after it
    ignores its action and starts the next episode.
    """

    observation: Observation
    legal: Array | None  # None if the environment never forbids an action.
    reward: Array  # For the player who just moved.
    discount: Array  # Without γ: 0 on termination or a lost life, -1 if the turn passed, else 1.
    final: Array  # Terminated or cut off.


class Decision(NamedTuple):
    action: Array
    policy: Array  # The search's improved policy.
    value: Array  # For the player to move, under that policy.


class Row(NamedTuple):
    """A position in replay, what was done there, and what came of it.

    A `final` row is not experience. It only keeps an episode's last observation to bootstrap from.
    Replay stores an observation's newest frame, and stacks frames when it is read.
    """

    observation: Observation
    legal: Array | None
    final: Array
    action: Array
    policy: Array
    value: Array
    reward: Array
    discount: Array
    state: PyTree = None  # The game's own, if Reanalyse needs it to search the true rules.
