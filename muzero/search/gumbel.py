"""Gumbel MuZero's search (Danihelka et al., 2022), with each sweep of the root as one wave."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import mctx
from jax import Array, lax

from muzero.devices.jax_settings import lenient
from muzero.search import halving
from muzero.search.arrays import (
    FEW_SCORES,
    argmax,
    mask_logits,
    ranked,
    simulation_keys,
    take,
    widened,
)
from muzero.search.loop import Forest, Rule, Select, Simulator, forest_of
from muzero.search.nodes import Nodes, checked, edge_visits, edges, plant, to_tree
from muzero.search.qtransforms import QReader, QTransform, is_node_local, q_reader
from muzero.types import Count, PyTree, Scalar

_SHALLOW = 8  # Up to this depth, choosing on the way down is quicker than remembering choices.
_WORTH_A_WAVE = 4  # Calls of the model that each width of wave must save, on a CPU.
_TINY_MODEL = 2**16  # Weights.


@lenient()
def gumbel_muzero_policy(
    params: PyTree,
    rng_key: Array,
    root: mctx.RootFnOutput,
    recurrent_fn: mctx.RecurrentFn,
    num_simulations: int,
    invalid_actions: Array | None = None,
    max_depth: Count | None = None,
    loop_fn: mctx.LoopFn = lax.fori_loop,
    *,
    qtransform: QTransform = mctx.qtransform_completed_by_mix_value,
    max_num_considered_actions: int = 16,
    gumbel_scale: Scalar = 1.0,
    waves: bool | None = None,
    rerank: bool = False,
) -> mctx.PolicyOutput:
    """Sequential Halving with Gumbel noise, in place of `mctx.gumbel_muzero_policy`.

    The arguments and the result are mctx's. `waves=False` runs the same search one simulation
    at a time, so that `recurrent_fn` is compiled once and is never put under `jax.vmap`.
    By default a CPU does that where waves would save few calls.
    `rerank=True` ranks the candidates again after every simulation, as mctx does and the paper
    does not. It gives mctx's very tree, and rules waves out.
    """
    root, invalid = checked(root), invalid_actions
    logits = mask_logits(root.prior_logits, invalid)
    nodes = plant(root.replace(prior_logits=logits))
    batch, actions = logits.shape
    search_key, gumbel_key = jax.random.split(rng_key)
    gumbel = gumbel_scale * jax.random.gumbel(gumbel_key, logits.shape, logits.dtype)
    extra = mctx.GumbelMuZeroExtraData(root_gumbel=gumbel)
    read_q = functools.partial(q_reader, qtransform, batch=batch, invalid=invalid, extra=extra)

    def selector(nodes: Nodes) -> Select:
        q = read_q(nodes)
        return lambda rows: _most_owed(
            take(nodes.logits, rows).T + q(rows).T, edges(nodes, rows).visits
        )

    local = is_node_local(qtransform)
    most = min(max_num_considered_actions, actions)
    # A lone tree waits for no longer path than its own, so it gains nothing by remembering.
    remembers = local and batch > 1 and len(halving.sweeps(most, num_simulations)) > _SHALLOW
    rule = Rule(selector, (lambda _, logits: argmax(logits)) if remembers else None)
    keys = simulation_keys(search_key, num_simulations)
    simulator = Simulator(params, recurrent_fn, rule, keys, batch, max_depth)
    candidates = most if invalid is None else jnp.minimum(most, (invalid == 0).sum(-1))
    contest = _Contest(simulator, read_q, gumbel + logits, invalid)
    forest = forest_of(nodes, batch, num_simulations)

    # Subtrees are independent only if Q is transformed node by node. A wave also needs one
    # timetable for all roots, which a mask all but rules out if every action is a candidate.
    runs = halving.runs(most, num_simulations)
    may_wave = local and not rerank and loop_fn is lax.fori_loop
    may_wave &= waves is not False and (invalid is None or most < actions)

    def simulate(in_waves: bool, forest: Forest) -> Forest:
        done: Count = 0
        if in_waves:
            in_step = invalid is None or jnp.all(candidates == most)
            for run in runs:
                forest = contest.in_waves(forest, run, run.waves * in_step)
            done = num_simulations * in_step
        if num_simulations and not (in_waves and invalid is None):
            sweeps, places = jnp.asarray(halving.timetable(most, num_simulations))[:, candidates]
            forest = contest.one_by_one(forest, sweeps, places * (not rerank), most, done, loop_fn)
        return forest

    if may_wave and waves is None and not _waves_pay(params, batch, actions, runs):
        cpu, others = (functools.partial(simulate, each) for each in (False, True))
        forest = lax.platform_dependent(forest, cpu=cpu, default=others)
    else:
        forest = simulate(may_wave, forest)

    nodes = forest.nodes
    visits, q = contest.visits(nodes), contest.q(nodes)
    finalists = visits == visits.max(-1, keepdims=True)
    return mctx.PolicyOutput(
        action=argmax(jnp.where(finalists, contest.scores(q), -jnp.inf)),
        action_weights=jax.nn.softmax(mask_logits(logits + q, invalid)),
        search_tree=to_tree(nodes, batch, invalid, extra),
    )


def _waves_pay(params: PyTree, batch: int, actions: int, runs: list[halving.Run]) -> bool:
    """On a CPU. Without them, XLA makes one kernel of a lone tree's search in a tiny model."""
    weights = sum(getattr(leaf, "size", 0) for leaf in jax.tree.leaves(params))
    if batch == 1 and actions <= FEW_SCORES and 0 < weights <= _TINY_MODEL:
        return False
    return sum(run.waves * (run.width - 1) for run in runs) >= _WORTH_A_WAVE * len(runs)


@dataclasses.dataclass(frozen=True)
class _Contest:
    """Sequential Halving at the roots. Sweep s picks among the actions with s visits."""

    simulator: Simulator
    read_q: QReader
    noisy_logits: Array
    invalid: Array | None

    def visits(self, nodes: Nodes) -> Array:
        return edge_visits(nodes, jnp.arange(self.simulator.batch, dtype=jnp.int32))

    def q(self, nodes: Nodes) -> Array:
        return self.read_q(nodes)(jnp.arange(self.simulator.batch, dtype=jnp.int32))

    def scores(self, q: Array | float) -> Array:
        scores = widened(self.noisy_logits + q)
        # The floor keeps a legal action whose logit is -inf ahead of those that are ruled out.
        scores = jnp.maximum(scores, jnp.finfo(scores.dtype).min)
        return scores if self.invalid is None else jnp.where(self.invalid, -jnp.inf, scores)

    def best(self, nodes: Nodes, sweep: int | Array, count: int) -> Array:
        """[batch, count]: the actions that this sweep has still to visit, best first."""
        scores = jnp.where(self.visits(nodes) == sweep, self.scores(self.q(nodes)), -jnp.inf)
        return ranked(scores, count)

    def in_waves(self, forest: Forest, run: halving.Run, count: int | Array) -> Forest:
        """Ranks the survivors, then visits the best `run.width` of them `count` times each."""
        if run.width == self.noisy_logits.shape[-1]:  # Every action is chosen, in any order.
            chosen = lax.broadcasted_iota(jnp.int32, self.noisy_logits.T.shape, 0)
        elif run.first_sweep:
            chosen = self.best(forest.nodes, run.first_sweep, run.width).T
        else:
            chosen = ranked(self.scores(0.0), run.width).T
        deepest = run.first_sweep + run.waves  # A sweep deepens a tree by one level at most.

        def wave(index: Count, forest: Forest) -> Forest:
            return self.simulator.wave(forest, run.start + index * run.width, chosen, deepest)

        if isinstance(count, int) and count == 1:
            return wave(0, forest)
        return lax.fori_loop(0, count, wave, forest)

    def one_by_one(
        self,
        forest: Forest,
        sweeps: Array,
        places: Array,
        most: int,
        start: Count,
        loop: mctx.LoopFn,
    ) -> Forest:
        """The simulations from `start` on.

        Number i takes the action in place `places[..., i]` of the ranking for `sweeps[..., i]`.
        A root ranks its candidates whenever that place is the first.
        """
        any_ranks = (places == 0).reshape(-1, places.shape[-1]).any(0).astype(jnp.int32)

        def simulate(simulation: Count, state: tuple[Forest, Array]) -> tuple[Forest, Array]:
            forest, order = state
            place = places[..., simulation, None]

            def rank() -> Array:
                anew = self.best(forest.nodes, sweeps[..., simulation, None], most)
                return jnp.where(place == 0, anew, order)

            order = lax.switch(any_ranks[simulation], [lambda: order, rank])
            chosen = jnp.take_along_axis(order, place.reshape(-1, 1), 1, mode="clip")
            return self.simulator.wave(forest, simulation, chosen.T), order

        order = jnp.zeros((self.simulator.batch, most), jnp.int32)
        return loop(start, sweeps.shape[-1], simulate, (forest, order))[0]


def _most_owed(improved_logits: Array, visits: Array) -> Array:
    """The action whose share of the visits lags furthest behind the improved policy.

    Both arguments are [actions, rows].
    """
    return argmax(jax.nn.softmax(improved_logits, 0) - visits / (1 + visits.sum(0)), axis=0)
