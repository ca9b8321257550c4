"""Chooses moves by searching a model, as the search settings say."""

from functools import partial

import jax
import jax.numpy as jnp
import mctx
from jax import Array

from muzero import search
from muzero.config.settings import Search
from muzero.models.base import Model
from muzero.types import Decision, Params

# In reward units. Until rewards are found the error is near 0, and would magnify pure noise.
LEAST_VALUE_ERROR = 0.02


def plan(
    model: Model,
    settings: Search,
    params: Params,
    key: Array,
    root: mctx.RootFnOutput,
    legal: Array | None,
    *,
    explore: bool,
    progress: Array | float = 1.0,
    subtree: mctx.Tree | None = None,
) -> tuple[Decision, mctx.Tree | None]:
    """Searches from each root. To `explore` is to add training's noise, `progress` into a run.

    PUCT adds to the `subtree` that is left of an earlier search.
    """
    scale = settings.prior_scale if explore else 1
    logits = model.spec.actions.restrict(root.prior_logits * scale, legal)
    if not settings.simulations:
        action = jax.random.categorical(key, logits) if explore else jnp.argmax(logits, -1)
        return Decision(action, jax.nn.softmax(logits), root.value), None
    root, invalid = root.replace(prior_logits=logits), None if legal is None else ~legal
    arguments = (params, key, root, model.recurrent_fn, settings.simulations, invalid)
    if model.search_policy:
        output = model.search_policy(*arguments)
    elif settings.kind == "gumbel":
        error = jnp.maximum(params["value_error"], LEAST_VALUE_ERROR) * params["reward_unit"]
        output = search.gumbel_muzero_policy(
            *arguments,
            qtransform=partial(
                mctx.qtransform_completed_by_mix_value,
                value_scale=settings.value_scale / error,
                rescale_values=False,
            ),
            max_num_considered_actions=settings.considered,
            gumbel_scale=float(explore),
        )
    else:
        output = search.muzero_policy(
            *arguments,
            qtransform=search.qtransform_by_tree_min_max,
            dirichlet_fraction=settings.dirichlet_fraction * explore,
            dirichlet_alpha=settings.dirichlet_alpha,
            pb_c_init=settings.pb_c_init,
            pb_c_base=settings.pb_c_base,
            temperature=temperature(settings, progress),
            subtree=subtree,
        )
    # The tree's own root value averages in every bad move that was tried.
    values = root.value[:, None]
    if output.search_tree is not None:
        summary = output.search_tree.summary()
        values = jnp.where(summary.visit_counts > 0, summary.qvalues, values)
    action, policy = output.action, output.action_weights
    if settings.kind != "gumbel" and not explore:
        most_visited = policy == policy.max(-1, keepdims=True)
        action = jnp.argmax(jnp.where(most_visited, values, -jnp.inf), -1)
    return Decision(action, policy, (policy * values).sum(-1)), output.search_tree


def temperature(settings: Search, progress: Array | float) -> Array:
    stages = jnp.array(settings.temperatures, jnp.float32)
    return stages[jnp.minimum(jnp.int32(progress * len(stages)), len(stages) - 1)]
