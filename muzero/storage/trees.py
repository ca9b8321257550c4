"""Pytrees as arrays by name, which is how weights and checkpoints store them."""

from typing import Any

import jax
import numpy as np


def named_leaves(tree: Any) -> dict[str, Any]:
    """A pytree's arrays by their paths, which are the names under which they are stored."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def rebuild(like: Any, stored: dict[str, Any]) -> Any:
    """The inverse of `named_leaves`."""
    leaves = [stored[name] for name in named_leaves(like)]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def first_misfit(like: Any, stored: dict[str, Any]) -> str | None:
    """Describes the first stored array that the tree `like` has no place for, or lacks."""
    wanted, found = (
        {name: f"{_kind(array)} of shape {tuple(array.shape)}" for name, array in arrays.items()}
        for arrays in (named_leaves(like), stored)
    )
    for name in wanted | found:
        if wanted.get(name) != found.get(name):
            return (
                f"{name} is {found.get(name, 'absent')} but should be {wanted.get(name, 'absent')}"
            )
    return None


def _kind(array: Any) -> str:
    """Not its width, which depends on whether JAX has 64 bits turned on."""
    return "floats" if jax.dtypes.issubdtype(array.dtype, np.floating) else "whole numbers"
