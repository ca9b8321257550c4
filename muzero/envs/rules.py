"""A native environment's rules, as batched functions for planners to look ahead with."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.devices.keys import abstract_key
from muzero.envs.masks import mask_in
from muzero.errors import UsageError
from muzero.types import Key, Observation, PyTree


@runtime_checkable
class NativeEnv(Protocol):
    """One environment as pure functions. These are optional:

    legal(state) -> bool[num_actions]
    num_observations: an observation is then a whole number below it
    restart(state, key) -> the next episode's first state, in a world that changes
    settled() -> such a world as it ends up, for evaluation
    player(state) -> 0 or 1, whose turn it is. It makes this a game for two.
    symmetries(observation, policy) -> a list of such pairs, one for each way to turn the board
    render(state) -> text
    move_name(state, action) -> text
    """

    num_actions: int

    def reset(self, key: Array) -> PyTree:
        """The first state: any pytree of arrays."""

    def step(self, state: PyTree, action: Array, key: Array) -> tuple[PyTree, Array, Array, Array]:
        """The next state, the mover's reward, terminated, truncated."""

    def observe(self, state: PyTree) -> Observation:
        """What the player to move sees."""


def is_for_two(env: object) -> bool:
    return callable(getattr(env, "player", None))


def legal_in(env: Any, state: PyTree) -> Array | None:
    """By the environment's `legal`, or by a mask in its observation. None if it has neither."""
    mask = env.legal(state) if hasattr(env, "legal") else mask_in(env.observe(state))
    return None if mask is None else jnp.asarray(mask, bool)


def move(env: Any, state: PyTree, action: Array, key: Key) -> tuple[Any, Array, Array, Array]:
    """One step: the next state, the reward, the signed discount, and whether it was cut off."""
    after, reward, terminated, truncated = env.step(state, action, key)
    discount = jnp.float32(jnp.logical_not(terminated))
    if is_for_two(env):
        discount = jnp.where(env.player(after) == env.player(state), discount, 0 - discount)
    return after, jnp.float32(reward).reshape(()), discount, truncated


def plain(observation: Observation) -> Observation:
    """Named tuples and lists become tuples, and numbers arrays of at most 32 bits."""
    if isinstance(observation, Mapping):
        return {key: plain(part) for key, part in observation.items()}
    if isinstance(observation, tuple | list):
        return tuple(map(plain, observation))
    array = jnp.asarray(observation)
    return array.astype(array.dtype.name.replace("64", "32"))


class Rules:
    def __init__(self, env: NativeEnv) -> None:
        self.env: Any = env
        self.num_actions = int(env.num_actions)

    def conform(self, states: PyTree) -> PyTree:
        """A batch of states in the types that a step gives, or an error that says why not."""
        first = jax.eval_shape(self.env.reset, abstract_key())
        like = jax.eval_shape(self.env.step, first, np.int32(0), abstract_key())[0]
        # Parts are matched by name, as a file that is imported twice defines two classes.
        given, wanted = (dict(jax.tree.leaves_with_path(each)) for each in (states, like))
        if given.keys() == wanted.keys():
            pairs = [(jnp.asarray(given[name], x.dtype), x.shape) for name, x in wanted.items()]
            batch = pairs[0][0].shape[:1]
            # A compact state has emptied some arrays.
            if batch and all(x.shape in (batch + shape, (*batch, 0)) for x, shape in pairs):
                return jax.tree.unflatten(jax.tree.structure(like), [x for x, _ in pairs])
        raise UsageError(
            "This agent searches the game's true rules, so it takes a batch of that game's "
            "states, not observations. For a single state, add a leading axis to its arrays."
        )

    def compact(self, states: PyTree) -> PyTree:
        """The states without what can be computed again, as trees and replay keep them."""
        return jax.vmap(self.env.compact)(states) if hasattr(self.env, "compact") else states

    def step(
        self, states: PyTree, actions: Array, key: Key | None = None
    ) -> tuple[PyTree, Array, Array]:
        """Compact states, rewards and signed discounts. A game for two needs no key."""
        keys = jax.random.split(jax.random.PRNGKey(0) if key is None else key, len(actions))
        after, reward, discount, _ = jax.vmap(lambda *each: move(self.env, *each))(
            states, actions, keys
        )
        return self.compact(after), reward, discount

    def observe(self, states: PyTree) -> Observation:
        return jax.vmap(lambda state: plain(self.env.observe(state)))(states)

    def legal(self, states: PyTree) -> Array:
        legal = jax.vmap(lambda state: legal_in(self.env, state))(states)
        count = len(jax.tree.leaves(states)[0])
        return jnp.ones((count, self.num_actions), bool) if legal is None else legal
