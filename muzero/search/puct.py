"""MuZero's search (Schrittwieser et al., 2020): PUCT for a count of simulations, or for a time."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mctx
from jax import Array, lax

from muzero.devices.jax_settings import lenient
from muzero.search import sequential
from muzero.search.arrays import mask_logits, take
from muzero.search.loop import Forest
from muzero.search.nodes import Nodes, checked, to_tree, view
from muzero.search.qtransforms import QTransform, is_node_local, q_reader
from muzero.search.sequential import Setting
from muzero.types import Count, PyTree, Scalar

# With less of the prior than this on legal actions, noise would drown what it says about them.
_LEAST_LEGAL_MASS = 1e-4


class _Own(NamedTuple):
    noise_fraction: Scalar
    noise_alpha: Scalar
    pb_c_init: Scalar
    pb_c_base: Scalar
    temperature: Scalar
    action_key: PyTree = None


@lenient()
def muzero_policy(
    params: PyTree,
    rng_key: Array,
    root: mctx.RootFnOutput,
    recurrent_fn: mctx.RecurrentFn,
    num_simulations: int,
    invalid_actions: Array | None = None,
    max_depth: Count | None = None,
    loop_fn: mctx.LoopFn = lax.fori_loop,
    *,
    qtransform: QTransform = mctx.qtransform_by_parent_and_siblings,
    dirichlet_fraction: Scalar = 0.25,
    dirichlet_alpha: Scalar = 0.3,
    pb_c_init: Scalar = 1.25,
    pb_c_base: Scalar = 19652,
    temperature: Scalar = 1.0,
    subtree: mctx.Tree | None = None,
) -> mctx.PolicyOutput:
    """PUCT search, in place of `mctx.muzero_policy`.

    The arguments and the result are mctx's. With `subtree`, from `subtree_after`, the
    simulations add to those that an earlier search spent on this position.
    """
    own = _Own(dirichlet_fraction, dirichlet_alpha, pb_c_init, pb_c_base, temperature)
    limits = (num_simulations, invalid_actions, max_depth)
    setting, forest = _begin(own, subtree, params, rng_key, root, *limits)
    if num_simulations:
        forest = _advance(setting, forest, 0, num_simulations, recurrent_fn, qtransform, loop_fn)
    return _finish(setting, forest.nodes)


@lenient()
def timed_muzero_policy(
    params: PyTree,
    rng_key: Array,
    root: mctx.RootFnOutput,
    recurrent_fn: mctx.RecurrentFn,
    seconds: float,
    max_simulations: int,
    invalid_actions: Array | None = None,
    max_depth: Count | None = None,
    *,
    qtransform: QTransform = mctx.qtransform_by_parent_and_siblings,
    dirichlet_fraction: Scalar = 0.25,
    dirichlet_alpha: Scalar = 0.3,
    pb_c_init: Scalar = 1.25,
    pb_c_base: Scalar = 19652,
    temperature: Scalar = 1.0,
    subtree: mctx.Tree | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> mctx.PolicyOutput:
    """`muzero_policy` until `seconds` have passed or `max_simulations` have run; at least one runs.

    It reads the clock between compiled calls, so call it outside `jax.jit`. Pass the same
    `recurrent_fn` and `qtransform` objects each time, or it compiles again.
    """
    deadline = clock() + seconds
    own = _Own(dirichlet_fraction, dirichlet_alpha, pb_c_init, pb_c_base, temperature)
    limits = (max_simulations, invalid_actions, max_depth)
    setting, forest = _compiled_begin(own, subtree, params, rng_key, root, *limits)

    def step(forest: Forest, start: int, stop: int) -> Forest:
        return _compiled_advance(setting, forest, start, stop, recurrent_fn, qtransform)

    forest = sequential.until(deadline, max_simulations, forest, step, clock)
    return _compiled_finish(setting, forest.nodes)


def _begin(
    own: _Own,
    subtree: mctx.Tree | None,
    params: PyTree,
    key: Array,
    root: mctx.RootFnOutput,
    simulations: int,
    invalid: Array | None,
    max_depth: Count | None,
) -> tuple[Setting, Forest]:
    root = checked(root)
    action_key, noise_key, search_key = jax.random.split(key, 3)
    logits = _noisy_logits(noise_key, root.prior_logits, invalid, own)
    root, own = root.replace(prior_logits=logits), own._replace(action_key=action_key)
    return sequential.begin(params, search_key, root, simulations, invalid, max_depth, subtree, own)


def _noisy_logits(key: Array, logits: Array, invalid: Array | None, own: _Own) -> Array:
    """The root's prior, mixed with Dirichlet noise, on the legal actions."""
    prior, fraction, alpha = jax.nn.softmax(logits), own.noise_fraction, own.noise_alpha
    if invalid is not None:
        legal_prior = jax.nn.softmax(mask_logits(logits, invalid))
        legal_mass = jnp.where(invalid, 0, prior).sum(-1, keepdims=True)
        prior = jnp.where(legal_mass >= _LEAST_LEGAL_MASS, prior, legal_prior)
    if not (isinstance(fraction, int | float) and fraction == 0):
        noise = jax.random.dirichlet(key, jnp.full(logits.shape[-1], alpha), logits.shape[:-1])
        prior = (1 - fraction) * prior + fraction * noise
    return mask_logits(_log(prior), invalid)


def _advance(
    setting: Setting,
    forest: Forest,
    start: Count,
    stop: Count,
    recurrent_fn: mctx.RecurrentFn,
    qtransform: QTransform,
    loop_fn: mctx.LoopFn = lax.fori_loop,
) -> Forest:
    def scorer(setting: Setting, nodes: Nodes) -> Callable[[Array], Array]:
        read_q = q_reader(qtransform, nodes, len(setting.tie_order), setting.invalid)

        def score(rows: Array) -> Array:
            node, own = view(nodes, rows[:, None]), setting.own
            visits, base = node.node_visits, own.pb_c_base
            weight = jnp.sqrt(visits) * (own.pb_c_init + jnp.log((visits + base + 1.0) / base))
            tries = node.children_visits[:, 0]
            return read_q(rows) + weight * take(nodes.prior, rows) / (tries + 1)

        return score

    first = (lambda setting, rows, logits: logits) if is_node_local(qtransform) else None
    scoring = sequential.Scoring(scorer, first)
    return sequential.advance(setting, forest, start, stop, recurrent_fn, scoring, loop_fn)


def _finish(setting: Setting, nodes: Nodes) -> mctx.PolicyOutput:
    batch = len(setting.tie_order)
    roots = jnp.arange(batch, dtype=jnp.int32)
    weights = view(nodes, roots[:, None]).summary().visit_probs
    logits = _log(weights)
    temperature = jnp.maximum(setting.own.temperature, jnp.finfo(logits.dtype).tiny)
    logits = (logits - logits.max(-1, keepdims=True)) / temperature
    return mctx.PolicyOutput(
        action=jax.random.categorical(setting.own.action_key, mask_logits(logits, setting.invalid)),
        action_weights=weights,
        search_tree=to_tree(nodes, batch, setting.invalid),
    )


def _log(probabilities: Array) -> Array:
    return jnp.log(jnp.maximum(probabilities, jnp.finfo(probabilities.dtype).tiny))


_compiled_begin = jax.jit(_begin, static_argnames="simulations")
_compiled_advance = jax.jit(
    _advance, static_argnames=("recurrent_fn", "qtransform"), donate_argnames="forest"
)
_compiled_finish = jax.jit(_finish)
