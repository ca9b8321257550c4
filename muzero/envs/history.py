"""A history of frames, oldest first. An episode's first frame stands in for those before it."""

from types import ModuleType
from typing import Any

import jax


def push(stack: Any, frame: Any, begins: Any, length: int, xp: ModuleType) -> Any:
    """Adds frames [B, ...] to stacks [B, length, ...], in NumPy or JAX as `xp` says.

    A stack starts afresh where an episode `begins`, and all do if `stack` is None.
    """

    def one(new: Any, old: Any = None) -> Any:
        new = new[:, None]
        if old is None:
            return xp.repeat(new, length, 1)
        kept = xp.where(begins.reshape(-1, *[1] * (old.ndim - 1)), new, old[:, 1:])
        return xp.concatenate([kept, new], 1)

    return jax.tree.map(one, frame) if stack is None else jax.tree.map(one, frame, stack)
