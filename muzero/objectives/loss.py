"""MuZero's unrolled loss: Σₖ policy + value + reward, with the discount and consistency added."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from muzero.models.learned import LearnedModel
from muzero.objectives.targets import Unrolls
from muzero.types import Params

TERMS = ("policy", "value", "reward", "discount", "consistency")


class Report(NamedTuple):
    losses: dict[str, Array]  # Each term, before its weight.
    value_error: Array  # [K + 1, B], absolute, in reward units; 0 outside the episode.
    reward_error: Array  # [K, B]


def unrolled_loss(
    model: LearnedModel, params: Params, target: Params, batch: Unrolls, weights: Array
) -> tuple[Array, Report]:
    """`weights` [B] are the importance weights, and `target` the target network's parameters."""
    settings = model.config.loss

    def imagine(carry: tuple[Array, Any], action: Array) -> tuple[Any, Any]:
        state, reward, discount, memory = model.apply_g(params, carry[0], action, carry[1])
        onward = optax.scale_gradient(state, settings.gradient_scale)
        return (onward, memory), (state, reward, discount)

    first, own_loss = model.apply_h(params, batch.observation)
    start = (first, model.blank_memory(len(first)))
    _, (imagined, reward, discount) = jax.lax.scan(imagine, start, batch.action, unroll=True)
    policy, value = _each_step(model.apply_f, params, jnp.concatenate([first[None], imagined]))

    known = batch.playing | batch.absorbed
    terms = {
        "policy": (optax.softmax_cross_entropy(policy, batch.policy), batch.playing),
        "value": (model.value_head.loss(value, batch.value), known),
        "reward": (model.reward_head.loss(reward, batch.reward), known[:-1]),
    }
    if model.config.network.predict_discount:
        classes = jax.nn.one_hot((batch.discount + 1).astype(int), 3)
        terms["discount"] = (optax.softmax_cross_entropy(discount, classes), known[:-1])
    if settings.consistency:
        terms["consistency"] = (
            _inconsistency(model, params, target, imagined, batch.latent),
            batch.playing[:-1] & ~batch.absorbed[1:],
        )

    # As in the paper, the K imagined steps together weigh as much as the real one.
    depth_weights = np.array([1] + [1 / settings.unroll] * settings.unroll, np.float32)[:, None]
    losses = {
        name: jnp.sum(jnp.where(mask, loss, 0) * depth_weights[-len(loss) :] * weights) / len(first)
        for name, (loss, mask) in terms.items()
    }
    total = jnp.array([getattr(settings, name) * loss for name, loss in losses.items()]).sum()
    return total + own_loss, Report(
        losses,
        value_error=batch.playing * jnp.abs(model.value_head.predict(value) - batch.value),
        reward_error=batch.playing[:-1] * jnp.abs(model.reward_head.predict(reward) - batch.reward),
    )


def _inconsistency(
    model: LearnedModel, params: Params, target: Params, imagined: Array, real: Array
) -> Array:
    """[K, B]: how far g's latents are from those of the observations that really followed."""
    if not model.projector:
        return jnp.mean((imagined - real) ** 2, axis=range(2, real.ndim))
    _, guess = _each_step(model.apply_projector, params, imagined)
    projection, _ = _each_step(model.apply_projector, target, real)
    return 1 - jnp.sum(guess * projection, -1)


def _each_step(network: Any, params: Params, states: Array) -> Any:
    """Applies a network to [steps, B, ...] as one large batch."""
    outputs = network(params, states.reshape(-1, *states.shape[2:]))
    return jax.tree.map(lambda x: x.reshape(*states.shape[:2], -1), outputs)
