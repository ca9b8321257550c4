"""Shifts images, and turns and mirrors boards, so that one frame or game teaches several."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.config.settings import Loss
from muzero.envs.spaces import Field, Spec
from muzero.errors import UsageError, describe
from muzero.types import Observation, PyTree, Row


def augment(spec: Spec, settings: Loss, key: Array, observations: Observation) -> Observation:
    """Varies each image of [windows, time, ...] on its own. A stack's frames move together."""

    def vary(field: Field, stack: Array, key: Array) -> Array:
        move_key, gain_key = jax.random.split(key)
        moves = jax.random.randint(move_key, (2,), -settings.shift, settings.shift + 1)
        for axis, move in zip(field.plane or (), moves, strict=True):
            stack = stack.take(jnp.arange(stack.shape[axis]) + move, axis, mode="clip")
        if not (field.pixels and settings.intensity):
            return stack
        return stack * (1 + settings.intensity * jax.random.normal(gain_key).clip(-2, 2))

    def each(field: Field, part: Array) -> Array:
        if not field.plane:
            return part
        keys = jax.random.split(key, part.shape[:2])
        return jax.vmap(jax.vmap(lambda stack, key: vary(field, stack, key)))(part, keys)

    return jax.tree.map(each, spec.observation, observations)


class Symmetries(NamedTuple):
    """For each symmetry, the place that every cell and every action takes its content from."""

    cells: PyTree  # Like an observation, with arrays of [symmetries, size].
    actions: np.ndarray  # [symmetries, actions]

    @classmethod
    def of(cls, game: Any, spec: Spec) -> Symmetries | None:
        """Reads them off by applying the game's own function to numbered cells and actions."""
        if not hasattr(game, "symmetries"):
            return None
        cells = jax.tree.map(lambda x: np.arange(x.size).reshape(x.shape[1:]), spec.blank(1))
        same = (cells, np.arange(spec.num_actions))

        def table(numbers: np.ndarray, *moved: PyTree) -> np.ndarray:
            for each in moved:
                if np.shape(each) != numbers.shape or set(np.ravel(each)) != set(numbers.flat):
                    raise ValueError("an array has lost its shape or some of its entries")
            return np.array([np.ravel(each) for each in (numbers, *moved)], np.int32)

        try:
            cells, actions = jax.tree.map(table, same, *map(tuple, game.symmetries(*same)))
        except Exception as error:
            raise UsageError(
                "The game's symmetries must give a list of pairs that only rearrange the "
                f"observation and the policy. Trying it raised {describe(error)}"
            ) from error
        # The identity is among them once, whether or not the game lists it.
        rows = np.concatenate([*jax.tree.leaves(cells), actions], 1)
        distinct = np.sort(np.unique(rows, axis=0, return_index=True)[1])
        return cls(*jax.tree.map(lambda x: x[distinct], (cells, actions)))

    def apply(self, key: Array, rows: Row) -> Row:
        """Turns each of [windows, time, ...] as a whole, by a symmetry drawn for it."""
        drawn = jax.random.randint(key, (len(rows.action),), 0, len(self.actions))

        def moved(sources: np.ndarray, x: Array) -> Array:
            flat = x.reshape(*x.shape[:2], -1)
            index = jnp.asarray(sources)[drawn][:, None]
            return jnp.take_along_axis(flat, index, -1, mode="clip").reshape(x.shape)

        legal, policy = jax.tree.map(partial(moved, self.actions), (rows.legal, rows.policy))
        return rows._replace(
            observation=jax.tree.map(moved, self.cells, rows.observation),
            legal=legal,
            policy=policy,
            action=jnp.asarray(np.argsort(self.actions), jnp.int32)[drawn[:, None], rows.action],
        )
