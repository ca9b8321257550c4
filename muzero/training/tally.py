"""Sums of training's figures, kept on the device between lines of metrics."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero import across
from muzero.envs.faults import ENVIRONMENT_FAULTS, all_finite, environment_faults
from muzero.objectives.loss import TERMS, Report
from muzero.objectives.targets import Unrolls
from muzero.types import Decision, Timestep

_DIVERGED = "is NaN or infinite; a lower optimizer.learning_rate may help"
FAULTS = {
    **ENVIRONMENT_FAULTS,
    **{f"{term}_loss": f"The {term} loss {_DIVERGED}" for term in TERMS},
    "gradient_norm": f"The loss's gradient {_DIVERGED}",
    "search": f"The networks' output {_DIVERGED}",
}


class Tally(NamedTuple):
    sums: dict[str, Array]  # Each [2, ...]: a total, and the count to divide it by.
    fault: Array  # The first thing that went wrong, as an index into FAULTS; −1 if nothing has.


def create(outcome: str, **shapes: tuple[int, ...]) -> Tally:
    """Has room for what `add_step` counts, and for figures of the given shapes."""
    shapes |= {outcome: (), "policy_entropy": ()}
    sums = {name: jnp.zeros((2, *shape), jnp.float32) for name, shape in shapes.items()}
    return Tally(sums, jnp.int32(-1))


def for_updates(outcome: str, unroll: int) -> Tally:
    """Has room for what `add_update` counts too."""
    scalars = dict.fromkeys(["gradient_norm", "clipped_targets", *(f"{t}_loss" for t in TERMS)], ())
    return create(outcome, value_error=(unroll + 1,), reward_error=(unroll,), **scalars)


def note(tally: Tally, faults: dict[str, Array]) -> Tally:
    fault = tally.fault
    for name, happened in faults.items():
        fault = jnp.where(happened & (fault < 0), list(FAULTS).index(name), fault)
    return tally._replace(fault=across.largest(fault))


def add_step(
    tally: Tally, moved: Array, decision: Decision, timestep: Timestep, outcome: str, score: Array
) -> Tally:
    entropy = jax.scipy.special.entr(decision.policy).sum(-1)
    tally = note(tally, {"search": ~all_finite(decision)} | environment_faults(timestep))
    return add(
        tally,
        {
            outcome: (jnp.sum(score * timestep.final), timestep.final.sum()),
            "policy_entropy": (jnp.sum(entropy * moved), moved.sum()),
        },
    )


def add_update(
    tally: Tally, batch: Unrolls, report: Report, gradient_norm: Array, limit: Array | float
) -> Tally:
    scalars = {f"{term}_loss": loss for term, loss in report.losses.items()}
    scalars["gradient_norm"] = gradient_norm
    tally = note(tally, {name: ~all_finite(value) for name, value in scalars.items()})
    playing = batch.playing.sum(-1)
    return add(
        tally,
        {name: (value, 1) for name, value in scalars.items()}
        | {
            "clipped_targets": (jnp.sum(jnp.abs(batch.value[0]) > limit), playing[0]),
            "value_error": (report.value_error.sum(-1), playing),
            "reward_error": (report.reward_error.sum(-1), playing[:-1]),
        },
    )


def empty(like: Tally, unlogged: Mapping[str, Any] | None = None) -> Tally:
    """On the host. It takes up whichever of the `unlogged` sums are still counted alike."""
    sums = {name: np.zeros(x.shape, np.float32) for name, x in like.sums.items()}
    for name, value in (unlogged or {}).items():
        if name in sums and np.shape(value) == sums[name].shape:
            sums[name][:] = value
    return Tally(sums, np.int32(-1))  # type: ignore[arg-type]


def means(tally: Tally) -> dict[str, Any]:
    """On the host: the mean of each figure that has been counted at all."""
    return {
        name: (total / count.clip(min=1)).tolist()
        for name, (total, count) in jax.device_get(tally.sums).items()
        if count.any()
    }


def add(tally: Tally, amounts: dict[str, tuple[Array, Any]]) -> Tally:
    pairs = across.total({name: jnp.array(pair, jnp.float32) for name, pair in amounts.items()})
    added = {name: tally.sums[name] + pair for name, pair in pairs.items()}
    return tally._replace(sums=tally.sums | added)
