"""Sums of training's figures, kept on the device between lines of metrics."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.devices import collectives
from muzero.envs.base import ENVIRONMENT_FAULTS, all_finite, environment_faults
from muzero.objectives.loss import Report
from muzero.objectives.targets import Batch
from muzero.types import Count, Decision, Line, Timestep

_DIVERGED = "is NaN or infinite; a lower optimizer.learning_rate may help"
FAULTS = {
    **ENVIRONMENT_FAULTS,
    "search": f"The networks' output {_DIVERGED}",
    "gradient_norm": f"The loss's gradient {_DIVERGED}",
}


class Metrics(NamedTuple):
    sums: dict[str, Array]  # Each [2, ...]: a total, and the count to divide it by.
    fault: Array  # The first thing that went wrong, as an index of `note`'s; −1 if nothing has.


def create(outcome: str, **shapes: tuple[int, ...]) -> Metrics:
    """Has room for what a step counts, and for figures of the given shapes."""
    shapes |= {outcome: (), "policy_entropy": ()}
    sums = {name: jnp.zeros((2, *shape), jnp.float32) for name, shape in shapes.items()}
    return Metrics(sums, jnp.int32(-1))


def for_updates(outcome: str, unroll: int, losses: Iterable[str]) -> Metrics:
    """Has room for what `add_update` counts too."""
    names = ["gradient_norm", "clipped_targets", *(f"{x}_loss" for x in losses)]
    scalars = dict.fromkeys(names, ())
    return create(outcome, value_error=(unroll + 1,), reward_error=(unroll,), **scalars)


def note(metrics: Metrics, faults: dict[str, Array]) -> Metrics:
    first, names = metrics.fault, [*FAULTS, *sorted(metrics.sums)]
    for name, happened in faults.items():
        first = jnp.where(happened & (first < 0), names.index(name), first)
    return metrics._replace(fault=collectives.largest(first))


def fault(metrics: Metrics) -> str | None:
    """On the host: what has gone wrong."""
    name = [*FAULTS, *sorted(metrics.sums), ""][int(metrics.fault)]
    return name and FAULTS.get(name, f"The {name.removesuffix('_loss')} loss {_DIVERGED}")


def add_step(metrics: Metrics, moved: Array, decision: Decision, timestep: Timestep) -> Metrics:
    entropy = jax.scipy.special.entr(decision.policy).sum(-1)
    metrics = note(metrics, {"search": ~all_finite(decision)} | environment_faults(timestep))
    return add(metrics, {"policy_entropy": (jnp.sum(entropy * moved), moved.sum())})


def add_update(
    metrics: Metrics, batch: Batch, report: Report, gradient_norm: Array, limit: Array | float
) -> Metrics:
    scalars = {f"{term}_loss": loss for term, loss in report.losses.items()}
    scalars["gradient_norm"] = gradient_norm
    metrics = note(metrics, {name: ~all_finite(value) for name, value in scalars.items()})
    playing = batch.playing.sum(-1)
    counted = {
        "clipped_targets": (jnp.sum(jnp.abs(batch.value[0]) > limit), playing[0]),
        "value_error": (report.value_error.sum(-1), playing),
        "reward_error": (report.reward_error.sum(-1), playing[:-1]),
    }
    return add(metrics, counted | {name: (value, 1) for name, value in scalars.items()})


def empty(like: Metrics, unlogged: Line | None = None) -> Metrics:
    """On the host. It takes up whichever of the `unlogged` sums are still counted alike."""
    sums = {name: np.zeros(x.shape, np.float32) for name, x in like.sums.items()}
    for name, value in (unlogged or {}).items():
        if name in sums and np.shape(value) == sums[name].shape:
            sums[name][:] = value
    return Metrics(sums, np.int32(-1))  # type: ignore[arg-type]


def means(metrics: Metrics) -> Line:
    """On the host: the mean of each figure that has been counted at all."""
    return {
        name: (total / count.clip(min=1)).tolist()
        for name, (total, count) in jax.device_get(metrics.sums).items()
        if count.any()
    }


def add(metrics: Metrics, amounts: Mapping[str, tuple[Array, Count]]) -> Metrics:
    pairs = collectives.total(
        {name: jnp.array(pair, jnp.float32) for name, pair in amounts.items()}
    )
    added = {name: metrics.sums[name] + pair for name, pair in pairs.items()}
    return metrics._replace(sums=metrics.sums | added)
