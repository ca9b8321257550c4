"""What passes between the devices of a run, from inside a function that each of them runs.

With one device, or outside `DeviceMesh.jit`, there is nobody to tell, and these change nothing.
"""

import jax
from jax import Array, lax

from muzero.types import PyTree

AXIS = "devices"


def size() -> int:
    return jax.sharding.get_abstract_mesh().shape.get(AXIS, 1)


def total(tree: PyTree) -> PyTree:
    return lax.psum(tree, AXIS) if size() > 1 else tree


def mean(tree: PyTree) -> PyTree:
    return lax.pmean(tree, AXIS) if size() > 1 else tree


def largest(tree: PyTree) -> PyTree:
    return lax.pmax(tree, AXIS) if size() > 1 else tree


def own(key: Array) -> Array:
    """A different key on each device."""
    return jax.random.fold_in(key, lax.axis_index(AXIS)) if size() > 1 else key
