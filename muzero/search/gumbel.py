"""Gumbel MuZero's search (Danihelka et al., 2022), with each sweep of the root as one wave."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import mctx
from jax import Array, lax

from muzero.search import halving
from muzero.search.arrays import argmax, mask_logits, simulation_keys, take
from muzero.search.loop import Forest, Rule, Select, Simulator, forest_of
from muzero.search.nodes import Nodes, plant, to_tree, view
from muzero.search.qtransforms import QTransform, is_node_local, q_reader

State = tuple[Forest, Array]  # The trees, and the root scores as they stood when the sweep began.


def gumbel_muzero_policy(
    params: Any,
    rng_key: Array,
    root: mctx.RootFnOutput,
    recurrent_fn: mctx.RecurrentFn,
    num_simulations: int,
    invalid_actions: Array | None = None,
    max_depth: Any = None,
    loop_fn: mctx.LoopFn = lax.fori_loop,
    *,
    qtransform: QTransform = mctx.qtransform_completed_by_mix_value,
    max_num_considered_actions: int = 16,
    gumbel_scale: Any = 1.0,
    waves: bool = True,
) -> mctx.PolicyOutput:
    """Sequential Halving with Gumbel noise, in place of `mctx.gumbel_muzero_policy`.

    The arguments and the result are mctx's. `waves=False` runs the same search one simulation
    at a time, which compiles less code and never puts `recurrent_fn` under `jax.vmap`.
    """
    invalid = invalid_actions
    logits = mask_logits(root.prior_logits, invalid)
    nodes = plant(root.replace(prior_logits=logits))
    batch, actions = logits.shape
    roots = jnp.arange(batch, dtype=jnp.int32)

    search_key, gumbel_key = jax.random.split(rng_key)
    gumbel = gumbel_scale * jax.random.gumbel(gumbel_key, logits.shape, logits.dtype)
    extra = mctx.GumbelMuZeroExtraData(root_gumbel=gumbel)
    keys = simulation_keys(search_key, num_simulations)
    read_q = functools.partial(q_reader, qtransform, batch=batch, invalid=invalid, extra=extra)

    def selector(nodes: Nodes) -> Select:
        q = read_q(nodes)
        return lambda rows: _most_owed(
            take(nodes.logits, rows) + q(rows), _edge_visits(nodes, rows)
        )

    local = is_node_local(qtransform)
    rule = Rule(selector, (lambda _, logits: argmax(logits)) if local else None)
    simulator = Simulator(params, recurrent_fn, rule, keys, batch, max_depth)

    most = min(max_num_considered_actions, actions)
    candidates = most if invalid is None else jnp.minimum(most, (invalid == 0).sum(-1))
    timetable = jnp.asarray(halving.sweep_table(most, num_simulations))

    def root_scores(q: Array) -> Array:
        # The floor keeps a legal action whose logit is -inf ahead of those that are ruled out.
        scores = jnp.maximum(gumbel + logits + q, jnp.finfo(logits.dtype).min).astype(jnp.float32)
        return scores if invalid is None else jnp.where(invalid, -jnp.inf, scores)

    def wave(index: Any, state: State, start: Any, width: int, deepest: int | None) -> State:
        forest, scores = state
        simulation = start + index * width
        if deepest == 1:  # Nothing is visited yet.
            return simulator.wave(forest, simulation, _best(scores, width), deepest), scores
        # A survivor has been visited once in each earlier sweep, and not yet in this one.
        sweep = timetable[candidates, simulation][..., None]
        visits = _edge_visits(forest.nodes, roots)
        begins = visits.max(-1, keepdims=True) == sweep
        scores = jnp.where(begins, root_scores(read_q(forest.nodes)(roots)), scores)
        chosen = _best(jnp.where(visits == sweep, scores, -jnp.inf), width)
        return simulator.wave(forest, simulation, chosen, deepest), scores

    state = forest_of(nodes, batch, num_simulations), root_scores(jnp.zeros(()))
    # Subtrees are independent only if Q is transformed node by node. A wave also needs one
    # timetable for all roots, and a mask all but rules that out if every action is a candidate.
    waves &= local and loop_fn is lax.fori_loop
    waves &= invalid is None or most < actions
    done: Any = 0
    if waves:
        in_step = True if invalid is None else jnp.all(candidates == most)
        for run in halving.runs(most, num_simulations):
            body = functools.partial(wave, start=run.start, width=run.width, deepest=run.deepest)
            count = run.waves * in_step
            state = (
                body(0, state)
                if invalid is None and count == 1
                else lax.fori_loop(0, count, body, state)
            )
        done = num_simulations * in_step
    if num_simulations and not (waves and invalid is None):
        body = functools.partial(wave, start=0, width=1, deepest=None)
        state = loop_fn(done, num_simulations, body, state)

    nodes = state[0].nodes
    q = read_q(nodes)(roots)
    visits = _edge_visits(nodes, roots)
    finalists = visits == visits.max(-1, keepdims=True)
    return mctx.PolicyOutput(
        action=argmax(jnp.where(finalists, root_scores(q), -jnp.inf)),
        action_weights=jax.nn.softmax(mask_logits(logits + q, invalid)),
        search_tree=to_tree(nodes, batch, invalid, extra),
    )


def _edge_visits(nodes: Nodes, rows: Array) -> Array:
    return view(nodes, rows[:, None]).children_visits[:, 0]


def _best(scores: Array, count: int) -> Array:
    """The `count` best actions of each root, best first, as [count, batch]."""
    return argmax(scores)[None] if count == 1 else lax.top_k(scores, count)[1].T


def _most_owed(improved_logits: Array, visits: Array) -> Array:
    """The action whose share of the visits lags furthest behind the improved policy."""
    share = visits / (1 + visits.sum(-1, keepdims=True))
    return argmax(jax.nn.softmax(improved_logits) - share)
