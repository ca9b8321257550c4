"""The search's own storage, and its translation to and from `mctx.Tree`.

All B trees of a batch share flat tables. Node `n` of tree `b` is row `n * B + b`, so the nodes
that a wave adds are one contiguous block. An edge's statistics live in the node that it leads to.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mctx
from jax import Array

from muzero.search.arrays import take, widened
from muzero.types import PyTree

NONE = -1  # In place of a row: no parent, or a child that is not expanded yet.


class Stats(NamedTuple):
    """What a backup reads and writes, packed so that one memory access fetches it all."""

    visits: Array
    total: Array  # Of the returns from this node. A sum, so that a backup only adds.
    reward: Array  # Of the edge into this node, as is the discount.
    discount: Array

    @property
    def value(self) -> Array:
        return self.total / jnp.maximum(self.visits, 1)

    def pack(self) -> Array:
        return jnp.stack(self, axis=-1)

    @classmethod
    def unpack(cls, packed: Array) -> Stats:
        return cls(*(jax.lax.index_in_dim(packed, i, -1, False) for i in range(len(cls._fields))))


class Nodes(NamedTuple):
    """One row per node. A row with no visits is unused."""

    stats: Array  # [rows, 4]: packed `Stats`
    parent: Array  # [rows]
    action: Array  # [rows]: what led here from the parent
    children: Array  # [rows, actions]
    raw_value: Array  # [rows]
    logits: Array  # [rows, actions]
    prior: Array  # [rows, actions]: the softmax of the logits
    embedding: PyTree  # [rows, ...]


def leaves(step: mctx.RecurrentFnOutput, embedding: PyTree, parent: Array, action: Array) -> Nodes:
    """Childless nodes, visited once, from the model's output."""
    dtype = widened(step.value).dtype
    stats = Stats(jnp.ones_like(step.value), step.value, step.reward, step.discount)
    return Nodes(
        stats=Stats(*(jnp.asarray(x, dtype) for x in stats)).pack(),
        parent=parent,
        action=action,
        children=jnp.full(step.prior_logits.shape, NONE, jnp.int32),
        raw_value=step.value,
        logits=step.prior_logits,
        prior=jax.nn.softmax(step.prior_logits),
        embedding=embedding,
    )


def checked(root: mctx.RootFnOutput) -> mctx.RootFnOutput:
    """The caller's root as JAX arrays, whose shapes agree."""
    root = jax.tree.map(jnp.asarray, root)
    if root.prior_logits.ndim != 2 or root.value.shape != root.prior_logits.shape[:1]:
        raise ValueError(
            "The root needs prior_logits of shape [batch, actions] and a value of shape [batch]; "
            f"they have {root.prior_logits.shape} and {root.value.shape}."
        )
    for leaf in jax.tree.leaves(root.embedding):
        if leaf.shape[:1] != root.value.shape:
            raise ValueError(
                f"The root's embedding holds an array of shape {leaf.shape}; "
                f"its first axis must be the batch, of {len(root.value)}."
            )
    # Whole numbers here would round every value and logit that the tree stores later.
    return root.replace(prior_logits=_floating(root.prior_logits), value=_floating(root.value))


def _floating(x: Array) -> Array:
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)


def plant(root: mctx.RootFnOutput) -> Nodes:
    """Trees that hold their roots and nothing else."""
    zero, none = jnp.zeros_like(root.value), jnp.full(root.value.shape, NONE, jnp.int32)
    step = mctx.RecurrentFnOutput(
        reward=zero, discount=zero, prior_logits=root.prior_logits, value=root.value
    )
    return leaves(step, root.embedding, none, none)


def like(nodes: Nodes, others: Nodes) -> Nodes:
    """`nodes` in the dtypes of `others`."""
    return jax.tree.map(lambda x, y: x if x.dtype == y.dtype else x.astype(y.dtype), nodes, others)


def with_room(nodes: Nodes, rows: int) -> Nodes:
    """The same trees, followed by `rows` unused rows."""

    def extend(table: Array, fill: int = 0) -> Array:
        blank = jnp.full_like(table, fill, shape=(len(table) + rows, *table.shape[1:]))
        return jax.lax.dynamic_update_slice_in_dim(blank, table, 0, 0)

    links = {name: extend(getattr(nodes, name), NONE) for name in ("parent", "action", "children")}
    return jax.tree.map(extend, nodes)._replace(**links)


def edges(nodes: Nodes, rows: Array) -> Stats:
    """The edges out of `rows`, as [actions, rows]. One that is not expanded is all zeros."""
    children = take(nodes.children, rows).T
    stats = Stats.unpack(take(nodes.stats, children))
    return Stats(*(jnp.where(children != NONE, field, 0) for field in stats))


def view(
    nodes: Nodes, rows: Array, invalid: Array | None = None, extra: PyTree = None
) -> mctx.Tree:
    """The nodes in `rows`, of shape [trees, nodes], as an `mctx.Tree` whose links are still rows.

    XLA computes only the fields that are read.
    """
    own = jax.tree.map(lambda table: take(table, rows), nodes)
    stats = Stats.unpack(own.stats)
    expanded = own.children != NONE
    edges = Stats.unpack(jnp.where(expanded[..., None], take(nodes.stats, own.children), 0))
    dtype = own.raw_value.dtype
    return mctx.Tree(
        node_visits=stats.visits.astype(jnp.int32),
        raw_values=own.raw_value,
        node_values=stats.value.astype(dtype),
        parents=own.parent,
        action_from_parent=own.action,
        children_index=own.children,
        children_prior_logits=own.logits,
        children_visits=edges.visits.astype(jnp.int32),
        children_rewards=edges.reward.astype(dtype),
        children_discounts=edges.discount.astype(dtype),
        children_values=edges.value.astype(dtype),
        embeddings=own.embedding,
        root_invalid_actions=invalid,
        extra_data=extra,
    )


def edge_visits(nodes: Nodes, rows: Array) -> Array:
    """How often the nodes in `rows` have taken each action."""
    return edges(nodes, rows).visits.T.astype(jnp.int32)


def to_tree(nodes: Nodes, batch: int, invalid: Array | None, extra: PyTree = None) -> mctx.Tree:
    """The whole batch as an `mctx.Tree`."""
    if invalid is None:
        invalid = jnp.zeros_like(nodes.logits[:batch])
    rows = jnp.arange(len(nodes.parent), dtype=jnp.int32).reshape(-1, batch).T
    tree = view(nodes, rows, invalid, extra)
    # Flooring division leaves NONE as it is.
    return tree.replace(parents=tree.parents // batch, children_index=tree.children_index // batch)


def from_tree(tree: mctx.Tree) -> Nodes:
    """The inverse of `to_tree`."""
    tree = jax.tree.map(jnp.asarray, tree)
    batch = len(tree.parents)

    def flat(field: Array) -> Array:
        return field.swapaxes(0, 1).reshape(field.shape[0] * field.shape[1], *field.shape[2:])

    def link(index: Array) -> Array:
        owner = jnp.arange(batch, dtype=jnp.int32).reshape(-1, *[1] * (index.ndim - 1))
        return flat(jnp.where(index == NONE, NONE, index * batch + owner))

    parent, action = link(tree.parents), flat(tree.action_from_parent)
    step = mctx.RecurrentFnOutput(
        reward=jnp.where(parent == NONE, 0, flat(tree.children_rewards)[parent, action]),
        discount=jnp.where(parent == NONE, 0, flat(tree.children_discounts)[parent, action]),
        prior_logits=flat(tree.children_prior_logits),
        value=flat(tree.raw_values),
    )
    nodes = leaves(step, jax.tree.map(flat, tree.embeddings), parent, action)
    stats = Stats.unpack(nodes.stats)._replace(
        visits=flat(tree.node_visits), total=flat(widened(tree.node_values) * tree.node_visits)
    )
    return nodes._replace(stats=stats.pack(), children=link(tree.children_index))
