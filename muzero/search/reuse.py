"""Keeping the chosen move's subtree for the next search. Sound only over true rules."""

import jax
import jax.numpy as jnp
import mctx
from jax import Array

from muzero.devices.jax_settings import lenient
from muzero.search.arrays import take
from muzero.search.nodes import NONE, Nodes, checked, from_tree, like, plant, to_tree, with_room


@lenient()
def empty_subtree(root: mctx.RootFnOutput, max_nodes: int) -> mctx.Tree:
    """A subtree with nothing to reuse, in the shape that `subtree_after` gives."""
    roots = plant(checked(root))
    batch = len(roots.parent)
    return _as_subtree(with_room(roots, (max_nodes - 1) * batch), batch)


@lenient()
def subtree_after(tree: mctx.Tree, action: Array | None, max_nodes: int) -> mctx.Tree:
    """What each tree knows about the position after `action`, with that position as the root.

    The `max_nodes` most visited nodes are kept. Nothing is kept for an action that was never
    tried, or for a negative one: pass -1 where a new game begins. With None the root stays, and
    the tree is only pruned.
    """
    if max_nodes < 1:
        raise ValueError(f"max_nodes is {max_nodes}; it must be at least 1.")
    batch, size = tree.parents.shape
    nodes = with_room(from_tree(tree), max_nodes * batch)
    roots = jnp.arange(batch, dtype=jnp.int32)
    new_root = (
        roots if action is None else jnp.where(action < 0, NONE, nodes.children[roots, action])
    )

    # Each pass doubles how far up the tree a node has looked for the new root.
    rows = jnp.arange(len(nodes.parent), dtype=jnp.int32)
    inside = rows == new_root[rows % batch]
    ancestor = jnp.where(nodes.parent == NONE, rows, nodes.parent)
    for _ in range(size.bit_length()):
        inside, ancestor = inside | inside[ancestor], ancestor[ancestor]

    # A parent has more visits than its child, so the most visited nodes are connected.
    visits = jnp.where(inside[: size * batch].reshape(size, batch), tree.node_visits.T, 0)
    order = jnp.argsort(-jnp.pad(visits, ((0, max_nodes), (0, 0))), axis=0)[:max_nodes]
    source = (order * batch + roots).ravel()
    source = jnp.where(inside[source], source, len(rows) - 1)  # The last row is unused.
    target = jnp.where(inside[source], rows[: len(source)], NONE)
    moved = jnp.full_like(rows, NONE).at[source].set(target)

    def relink(link: Array) -> Array:
        return jnp.where(link == NONE, NONE, take(moved, link))

    kept = jax.tree.map(lambda table: table[source], nodes)
    kept = kept._replace(
        parent=relink(kept.parent),
        action=kept.action.at[:batch].set(NONE),
        children=relink(kept.children),
    )
    return _as_subtree(kept, batch)


def _as_subtree(nodes: Nodes, batch: int) -> mctx.Tree:
    """Root noise widens a search's logits to the default float, so every subtree has them so."""
    return to_tree(nodes._replace(logits=nodes.logits.astype(float)), batch, None)


def graft(roots: Nodes, subtree: mctx.Tree, invalid: Array | None) -> Nodes:
    """The subtree's statistics and descendants, under the fresh roots' priors and embeddings.

    A root starts afresh if its subtree has no edges, or has tried an action that is invalid.
    """
    batch, size = subtree.parents.shape
    if subtree.children_index[:, 0].shape != roots.children.shape:
        raise ValueError(
            f"The subtree has {batch} roots and {subtree.num_actions} actions, "
            f"but the root's prior_logits have shape {roots.children.shape}."
        )
    fresh, old = with_room(roots, (size - 1) * batch), like(from_tree(subtree), roots)
    tried = old.children[:batch] != NONE
    usable = tried.any(-1)
    if invalid is not None:
        usable &= ~(tried & (invalid != 0)).any(-1)

    def merge(keep: Array, old: Array, fresh: Array) -> Array:
        return jnp.where(keep.reshape(-1, *[1] * (old.ndim - 1)), old, fresh)

    keep = jnp.tile(usable, size)
    below_root = keep.at[:batch].set(False)
    return jax.tree.map(lambda old, fresh: merge(below_root, old, fresh), old, fresh)._replace(
        stats=merge(keep, old.stats, fresh.stats),
        children=merge(keep, old.children, fresh.children),
    )
