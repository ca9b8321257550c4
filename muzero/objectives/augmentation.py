"""Random shifts and changes of brightness, so that a few frames teach more."""

import jax
import jax.numpy as jnp
from jax import Array

from muzero.config.settings import Loss
from muzero.envs.spaces import Field, Spec
from muzero.types import Observation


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
