"""One wave of simulations: descend, expand, back up. Every search is a loop over this.

A wave runs `width` simulations in each of `batch` trees, in `width * batch` lanes. The
simulations of one tree must leave its root by different actions, so that no two lanes meet.

Lanes walk in step, so a walk lasts as long as the longest path. Where the rule allows it, each
node therefore remembers its next action: the walk only follows pointers, and the rule is applied
to a packed list of the nodes that the last backup changed.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mctx
from jax import Array, lax

from muzero.search.arrays import add, put, running_total, take
from muzero.search.nodes import NONE, Nodes, Stats, leaves, like, with_room
from muzero.types import Count, PyTree

Select = Callable[[Array], Array]  # From rows to the action that each of those nodes takes next.

_SMALL_CHUNK = 32  # With fewer rows than this, starting an operation costs more than its work.


class Rule(NamedTuple):
    """How a search chooses below the root."""

    selector: Callable[[Nodes], Select]
    # From the rows and logits of childless nodes to their first action. Giving it promises that
    # a node's choice changes only when the node is visited, and so may be remembered.
    first_choice: Callable[[Array, Array], Array] | None = None


class Forest(NamedTuple):
    """A batch of trees in mid-search."""

    nodes: Nodes
    choice: Array  # [rows]: the action that each node remembers
    target: Array  # [rows]: the child that this action leads to
    stale: Array  # [rows]: starts with the rows whose choice is out of date
    num_stale: Array


def forest_of(nodes: Nodes, batch: int, simulations: int) -> Forest:
    """The trees, with room for the simulations to come."""
    num_stale = jnp.int32(len(nodes.parent) - batch)
    nodes = with_room(nodes, simulations * batch)
    rows = jnp.arange(len(nodes.parent), dtype=jnp.int32)
    return Forest(
        nodes=nodes,
        choice=jnp.zeros_like(rows),
        target=jnp.full_like(rows, NONE),
        stale=jnp.minimum(rows + batch, len(rows) - 1),  # Whatever a reused subtree brought.
        num_stale=num_stale,
    )


class _Edge(NamedTuple):
    """Where each lane stands."""

    parent: Array
    action: Array
    child: Array  # NONE if it is not expanded yet.
    depth: Array  # The parent's.


@dataclasses.dataclass(frozen=True)
class Simulator:
    """What stays fixed during a search."""

    params: PyTree
    recurrent_fn: mctx.RecurrentFn
    rule: Rule
    keys: Array  # One for each simulation.
    batch: int
    max_depth: Count | None = None

    def wave(
        self, forest: Forest, simulation: Count, root_actions: Array, deepest: int | None = None
    ) -> Forest:
        """Runs the simulations numbered from `simulation` on, which begin with `root_actions`.

        `root_actions` has shape [width, batch]. `deepest` promises that no new leaf lies deeper,
        which saves compiling loops that would run once at most.
        """
        if self.rule.first_choice and (deepest is None or deepest > 2):
            forest = _refreshed(forest, self.rule.selector(forest.nodes), root_actions.size)
        edge = self._descend(forest, root_actions, deepest)
        new = self._expand(forest.nodes, simulation, edge, from_roots=deepest == 1)
        first_row = len(forest.choice) - (len(self.keys) - simulation) * self.batch
        forest = self._attach(forest, new, jnp.asarray(first_row, jnp.int32), edge.child)
        return self._back_up(forest, new, edge.depth, deepest)

    def _descend(self, forest: Forest, root_actions: Array, deepest: int | None) -> _Edge:
        """Each lane's first edge that is not expanded yet, or that is at the depth limit."""
        nodes = forest.nodes
        select = None if self.rule.first_choice else self.rule.selector(nodes)

        def going(edge: _Edge) -> Array:
            if self.max_depth is None:
                return edge.child != NONE
            return (edge.child != NONE) & (edge.depth + 1 < self.max_depth)

        def step(edge: _Edge) -> _Edge:
            moves = going(edge)
            parent = lax.select(moves, edge.child, edge.parent)
            if select:
                action = select(parent)
                child = _child(nodes, parent, action)
            else:
                action, child = take(forest.choice, parent), take(forest.target, parent)
            action = lax.select(moves, action, edge.action)
            child = lax.select(moves, child, edge.child)
            return _Edge(parent, action, child, edge.depth + moves)

        roots = jnp.tile(jnp.arange(self.batch, dtype=jnp.int32), len(root_actions))
        action = root_actions.ravel()
        edge = _Edge(roots, action, _child(nodes, roots, action), jnp.zeros_like(roots))
        if deepest == 1:
            return edge._replace(child=jnp.full_like(roots, NONE))
        if deepest == 2:
            return step(edge)
        return lax.while_loop(lambda edge: going(edge).any(), step, edge)

    def _expand(self, nodes: Nodes, simulation: Count, edge: _Edge, from_roots: bool) -> Nodes:
        """One call of the model, mapped over the wave so that it sees the caller's batch size."""

        def evaluate(key: Array, action: Array, embedding: PyTree) -> PyTree:
            output = self.recurrent_fn(self.params, key, action, embedding)
            step, embedding = jax.tree.map(jnp.asarray, output)
            _check_step(step, self.batch, nodes.children.shape[-1])
            return step, embedding

        actions = edge.action.reshape(-1, self.batch)
        keys = lax.dynamic_slice_in_dim(self.keys, simulation, len(actions))
        # Lanes that all start from the roots share what the model computes from those alone.
        shared = from_roots or len(actions) == 1
        parents = edge.parent[: self.batch] if shared else edge.parent.reshape(actions.shape)
        embedding = jax.tree.map(lambda table: take(table, parents), nodes.embedding)
        if len(actions) == 1:
            step, embedding = evaluate(keys[0], actions[0], embedding)
        else:
            outputs = jax.vmap(evaluate, (0, 0, None if shared else 0))(keys, actions, embedding)
            step, embedding = jax.tree.map(lambda x: lax.collapse(x, 0, 2), outputs)
        return like(leaves(step, embedding, edge.parent, edge.action), nodes)

    def _attach(self, forest: Forest, new: Nodes, first_row: Array, child: Array) -> Forest:
        nodes, choice = forest.nodes, forest.choice
        rows = first_row + jnp.arange(len(child), dtype=jnp.int32)
        if self.max_depth is not None:
            # A node at the depth limit is evaluated again in place, and keeps its visits.
            rows = jnp.where(child == NONE, rows, child)
            stats = Stats.unpack(new.stats)
            visits = stats.visits + Stats.unpack(take(nodes.stats, rows)).visits
            new = new._replace(
                stats=stats._replace(visits=visits, total=stats.total * visits).pack()
            )

        def write(table: Array, block: Array) -> Array:
            if self.max_depth is not None:
                return put(table, rows, block)
            return lax.dynamic_update_slice_in_dim(
                table, block, first_row, 0, allow_negative_indices=False
            )

        if self.rule.first_choice:
            choice = write(choice, self.rule.first_choice(rows, new.logits))
        slots = _slot(nodes, new.parent, new.action)
        children = put(nodes.children.ravel(), slots, rows).reshape(nodes.children.shape)
        nodes = jax.tree.map(write, nodes, new)._replace(children=children)
        return forest._replace(nodes=nodes, choice=choice)

    def _back_up(self, forest: Forest, new: Nodes, depth: Array, deepest: int | None) -> Forest:
        """Adds each leaf's return to its ancestors, and lists those below the root as stale."""
        nodes = forest.nodes
        ends = running_total(depth)  # Of each lane's stretch of the list.

        def step(state: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
            rows, returns, table, stale, level = state
            stats, zeros = Stats.unpack(take(table, rows)), jnp.zeros_like(returns)
            if self.rule.first_choice:
                stale = put(stale, jnp.where(level < depth, ends - 1 - level, NONE), rows)
            return (
                take(nodes.parent, rows),  # Past a root this stays NONE, as row 0 is a root.
                stats.reward + stats.discount * returns,
                add(table, rows, Stats(zeros + 1, returns, zeros, zeros).pack()),
                stale,
                level + 1,
            )

        leaf = Stats.unpack(new.stats)
        state = new.parent, leaf.reward + leaf.discount * leaf.total, nodes.stats, forest.stale, 0
        if deepest == 1:
            *_, table, stale, _ = step(state)
        else:
            *_, table, stale, _ = lax.while_loop(lambda s: (s[0] != NONE).any(), step, state)
        return forest._replace(nodes=nodes._replace(stats=table), stale=stale, num_stale=ends[-1])


def _refreshed(forest: Forest, select: Select, lanes: int) -> Forest:
    """Up-to-date choices. The last chunk runs past the stale rows, which does no harm."""
    size = min(max(lanes, min(4 * lanes, _SMALL_CHUNK)), len(forest.stale))

    def refresh(chunk: Array, memory: tuple[Array, Array]) -> tuple[Array, Array]:
        rows = lax.dynamic_slice_in_dim(
            forest.stale, chunk * size, size, allow_negative_indices=False
        )
        action = select(rows)
        choice, target = memory
        return put(choice, rows, action), put(target, rows, _child(forest.nodes, rows, action))

    chunks = lax.div(forest.num_stale + size - 1, jnp.int32(size))
    choice, target = lax.fori_loop(0, chunks, refresh, (forest.choice, forest.target))
    return forest._replace(choice=choice, target=target)


def _child(nodes: Nodes, rows: Array, action: Array) -> Array:
    return take(nodes.children.ravel(), _slot(nodes, rows, action))


def _slot(nodes: Nodes, rows: Array, action: Array) -> Array:
    return rows * nodes.children.shape[-1] + action


def _check_step(step: mctx.RecurrentFnOutput, batch: int, actions: int) -> None:
    for name in ("reward", "discount", "value", "prior_logits"):
        shape = jnp.shape(getattr(step, name))
        expected = (batch, actions) if name == "prior_logits" else (batch,)
        if shape != expected:
            raise ValueError(f"recurrent_fn returned {name} of shape {shape}; expected {expected}.")
