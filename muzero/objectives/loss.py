"""MuZero's unrolled loss: Σₖ policy + value + reward, with the discount and consistency added."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from muzero.devices.jax_settings import lenient
from muzero.models.learned import LearnedModel
from muzero.models.networked import Networked
from muzero.objectives.targets import Unrolls
from muzero.types import Params

TERMS = ("policy", "value", "reward", "discount", "consistency")


class Report(NamedTuple):
    losses: dict[str, Array]  # Each term, before its weight.
    value_error: Array  # [K + 1, B], absolute, in reward units; 0 outside the episode.
    reward_error: Array  # [K, B]


@lenient()
def unrolled_loss(
    model: Networked, params: Params, target: Params, batch: Unrolls, weights: Array
) -> tuple[Array, Report]:
    """`weights` [B] are the importance weights, and `target` the target network's parameters.

    At K = 0, where true rules stand in for g, this is AlphaZero's loss.
    """
    settings, unroll = model.config.loss, model.config.unroll
    first, own_loss = model.apply_h(params, batch.observation)
    states, reward_error = first[None], jnp.zeros_like(batch.reward)
    known = batch.playing | batch.absorbed
    terms = {}

    if isinstance(model, LearnedModel):
        imagined, reward, discount = _imagine(model, params, first, batch.action)
        states = jnp.concatenate([states, imagined])
        terms["reward"] = (model.reward_head.loss(reward, batch.reward), known[:-1])
        reward_error = jnp.abs(model.reward_head.predict(reward) - batch.reward)
        if model.config.network.predict_discount:
            classes = jax.nn.one_hot((batch.discount + 1).astype(int), 3)
            terms["discount"] = (optax.softmax_cross_entropy(discount, classes), known[:-1])
        if settings.consistency:
            terms["consistency"] = (
                _inconsistency(model, params, target, imagined, batch.latent),
                # A board's last position shows the line that won, which the reward is read from.
                batch.playing[:-1] & (model.spec.is_board | ~batch.absorbed[1:]),
            )

    policy, value = _each_step(model.apply_f, params, states)
    terms = {
        "policy": (
            optax.softmax_cross_entropy(policy, batch.policy, where=batch.legal),
            batch.playing,
        ),
        "value": (model.value_head.loss(value, batch.value), known),
    } | terms

    # As in the paper, the K imagined steps together weigh as much as the real one.
    depth_weights = np.array([1] + [1 / unroll for _ in range(unroll)], np.float32)[:, None]
    losses = {
        name: jnp.sum(jnp.where(mask, loss, 0) * depth_weights[-len(loss) :] * weights) / len(first)
        for name, (loss, mask) in terms.items()
    }
    total = jnp.array([getattr(settings, name) * loss for name, loss in losses.items()]).sum()
    value_error = jnp.abs(model.value_head.predict(value) - batch.value)
    report = Report(losses, batch.playing * value_error, batch.playing[:-1] * reward_error)
    return total + own_loss, report


def _imagine(model: LearnedModel, params: Params, first: Array, actions: Array) -> Any:
    """g's latents, rewards and discounts along the actions, each [K, B, ...]."""

    def step(carry: tuple[Array, Any], action: Array) -> tuple[Any, Any]:
        state, reward, discount, memory = model.apply_g(params, carry[0], action, carry[1])
        onward = optax.scale_gradient(state, model.config.loss.gradient_scale)
        return (onward, memory), (state, reward, discount)

    return jax.lax.scan(step, (first, model.blank_memory(len(first))), actions, unroll=True)[1]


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
