"""Draws positions in proportion to their priority, from a wide tree of sums."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.replay import ring as rings
from muzero.replay.ring import Ring

FAN_OUT = 32  # Four levels reach a million positions.
LEAST_ERROR = 1e-4  # A position that is predicted perfectly can still be drawn.


class Priorities(NamedTuple):
    """A priority of 0 marks a position that cannot start a window."""

    levels: tuple[Array, ...]  # Each [nodes, FAN_OUT]: the priorities first, then their sums.
    newcomer: Array  # What a new position gets: the highest priority of the last update.

    def of(self, positions: Array) -> Array:
        return self.levels[0].reshape(-1)[positions]


def create(size: int) -> Priorities:
    levels: list[Array] = []
    while size > 1 or not levels:
        size = -(-size // FAN_OUT)
        levels.append(jnp.zeros((size, FAN_OUT), jnp.float32))
    return Priorities(tuple(levels), jnp.float32(1))


def admit(priorities: Priorities, ring: Ring, window: int, history: int = 1) -> Priorities:
    """After `ring.add`: closes the row that lost a frame, and opens the one whose window filled."""
    length, environments = ring.shape
    spoiled, ready = (
        (ring.written - back) % length * environments + jnp.arange(environments)
        for back in (2 - history, window)
    )
    opens = (ring.written >= window + history - 1) & ~rings.read(ring, ready).final
    values = jnp.concatenate([jnp.zeros(environments), opens * priorities.newcomer])
    return assign(priorities, jnp.concatenate([spoiled, ready]), values)


def update(priorities: Priorities, positions: Array, errors: Array, exponent: float) -> Priorities:
    """Gives open positions the priority of their new error. Closed ones stay closed."""
    values = jnp.where(priorities.of(positions) > 0, (errors + LEAST_ERROR) ** exponent, 0)
    priorities = assign(priorities, positions.ravel(), values.ravel())
    return priorities._replace(newcomer=jnp.maximum(values.max(), LEAST_ERROR**exponent))


def draw(priorities: Priorities, key: Array, count: int) -> Array:
    node = jnp.zeros(count, jnp.int32)
    noise = jax.random.gumbel(key, (len(priorities.levels), count, FAN_OUT))
    for level, gumbel in zip(reversed(priorities.levels), noise, strict=True):
        node = node * FAN_OUT + jnp.argmax(jnp.log(level[node]) + gumbel, -1)
    return node


def importance_weights(priorities: Priorities, positions: Array, exponent: float) -> Array:
    """(1 / chance of the draw) to the power β."""
    chances = jnp.maximum(priorities.of(positions), LEAST_ERROR**2) / priorities.levels[-1].sum()
    return jnp.maximum(chances, LEAST_ERROR**4) ** -exponent


def regroup(priorities: Priorities, shape: tuple[int, int], before: int, after: int) -> Priorities:
    """From `before` trees, end to end, to `after`. Each has a run of a ring's environments."""
    length, size = shape[0], shape[0] * shape[1]
    held = priorities.levels[0].reshape(before, -1)[:, : size // before].reshape(before, length, -1)
    dealt = held.swapaxes(0, 1).reshape(length, after, -1).swapaxes(0, 1).reshape(after, -1)
    levels = []
    for level in jax.eval_shape(lambda: create(size // after)).levels:
        nodes = jnp.pad(dealt, ((0, 0), (0, level.size - dealt.shape[1]))).reshape(-1, FAN_OUT)
        levels.append(nodes)
        dealt = nodes.sum(-1).reshape(after, -1)
    return priorities._replace(levels=tuple(levels))


def assign(priorities: Priorities, index: Array, values: Array) -> Priorities:
    """Sums are recomputed, never adjusted, so that rounding cannot build up."""
    levels = []
    for level in priorities.levels:
        level = level.at[index // FAN_OUT, index % FAN_OUT].set(values.astype(level.dtype))
        index //= FAN_OUT
        values = level[index].sum(-1)
        levels.append(level)
    return priorities._replace(levels=tuple(levels))
