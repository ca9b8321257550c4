"""Turns gradients into a direction. The trainer multiplies it by the scheduled learning rate."""

from functools import partial

import jax
import optax

from muzero.config.settings import Optimizer
from muzero.types import PyTree, Scalar


def direction(settings: Optimizer) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(settings.max_gradient)
    decay = optax.add_decayed_weights(settings.weight_decay)
    if settings.kind == "muon":
        as_matrix = partial(_as_matrix, settings.smallest_matrix)
        muon = optax.contrib.muon(
            learning_rate=-1.0,  # Undoes Optax's change of sign.
            ns_steps=4,
            beta=0.9,
            preconditioning="schatten",
            consistent_rms=0.3,
            muon_weight_dimension_numbers=lambda params: jax.tree.map(as_matrix, params),
        )
        return optax.chain(clip, muon, decay)
    rules = {"adamw": (optax.scale_by_adam(), decay), "sgd": (decay, optax.trace(0.9))}
    # On one flat vector there are far fewer kernels to compile.
    return optax.flatten(optax.chain(clip, *rules[settings.kind]))


def step(
    optimizer: optax.GradientTransformation,
    state: PyTree,
    params: PyTree,
    gradients: PyTree,
    rate: Scalar,
) -> tuple[PyTree, PyTree]:
    """The new parameters, and the optimiser's new state."""
    direction, state = optimizer.update(gradients, state, params)
    return optax.tree.add_scale(params, -rate, direction), state


def rate(settings: Optimizer, progress: Scalar) -> Scalar:
    if settings.kind == "custom":  # A user's own has applied its rate, and the sign.
        return -1.0
    return settings.learning_rate * (1 - (1 - settings.final_rate) * progress)


def _as_matrix(smallest: int, weights: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
    is_matrix = weights.ndim == 2 and min(weights.shape) >= smallest
    return optax.contrib.MuonDimensionNumbers() if is_matrix else None
