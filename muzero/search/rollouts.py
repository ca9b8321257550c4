"""The rollout algorithm: an action is worth the mean return of the games played out after it."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mctx
import numpy as np
from jax import Array, lax

from muzero.devices.jax_settings import lenient
from muzero.search.arrays import argmax, check_mask, widened
from muzero.search.nodes import checked
from muzero.search.sequential import until
from muzero.types import Count, PyTree, Scalar

RolloutPolicy = Callable[[PyTree, Array, Array, PyTree], Array]  # (params, key, logits, embedding)

NEGLIGIBLE = 1e-3  # A rollout ends when the discounts so far multiply to less than this.
LEAST_TO_SETTLE = 32  # Fewer trials say too little about their own spread.
LANES = 4096  # Rollouts in one round.
FEW_LANES = 128  # The same, where it may have to stop after any round.


def is_legal(logits: Array) -> Array:
    """A model marks an action illegal by the lowest logit there is, or by −∞."""
    # Float32's lowest still counts after a cast to float64.
    return logits > max(jnp.finfo(logits.dtype).min, jnp.finfo(jnp.float32).min) / 2


@lenient()
def by_prior(params: PyTree, key: Array, logits: Array, embedding: PyTree) -> Array:
    """Draws from the model's policy."""
    return jax.random.categorical(key, logits)


@lenient()
def at_random(params: PyTree, key: Array, logits: Array, embedding: PyTree) -> Array:
    """Draws evenly from the legal actions."""
    so_far = jnp.cumsum(is_legal(logits), -1)
    draw = jax.random.uniform(key, (len(logits), 1)) * so_far[:, -1:]
    return jnp.sum(so_far[:, :-1] <= draw, -1, dtype=jnp.int32)


@dataclasses.dataclass(frozen=True)
class Rollouts:
    """A `recurrent_fn` whose values are the mean return of `count` rollouts in another.

    A rollout that is cut off after `max_steps` ends on the model's own value.
    """

    recurrent_fn: mctx.RecurrentFn
    policy: RolloutPolicy = at_random
    max_steps: int = 1000
    count: int = 1

    @lenient()
    def __call__(
        self, params: PyTree, key: Array, action: Array, embedding: PyTree
    ) -> tuple[mctx.RecurrentFnOutput, PyTree]:
        step_key, key = jax.random.split(key)
        step, embedding = self.recurrent_fn(params, step_key, action, embedding)
        start = jax.tree.map(lambda x: jnp.repeat(x, self.count, 0), (step, embedding))
        returns = self._play_out(params, key, jnp.result_type(action), *start).reshape(
            -1, self.count
        )
        return step.replace(value=returns.mean(1).astype(step.value.dtype)), embedding

    def _play_out(
        self,
        params: PyTree,
        key: Array,
        action_dtype: np.dtype,
        first: mctx.RecurrentFnOutput,
        embedding: PyTree,
    ) -> Array:
        def going(carry: tuple[PyTree, ...]) -> Array:
            steps, weight, *_ = carry
            return (steps < self.max_steps) & jnp.any(weight != 0)

        def move(carry: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
            steps, weight, total, logits, _, embedding = carry
            choice_key, step_key = jax.random.split(jax.random.fold_in(key, steps))
            action = jnp.asarray(self.policy(params, choice_key, logits, embedding), action_dtype)
            step, embedding = self.recurrent_fn(params, step_key, action, embedding)
            total += jnp.where(weight != 0, weight * step.reward, 0)
            weight *= jnp.where(jnp.abs(weight * step.discount) < NEGLIGIBLE, 0, step.discount)
            return steps + 1, weight, total, step.prior_logits, step.value, embedding

        dtype = jnp.result_type(first.reward, first.discount, jnp.float32)
        weight = (first.discount != 0).astype(dtype)
        start = (0, weight, jnp.zeros_like(weight), first.prior_logits, first.value, embedding)
        _, weight, total, _, value, _ = lax.while_loop(going, move, start)
        return total + jnp.where(weight != 0, weight * value, 0)


class RolloutOutput(NamedTuple):
    action: Array
    qvalues: Array  # [batch, actions], as are the rest; −∞ where never tried.
    standard_errors: Array
    trials: Array


class _Sums(NamedTuple):
    trials: Array  # [batch, actions]
    mean: Array
    squares: Array  # Of the distances from the mean.

    @property
    def standard_errors(self) -> Array:
        return jnp.sqrt(self.squares / jnp.maximum(self.trials * (self.trials - 1.0), 1))


@lenient()
def rollout_policy(
    params: PyTree,
    rng_key: Array,
    root: mctx.RootFnOutput,
    recurrent_fn: mctx.RecurrentFn,
    num_trials: int,
    invalid_actions: Array | None = None,
    *,
    policy: RolloutPolicy = at_random,
    max_steps: int = 1000,
    tolerance: float = 0.0,
    seconds: float | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> RolloutOutput:
    """Tries every legal action `num_trials` times, in parallel, and picks the best on average.

    It stops sooner once every standard error is below `tolerance`, or after `seconds`. With
    `seconds`, call it outside `jax.jit`. `recurrent_fn` must take a batch of any size.
    """
    deadline = clock() + seconds if seconds is not None else None
    if num_trials < 1:
        raise ValueError(f"num_trials is {num_trials}; it must be at least 1.")
    root = checked(root)
    legal = is_legal(root.prior_logits)
    if invalid_actions is not None:
        check_mask(invalid_actions, root.prior_logits)
        legal &= invalid_actions == 0
    needed = num_trials * legal.shape[1]
    lanes = FEW_LANES if tolerance or seconds is not None else LANES
    at_once = min(max(lanes // len(legal), 1), needed)
    rounds = min(-(-needed // at_once), 2**30 // at_once)
    trials = _Trials(Rollouts(recurrent_fn, policy, max_steps), num_trials, at_once)
    step = functools.partial(_advance, trials, params, rng_key, root.embedding, legal, tolerance)
    sums = _Sums(*np.zeros((3, *legal.shape), widened(root.value).dtype))
    sums = step(sums, 0, rounds) if deadline is None else until(deadline, rounds, sums, step, clock)
    return _choose(rng_key, sums, legal)


class _Trials(NamedTuple):
    rollouts: Rollouts
    total: int
    at_once: int


@functools.partial(jax.jit, static_argnums=0)
def _advance(
    trials: _Trials,
    params: PyTree,
    key: Array,
    embedding: PyTree,
    legal: Array,
    tolerance: Scalar,
    sums: _Sums,
    start: Count,
    stop: Count,
) -> _Sums:
    """Each root's lanes take its legal actions in turn, so none is spent on an illegal one."""
    in_turn, choices = jnp.argsort(~legal, 1), jnp.maximum(legal.sum(1, keepdims=True), 1)
    lanes = jax.tree.map(lambda x: jnp.repeat(x, trials.at_once, 0), embedding)
    roots = jnp.arange(len(legal))[:, None]

    def going(carry: tuple[Count, _Sums]) -> Array:
        number, sums = carry
        settled = (sums.standard_errors < tolerance) & (sums.trials >= LEAST_TO_SETTLE)
        return (number < stop) & jnp.any(legal & ~settled & (sums.trials < trials.total))

    def one_round(carry: tuple[Count, _Sums]) -> tuple[Count, _Sums]:
        number, sums = carry
        trial, place = jnp.divmod(number * trials.at_once + jnp.arange(trials.at_once), choices)
        actions = in_turn[roots, place].astype(jnp.int32)
        step, _ = trials.rollouts(params, jax.random.fold_in(key, number), actions.ravel(), lanes)
        returns = (step.reward + step.discount * step.value).reshape(actions.shape)

        def added(table: Array, amounts: Array | float) -> Array:
            amounts = jnp.where(trial < trials.total, amounts, 0).astype(table.dtype)
            return table.at[roots, actions].add(amounts)

        counts, before = added(sums.trials, 1.0), returns - sums.mean[roots, actions]
        mean = added(sums.mean, before / jnp.maximum(counts[roots, actions], 1))
        squares = added(sums.squares, before * (returns - mean[roots, actions]))
        return number + 1, _Sums(counts, mean, jnp.maximum(squares, 0))

    return lax.while_loop(going, one_round, (start, sums))[1]


@jax.jit
def _choose(key: Array, sums: _Sums, legal: Array) -> RolloutOutput:
    qvalues = jnp.where(legal & (sums.trials > 0), sums.mean, -jnp.inf)
    action = argmax(qvalues, jax.random.bits(key, legal.shape, jnp.uint8).astype(jnp.int32))
    return RolloutOutput(action, qvalues, sums.standard_errors, jnp.int32(sums.trials))
