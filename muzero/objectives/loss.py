"""MuZero's unrolled loss: a sum of named terms, each a function of one `Unroll`."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from muzero.devices.jax_settings import lenient
from muzero.errors import UsageError, describe
from muzero.models.networked import Networked
from muzero.objectives.targets import Batch
from muzero.objectives.unroll import Unroll, each_step, unrolled
from muzero.types import Params, Scalar

type Term = Callable[[Unroll], Array]  # Losses of any shape, which are averaged.


def policy(unroll: Unroll) -> Array:
    real, actions = unroll.real, unroll.model.spec.actions
    return unroll.summed(actions.loss(unroll.policy_logits, real.policy, real.legal), real.playing)


def value(unroll: Unroll) -> Array:
    loss = unroll.model.value_head.loss(unroll.value_outputs, unroll.real.value)
    return unroll.summed(loss, unroll.real.known)


def reward(unroll: Unroll) -> Array:
    loss = unroll.model.reward_head.loss(unroll.reward_outputs, unroll.real.reward)
    return unroll.summed(loss, unroll.real.known[:-1])


def discount(unroll: Unroll) -> Array:
    classes = jax.nn.one_hot((unroll.real.discount + 1).astype(int), 3)
    loss = optax.softmax_cross_entropy(unroll.discount_logits, classes)
    return unroll.summed(loss, unroll.real.known[:-1])


def consistency(unroll: Unroll) -> Array:
    """How far g's latents are from those of the observations that really followed."""
    model, real, imagined = unroll.model, unroll.real, unroll.latents[1:]
    if model.projector:
        _, guess = each_step(lambda x: model.apply_projector(unroll.params, x), imagined)
        projection, _ = each_step(lambda x: model.apply_projector(unroll.target, x), real.latent)
        loss = 1 - jnp.sum(guess * projection, -1)
    else:
        loss = jnp.mean((imagined - real.latent) ** 2, axis=range(2, imagined.ndim))
    # A board's last position shows the line that won, which the reward is read from.
    return unroll.summed(loss, real.playing[:-1] & (model.spec.is_board | ~real.absorbed[1:]))


def built_in_terms(model: Networked) -> dict[str, Term]:
    """Each is weighted by the setting of its name. Without a g, this is AlphaZero's loss."""
    terms = [policy, value]
    if model.unroll:
        terms += [reward] + [discount] * model.config.network.predict_discount
        terms += [consistency] * bool(model.config.loss.consistency)
    return {term.__name__: term for term in terms}


class Report(NamedTuple):
    losses: dict[str, Array]  # Each term, before its weight.
    value_error: Array  # [K + 1, B], absolute, in reward units; 0 outside the episode.
    reward_error: Array  # [K, B]
    playing: Array  # [K + 1, B]


@lenient()
def unrolled_loss(
    model: Networked,
    params: Params,
    target: Params,
    batch: Batch,
    weights: Scalar,
    extra: Mapping[str, Term] | None = None,
) -> tuple[Array, Report]:
    """`weights` [B] are the importance weights, and `target` the target network's parameters.

    The `extra` terms are added as they are, and so are the losses that the networks sow.
    """
    unroll, sown = unrolled(model, params, target, batch, weights)
    losses = {name: term(unroll).mean() for name, term in built_in_terms(model).items()}
    total = jnp.array([getattr(model.config.loss, name) * x for name, x in losses.items()]).sum()
    own = [(name, _mean_of(name, term, unroll)) for name, term in (extra or {}).items()]
    for name, loss in (*sown.items(), *own):
        if name in losses:
            raise UsageError(f"Two losses are called {name!r}. Give yours another name.")
        losses[name], total = loss, total + loss
    value_error, reward_error = abs(unroll.values - batch.value), abs(unroll.rewards - batch.reward)
    playing = batch.playing
    return total, Report(losses, playing * value_error, playing[:-1] * reward_error, playing)


def _mean_of(name: str, term: Term, unroll: Unroll) -> Array:
    try:
        return jnp.mean(term(unroll), dtype=jnp.float32)
    except Exception as error:
        raise UsageError(f"The loss {name!r} raised {describe(error)}") from error
