"""Runs the model along stored actions: s⁰ = h(o), (sᵏ, rᵏ, γᵏ) = g(sᵏ⁻¹, aₖ), (pᵏ, vᵏ) = f(sᵏ)."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from muzero.models.networked import Sown
from muzero.objectives.targets import Batch
from muzero.types import Params, PyTree, Scalar


class Unroll(NamedTuple):
    """What the model predicted along B unrolls of K steps, beside what really followed."""

    latents: Array  # [K + 1, B, ...]
    policy_logits: Array  # [K + 1, B, actions]
    values: Array  # [K + 1, B], in reward units.
    rewards: Array  # [K, B], in reward units.
    discount_logits: Array  # [K, B, 3]
    outputs: dict[str, Array]  # Sown as "outputs": [B, ...] by h, [K, B] by g, [K + 1, B] by f.
    real: Batch
    value_outputs: Array  # The raw logits, which the heads turn into numbers.
    reward_outputs: Array
    weights: Scalar  # [B], for importance.
    model: Any
    params: Params
    target: Params

    def summed(self, loss: Array, mask: Array) -> Array:
        """[B], from [K + 1, B] or [K, B]. The K imagined steps weigh as much as the real one."""
        steps = len(self.rewards)
        by_depth = np.array([1] + [1 / steps for _ in range(steps)], np.float32)[-len(loss) :, None]
        return jnp.sum(jnp.where(mask, loss, 0) * by_depth * self.weights, 0)


def unrolled(
    model: Any, params: Params, target: Params, batch: Batch, weights: Scalar
) -> tuple[Unroll, dict[str, Array]]:
    """With the losses that the networks have sown."""

    def imagine(carry: tuple[Array, PyTree], action: Array) -> tuple[PyTree, PyTree]:
        by_g: Sown = []
        state, reward, discount, memory = model.apply_g(params, carry[0], action, carry[1], by_g)
        onward = optax.scale_gradient(state, model.config.loss.gradient_scale)
        return (onward, memory), (state, reward, discount, by_g)

    def predict(states: Array) -> PyTree:
        by_f: Sown = []
        return *model.apply_f(params, states, by_f), by_f

    sown: Sown = []
    first = model.apply_h(params, batch.observation, sown)
    latents, rewards = first[None], jnp.zeros_like(batch.reward)
    reward_outputs = discount_logits = jnp.zeros((0, len(first), 3))
    if model.unroll:
        start = (first, model.blank_memory(len(first)))
        _, imagined = jax.lax.scan(imagine, start, batch.action, unroll=True)
        states, reward_outputs, discount_logits, by_g = imagined
        latents, sown = jnp.concatenate([latents, states]), sown + by_g
        rewards = model.reward_head.predict(reward_outputs)
    policy_logits, value_outputs, by_f = each_step(predict, latents)
    outputs, values = dict(_named(sown + by_f, "outputs")), model.value_head.predict(value_outputs)
    return Unroll(
        latents, policy_logits, values, rewards, discount_logits, outputs, batch,
        value_outputs, reward_outputs, weights, model, params, target,
    ), sown_losses(sown + by_f)  # fmt: skip


def sown_losses(sown: Sown) -> dict[str, Array]:
    """Each is averaged, and those of one name are added."""
    losses: dict[str, Array] = {}
    for name, loss in _named(sown, "losses"):
        losses[name] = losses.get(name, 0) + jnp.mean(loss)
    return losses


def sown_names(model: Any, params: Params) -> list[str]:
    """Of the losses that the networks sow."""

    def apply_each(params: Params) -> dict[str, Array]:
        sown: Sown = []
        state = model.apply_h(params, model.spec.blank(1, jnp), sown)
        if any(model.own):  # Of the built-in networks only h sows.
            model.apply_f(params, state, sown)
        if any(model.own) and model.unroll:
            model.apply_g(params, state, jnp.zeros(1, int), model.blank_memory(1), sown)
        return sown_losses(sown)

    return list(jax.eval_shape(apply_each, params))


def each_step(network: Callable[[Array], PyTree], states: Array) -> PyTree:
    """Applies a network to [steps, B, ...] as one large batch."""
    flat = jax.lax.collapse(states, 0, 2)

    def split(x: Array) -> Array:
        is_batched = x.shape[:1] == flat.shape[:1]
        return x.reshape(*states.shape[:2], *x.shape[1:]) if is_batched else x

    return jax.tree.map(split, network(flat))


def _named(sown: Sown, collection: str) -> Iterator[tuple[str, Array]]:
    """Flax keeps a tuple under the name that was given to `sow`, inside the names of modules."""
    for path, leaf in jax.tree.leaves_with_path([each.get(collection) for each in sown]):
        yield [step.key for step in path if hasattr(step, "key")][-1], leaf
