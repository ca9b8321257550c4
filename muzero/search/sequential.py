"""Searches that make one simulation at a time, and differ only in how they score a node's edges."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mctx
from jax import Array, lax

from muzero.search.arrays import argmax, simulation_keys, take
from muzero.search.loop import Forest, Rule, Simulator, forest_of
from muzero.search.nodes import Nodes, plant
from muzero.search.reuse import graft
from muzero.types import Count, PyTree


class Setting(NamedTuple):
    """The arrays that stay fixed during a search."""

    params: PyTree
    keys: Array
    tie_order: Array  # [batch, actions]
    invalid: Array | None
    max_depth: Count | None
    own: PyTree  # What the scores and the final choice need.


class Scoring(NamedTuple):
    """`scorer` gives a function from rows to the scores of their edges, until the trees change."""

    scorer: Callable[[Setting, Nodes], Callable[[Array], Array]]
    # The scores of childless nodes, from their rows and logits. See `Rule.first_choice`.
    first_scores: Callable[[Setting, Array, Array], Array] | None


def begin(
    params: PyTree,
    key: Array,
    root: mctx.RootFnOutput,
    simulations: int,
    invalid: Array | None,
    max_depth: Count | None,
    subtree: mctx.Tree | None,
    own: PyTree,
) -> tuple[Setting, Forest]:
    nodes = plant(root)
    if subtree is not None:
        nodes = graft(nodes, subtree, invalid)
    tie_order = jax.random.bits(jax.random.fold_in(key, 3), root.prior_logits.shape, jnp.uint8)
    keys = simulation_keys(key, simulations)
    setting = Setting(params, keys, tie_order.astype(jnp.int32), invalid, max_depth, own)
    return setting, forest_of(nodes, len(tie_order), simulations)


def advance(
    setting: Setting,
    forest: Forest,
    start: Count,
    stop: Count,
    recurrent_fn: mctx.RecurrentFn,
    scoring: Scoring,
    loop_fn: mctx.LoopFn = lax.fori_loop,
) -> Forest:
    batch = len(setting.tie_order)
    roots = jnp.arange(batch, dtype=jnp.int32)

    def best(rows: Array, scores: Array) -> Array:
        return argmax(scores, take(setting.tie_order, lax.rem(rows, jnp.int32(batch))))

    def selector(nodes: Nodes) -> Callable[[Array], Array]:
        score = scoring.scorer(setting, nodes)
        return lambda rows: best(rows, score(rows))

    def first_choice(rows: Array, logits: Array) -> Array:
        assert scoring.first_scores
        return best(rows, scoring.first_scores(setting, rows, logits))

    rule = Rule(selector, first_choice if scoring.first_scores else None)
    simulator = Simulator(
        setting.params, recurrent_fn, rule, setting.keys, batch, setting.max_depth
    )

    def simulate(simulation: Count, forest: Forest) -> Forest:
        scores = scoring.scorer(setting, forest.nodes)(roots)
        if setting.invalid is not None:
            scores = jnp.where(setting.invalid, -jnp.inf, scores)
        return simulator.wave(forest, simulation, argmax(scores, setting.tie_order)[None])

    return loop_fn(start, stop, simulate, forest)


def until(
    deadline: float,
    most: int,
    state: PyTree,
    step: Callable[[PyTree, int, int], PyTree],
    clock: Callable[[], float] = time.monotonic,
) -> PyTree:
    """Calls `step(state, start, stop)` on ever more of `most` rounds, while there is time.

    At least one round runs.
    """
    if most < 1:
        raise ValueError(f"The most simulations or trials is {most}; it must be at least 1.")
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(state)):
        raise TypeError("A timed search reads a clock: call it outside jit, vmap and scan.")
    done, count, now = 0, 1, clock()
    while count:
        state = jax.block_until_ready(step(state, done, done + count))
        done += count
        before, now = now, clock()
        if now >= deadline:
            break
        # Plan for half of the time left, since simulations slow down as the tree deepens.
        affordable = (deadline - now) / 2 * count / max(now - before, 1e-9)
        count = min(int(min(max(affordable, 1), 4 * count)), most - done)
    return state
