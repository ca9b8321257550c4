"""Pytrees as arrays by name, which is how weights and checkpoints store them."""

import jax
import numpy as np

from muzero.types import PyTree


def named_leaves(tree: PyTree) -> dict[str, PyTree]:
    """A pytree's arrays by their paths, which are the names under which they are stored."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def rebuild(like: PyTree, stored: dict[str, PyTree]) -> PyTree:
    """The inverse of `named_leaves`."""
    leaves = [stored[name] for name in named_leaves(like)]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def first_misfit(like: PyTree, stored: dict[str, PyTree]) -> str | None:
    """Describes the first stored array that the tree `like` has no place for, or lacks."""
    wanted, found = (
        {name: f"{_kind(array)} of shape {tuple(array.shape)}" for name, array in arrays.items()}
        for arrays in (named_leaves(like), stored)
    )
    for name in wanted | found:
        if (given := found.get(name, "absent")) != (needed := wanted.get(name, "absent")):
            return f"{name} is {given} but should be {needed}"
    return None


def _kind(array: jax.Array) -> str:
    """Not its width, which depends on whether JAX has 64 bits turned on."""
    return "floats" if jax.dtypes.issubdtype(array.dtype, np.floating) else "whole numbers"
