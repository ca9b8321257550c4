"""A history of frames, oldest first. An episode's first frame stands in for those before it."""

from types import ModuleType

import jax

from muzero.types import Moves, PyTree


def push(stack: PyTree, frame: PyTree, begins: Moves, length: int, xp: ModuleType) -> PyTree:
    """Adds frames [B, ...] to stacks [B, length, ...], in NumPy or JAX as `xp` says.

    A stack starts afresh where an episode `begins`, and all do if `stack` is None.
    """

    def one(new: PyTree, old: PyTree = None) -> PyTree:
        new = new[:, None]
        if old is None:
            return xp.repeat(new, length, 1)
        kept = xp.where(begins.reshape(-1, *[1] * (old.ndim - 1)), new, old[:, 1:])
        return xp.concatenate([kept, new], 1)

    return jax.tree.map(one, frame) if stack is None else jax.tree.map(one, frame, stack)
