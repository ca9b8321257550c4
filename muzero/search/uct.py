"""Monte Carlo tree search without a network: select, expand, simulate, back up (UCT)."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mctx
from jax import Array

from muzero.devices.jax_settings import lenient
from muzero.search import sequential
from muzero.search.arrays import argmax, mask_logits, take
from muzero.search.loop import Forest
from muzero.search.nodes import Nodes, Stats, checked, edges, to_tree
from muzero.search.rollouts import RolloutPolicy, Rollouts, at_random, is_legal
from muzero.search.sequential import Setting
from muzero.types import Count, PyTree, Scalar

_DRAWS = 1021  # Random numbers are drawn once, and looked up by node and visit.
_AHEAD = 1e30  # Of any score made of values.


class _Own(NamedTuple):
    draws: Array  # [_DRAWS, actions + 1]
    exploration: Scalar
    epsilon: Scalar


@lenient()
def uct_policy(
    params: PyTree,
    rng_key: Array,
    root: mctx.RootFnOutput,
    recurrent_fn: mctx.RecurrentFn,
    num_simulations: int,
    invalid_actions: Array | None = None,
    *,
    exploration: Scalar = 2**0.5,
    epsilon: Scalar = 0.0,
    policy: RolloutPolicy = at_random,
    rollouts: int = 1,
    max_steps: int = 1000,
    by_value: bool = False,
    subtree: mctx.Tree | None = None,
    seconds: float | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> mctx.PolicyOutput:
    """A node tries each legal action once, and then the best by Q + exploration × √(ln N / n).

    With the chance `epsilon` it tries any, so `exploration=0` makes it ε-greedy. A leaf is worth
    its `rollouts` under `policy`. The move is the most visited, or with `by_value` the best.
    With `seconds` it stops when they have passed, and must be called outside `jax.jit`.
    """
    began = clock()
    if num_simulations < 1:
        raise ValueError(f"num_simulations is {num_simulations}; it must be at least 1.")
    setting, forest = _begin(
        params, rng_key, root, num_simulations, invalid_actions, subtree, exploration, epsilon
    )
    step = functools.partial(_advance, Rollouts(recurrent_fn, policy, max_steps, rollouts), setting)
    if seconds is None:
        return _finish(setting, step(forest, 0, num_simulations).nodes, by_value)
    jax.block_until_ready(forest)
    reserve = clock() - began  # Handing the tree over takes about as long as setting it up did.
    forest = sequential.until(began + seconds - reserve, num_simulations, forest, step, clock)
    return _finish(setting, forest.nodes, by_value)


@functools.partial(jax.jit, static_argnames="simulations")
def _begin(
    params: PyTree,
    key: Array,
    root: mctx.RootFnOutput,
    simulations: int,
    invalid: Array | None,
    subtree: mctx.Tree | None,
    exploration: Scalar,
    epsilon: Scalar,
) -> tuple[Setting, Forest]:
    root = checked(root)
    key, draw_key = jax.random.split(key)
    root = root.replace(prior_logits=mask_logits(root.prior_logits, invalid))
    draws = jax.random.uniform(draw_key, (_DRAWS, root.prior_logits.shape[-1] + 1))
    own = _Own(draws, exploration, epsilon)
    return sequential.begin(params, key, root, simulations, invalid, None, subtree, own)


def _scores(setting: Setting, rows: Array, logits: Array, edge: Stats) -> Array:
    """[rows, actions], from edges of that shape."""
    own, visits = setting.own, edge.visits.sum(-1, keepdims=True)
    draws = take(own.draws, (rows % _DRAWS * 389 + jnp.int32(visits[:, 0])) % _DRAWS)
    bonus = jnp.sqrt(jnp.log(jnp.maximum(visits, 1)) / jnp.maximum(edge.visits, 1))
    scores = edge.reward + edge.discount * edge.value + own.exploration * bonus
    scores = jnp.where(draws[:, :1] < own.epsilon, draws[:, 1:], scores)
    scores = jnp.where(edge.visits == 0, _AHEAD * (1 + draws[:, 1:]), scores)
    return jnp.where(is_legal(logits), scores, -jnp.inf)


def _edges(nodes: Nodes, rows: Array) -> Stats:
    return Stats(*(field.T for field in edges(nodes, rows)))


@functools.partial(jax.jit, static_argnums=0, donate_argnames="forest")
def _advance(
    simulate: Rollouts, setting: Setting, forest: Forest, start: Count, stop: Count
) -> Forest:
    def scorer(setting: Setting, nodes: Nodes) -> Callable[[Array], Array]:
        return lambda rows: _scores(setting, rows, take(nodes.logits, rows), _edges(nodes, rows))

    def first_scores(setting: Setting, rows: Array, logits: Array) -> Array:
        return _scores(setting, rows, logits, Stats(*[jnp.zeros(logits.shape)] * 4))

    scoring = sequential.Scoring(scorer, first_scores)
    return sequential.advance(setting, forest, start, stop, simulate, scoring)


@functools.partial(jax.jit, static_argnames="by_value")
def _finish(setting: Setting, nodes: Nodes, by_value: bool) -> mctx.PolicyOutput:
    batch = len(setting.tie_order)
    edge = _edges(nodes, jnp.arange(batch, dtype=jnp.int32))
    finalists = edge.visits >= (1 if by_value else edge.visits.max(-1, keepdims=True))
    values = jnp.where(finalists, edge.reward + edge.discount * edge.value, -jnp.inf)
    return mctx.PolicyOutput(
        action=argmax(values, setting.tie_order),
        action_weights=edge.visits / edge.visits.sum(-1, keepdims=True),
        search_tree=to_tree(nodes, batch, setting.invalid),
    )
