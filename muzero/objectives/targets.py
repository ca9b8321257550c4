"""Turns windows from replay into unrolls, each with what the model should have predicted."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.devices.jax_settings import lenient
from muzero.models.networked import Networked
from muzero.models.planning import plan
from muzero.objectives.augmentation import Symmetries, augment
from muzero.objectives.returns import corrected_horizon, lambda_returns
from muzero.types import Observation, Params, PyTree, Row


class Batch(NamedTuple):
    """B unrolls of K steps. Rewards and values are in reward units."""

    observation: Observation  # [B, ...], where each starts.
    observations: Observation  # [K + 1, B, ...], from there on.
    action: Array  # [K, B]
    reward: Array  # [K, B]
    discount: Array  # [K, B]: −1, 0 or 1.
    latent: Array  # [K, B, ...]: the target network's h of what really followed.
    policy: Array  # [K + 1, B, actions]
    legal: Array | None  # Like the policy. None unless the model obeys the rules anyway.
    value: Array  # [K + 1, B]
    playing: Array  # [K + 1, B]: the episode is still going at this position.
    absorbed: Array  # [K + 1, B]: it has terminated. If neither, it was cut off.

    @property
    def known(self) -> Array:
        return self.playing | self.absorbed


@lenient()
def build(
    model: Networked,
    target: Params,
    key: Array,
    rows: Row,
    age: Array,
    symmetries: Symmetries | None = None,
) -> Batch:
    """`rows` is [windows, config.window, ...], and `target` the target network's parameters."""
    config, settings = model.config, model.config.targets
    search_key, action_key = jax.random.split(key)
    if config.loss.shift or config.loss.intensity:
        varied = augment(model.spec, config.loss, jax.random.fold_in(key, 2), rows.observation)
        rows = rows._replace(observation=varied)
    state = model.apply_h(target, _merge(rows.observation))
    if settings.bootstrap == "network":
        rows = rows._replace(
            value=model.predict_from_state(target, state).value.reshape(rows.value.shape)
        )
    if settings.reanalyse:
        rows = _reanalyse(model, target, search_key, rows)
    if symmetries:
        rows = symmetries.apply(jax.random.fold_in(key, 3), rows)
        state = model.apply_h(target, _merge(rows.observation))

    horizon = trust = None
    if settings.follow_policy:
        taken = jnp.take_along_axis(rows.policy, rows.action[..., None], -1)[..., 0]
        trust = taken / rows.policy.max(-1)
    if settings.correction_age:
        horizon = corrected_horizon(age, settings.steps, settings.correction_age)
    to_returns = partial(lambda_returns, td_lambda=settings.td_lambda, steps=settings.steps)
    discounts = config.discount * rows.discount
    returns = jax.vmap(to_returns)(
        rows.reward, discounts, rows.final, rows.value, horizon=horizon, trust=trust
    )

    along = partial(_along_unrolls, starts=config.loss.starts, unroll=model.unroll)
    discount, cut = along(rows.discount), _so_far(along(rows.final))
    terminates = ~cut & (discount == 0)
    absorbed = jnp.pad(_so_far(terminates)[:-1], ((1, 0), (0, 0)))
    playing = ~cut & ~absorbed  # After a lost life the game goes on, but the unroll does not.
    moved = playing[:-1]
    # After the end any action leads nowhere and earns nothing. What replay holds there belongs to
    # the next episode, so it is not used.
    any_action = model.spec.actions.sample(action_key, moved.shape)
    reward = jnp.where(moved, along(rows.reward)[:-1], 0) / target["reward_unit"]
    return Batch(
        observation=_merge(jax.tree.map(lambda x: x[:, : config.loss.starts], rows.observation)),
        observations=jax.tree.map(along, rows.observation),
        action=jnp.where(moved, along(rows.action)[:-1], any_action),
        reward=jnp.cumsum(reward, 0) if config.network.value_prefix else reward,
        discount=jnp.where(moved, discount[:-1], 0),
        latent=along(state.reshape(*rows.value.shape, *state.shape[1:]))[1:],
        policy=along(rows.policy),
        legal=along(rows.legal) if model.takes_states and rows.legal is not None else None,
        value=jnp.where(playing, along(returns), 0) / target["reward_unit"],
        playing=playing,
        absorbed=absorbed,
    )


def _reanalyse(model: Networked, target: Params, key: Array, rows: Row) -> Row:
    """Replaces the policies and values of the first windows with those of a fresh search."""
    windows, length = rows.value.shape
    count = max(1, round(model.config.targets.reanalyse * windows))
    # For a learned model, XLA shares this pass of h with the one in `build`.
    root = model.root(target, model.position(*_merge((rows.observation, rows.state))))
    root, legal = jax.tree.map(lambda x: x[: count * length], (root, _merge(rows.legal)))
    fresh, _ = plan(model, model.config.search, target, key, root, legal, explore=True)
    return rows._replace(
        policy=rows.policy.at[:count].set(fresh.policy.reshape(count, length, -1)),
        value=rows.value.at[:count].set(fresh.value.reshape(count, length)),
    )


def _along_unrolls(x: Array, starts: int, unroll: int) -> Array:
    """[windows, time, ...] to [K + 1, windows × starts, ...]."""
    windows, length = x.shape[:2]
    first = (np.arange(windows)[:, None] * length + np.arange(starts)).ravel()
    return _merge(x)[first + np.arange(unroll + 1)[:, None]]


def _so_far(flags: Array) -> Array:
    """Whether a flag is set at this step of the unroll or an earlier one."""
    earlier = np.tri(len(flags), dtype=bool)[:, :, None]
    return jnp.any(earlier & flags, 1)


def _merge(tree: PyTree) -> PyTree:
    """Merges the two leading axes."""
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), tree)
