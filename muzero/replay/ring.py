"""Stores each step once, in order, so that an episode is never cut into pieces."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.devices.jax_settings import lenient
from muzero.types import PyTree


class Ring(NamedTuple):
    rows: PyTree  # A pytree of [length, environments, ...].
    written: PyTree  # Rows ever added. Row t lives at t % length.

    @property
    def shape(self) -> tuple[int, int]:
        return jax.tree.leaves(self.rows)[0].shape[:2]


def create(row: PyTree, length: int) -> Ring:
    """An empty ring for rows like `row`, whose arrays are [environments, ...]."""
    rows = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), row)
    return Ring(rows, jnp.int32(0))


def add(ring: Ring, row: PyTree) -> Ring:
    """A ring without rows only counts."""

    def put(stored: Array, new: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(stored, new, ring.written % len(stored), 0)

    rows = None if ring.rows is None else jax.tree.map(put, ring.rows, row)
    return Ring(rows, ring.written + 1)


def draw(ring: Ring, key: Array, count: int, window: int, history: int = 1) -> Array:
    """Uniform positions, as slot × environments + environment, that start a whole window.

    The frames that its first observation looks back to are there too.
    """
    length, environments = ring.shape
    oldest = jnp.maximum(ring.written - length, 0) + history - 1
    choices = (ring.written - oldest - window + 1) * environments
    offset = jax.random.randint(key, (count,), 0, choices)
    return (oldest % length * environments + offset) % (length * environments)


@lenient()
def following(ring: Ring, positions: Array, window: int) -> Array:
    """[count, window]: each position and those after it in the same environment."""
    length, environments = ring.shape
    return (positions[:, None] + jnp.arange(window) * environments) % (length * environments)


def read(ring: Ring, positions: Array) -> PyTree:
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[positions], ring.rows)


@lenient()
def read_stacked(ring: Ring, positions: Array, history: int) -> PyTree:
    """Rows whose observations are stacks of the latest frames, as the environment gave them."""
    rows = read(ring, positions)
    if history == 1:
        return rows
    length, environments = ring.shape

    def earlier(steps: Array) -> Array:
        return (positions[..., None] - steps * environments) % (length * environments)

    final = ring.rows.final.ravel()[earlier(jnp.arange(1, history))]
    since_start = jnp.sum(jnp.cumsum(final, -1) == 0, -1, keepdims=True)
    sources = earlier(jnp.minimum(jnp.arange(history)[::-1], since_start))
    return rows._replace(observation=read(ring, sources).observation)


def age(ring: Ring, positions: Array) -> Array:
    """The steps, over all environments, taken since each position was stored."""
    length, environments = ring.shape
    return (ring.written - 1 - positions // environments) % length * environments
