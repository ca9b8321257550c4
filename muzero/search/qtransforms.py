"""The MuZero paper's Q transform, and the cheapest correct way to apply any Q transform."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mctx
from jax import Array

from muzero.devices.jax_settings import lenient
from muzero.search.arrays import take, widened
from muzero.search.nodes import NONE, Nodes, Stats, edges, to_tree, view
from muzero.types import Count, PyTree, Scalar

QTransform = Callable[[mctx.Tree, Count], Array]
QReader = Callable[[Nodes], Callable[[Array], Array]]

_NODE_LOCAL = (
    mctx.qtransform_by_min_max,
    mctx.qtransform_by_parent_and_siblings,
    mctx.qtransform_completed_by_mix_value,
)


@lenient()
def qtransform_by_tree_min_max(
    tree: mctx.Tree, node_index: Count, *, epsilon: Scalar = 1e-8
) -> Array:
    """A node's Q values, scaled to [0, 1] by the lowest and highest Q in its (unbatched) tree.

    Unvisited actions get 0. `epsilon` is the smallest range that Q is divided by.
    """
    tree = _beyond_float16(jax.tree.map(jnp.asarray, tree))
    q = tree.children_rewards + tree.children_discounts * tree.children_values
    return _within(_bounds(q, tree.children_visits > 0), tree, node_index, epsilon=epsilon)


def _beyond_float16(arrays: PyTree) -> PyTree:
    """Float16 rounds a transform's epsilon to 0, so that equal Q values would give 0 / 0."""
    return jax.tree.map(lambda x: widened(x) if x.dtype == jnp.float16 else x, arrays)


def _bounds(q: Array, visited: Array, axis: int | None = None) -> tuple[Array, Array]:
    return jnp.where(visited, q, jnp.inf).min(axis), jnp.where(visited, q, -jnp.inf).max(axis)


def _within(
    bounds: tuple[Array, Array], tree: mctx.Tree, node: Count, epsilon: Scalar = 1e-8
) -> Array:
    low, high = bounds
    scaled = (tree.qvalues(node) - low) / jnp.maximum(high - low, epsilon)
    return jnp.where(tree.children_visits[node] > 0, scaled, 0)


def _completed_by_mix_value(
    nodes: Nodes,
    rows: Array,
    *,
    value_scale: Scalar = 0.1,
    maxvisit_init: Scalar = 50.0,
    rescale_values: bool = True,
    use_mixed_value: bool = True,
    epsilon: Scalar = 1e-8,
) -> Array:
    """mctx's transform of this name, as [actions, rows], which a CPU vectorises across rows."""
    edge = edges(nodes, rows)
    q, tried = edge.reward + edge.discount * edge.value, edge.visits > 0
    value = take(nodes.raw_value, rows)
    if use_mixed_value:
        tiny = jnp.finfo(q.dtype).tiny
        prior = jax.nn.softmax(take(nodes.logits, rows).T.astype(q.dtype), 0)
        prior = jnp.where(tried, jnp.maximum(prior, tiny), 0)
        mean_q = jnp.sum(prior / jnp.maximum(prior.sum(0), tiny) * q, 0)
        value = (value + edge.visits.sum(0) * mean_q) / (edge.visits.sum(0) + 1)
    q = jnp.where(tried, q, value)
    if rescale_values:
        q = (q - q.min(0)) / jnp.maximum(q.max(0) - q.min(0), epsilon)
    return ((maxvisit_init + edge.visits.max(0)) * value_scale * q).astype(nodes.raw_value.dtype)


def _unwrap(qtransform: QTransform) -> tuple[Callable[..., Array], dict[str, PyTree]]:
    if isinstance(qtransform, functools.partial):
        return qtransform.func, qtransform.keywords
    return qtransform, {}


def is_node_local(qtransform: QTransform) -> bool:
    """Whether the transform is known to read nothing but the node and its edges."""
    return _unwrap(qtransform)[0] in _NODE_LOCAL


def q_reader(
    qtransform: QTransform, nodes: Nodes, batch: int, invalid: Array | None, extra: PyTree = None
) -> Callable[[Array], Array]:
    """A function from rows to their transformed Q values.

    Unless the transform is node-local, it takes one row of each tree, in order.
    It holds until the trees next change; what depends on a whole tree is computed here, once.
    """
    function, options = _unwrap(qtransform)
    if function is mctx.qtransform_completed_by_mix_value:
        return lambda rows: _completed_by_mix_value(nodes, rows, **options).T
    nodes = nodes._replace(raw_value=_beyond_float16(nodes.raw_value))
    if is_node_local(qtransform):
        return lambda rows: jax.vmap(lambda node: qtransform(node, 0))(view(nodes, rows[:, None]))
    if function is qtransform_by_tree_min_max:
        stats = Stats.unpack(nodes.stats.reshape(-1, batch, nodes.stats.shape[-1]))
        q = (stats.reward + stats.discount * stats.value).astype(nodes.raw_value.dtype)
        bounds = _bounds(q, nodes.parent.reshape(-1, batch) != NONE, axis=0)
        scale = jax.vmap(lambda bounds, node: _within(bounds, node, 0, **options))
        return lambda rows: scale(bounds, view(nodes, rows[:, None]))

    tree = to_tree(nodes, batch, invalid, extra)
    return lambda rows: jax.vmap(qtransform)(tree, rows // batch)
