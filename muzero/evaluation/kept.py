"""Carries a player's search trees from move to move."""

import jax
import jax.numpy as jnp
import mctx
import numpy as np
from jax import Array

from muzero import search


class KeptTrees:
    """One tree for each board, of at most `size` nodes, which follows the moves that are made."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.forget()

    def forget(self) -> None:
        self.trees: mctx.Tree = None
        self._searched: tuple[mctx.Tree, np.ndarray] | None = None

    def plant(self, root: mctx.RootFnOutput) -> None:
        self.trees = _empty_subtree(root, self._size)

    def note(self, trees: mctx.Tree, turn: np.ndarray) -> None:
        """The latest search. What it found on the opponent's turn cost no turn, and is not kept."""
        self._searched = (trees, turn)

    def follow(self, actions: np.ndarray) -> None:
        if self.trees is not None:
            self.trees = _subtree_after(self.trees, actions, self._size)
            if self._searched:
                self.trees = _renewed(self.trees, *self._searched, actions)
            self._searched = None

    def pruned(self, trees: mctx.Tree) -> mctx.Tree:
        return _subtree_after(trees, None, self._size)


_subtree_after = jax.jit(search.subtree_after, static_argnums=2)
_empty_subtree = jax.jit(search.empty_subtree, static_argnums=1)


@jax.jit
def _renewed(old: mctx.Tree, tree: mctx.Tree, turn: Array, actions: Array) -> mctx.Tree:
    new = search.subtree_after(tree, actions, old.node_visits.shape[1])
    return jax.tree.map(lambda a, b: jnp.where(turn, a.T, b.T).T, new, old)
