"""Training as pure functions of one state: act, record, learn."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from muzero.models.base import Model
from muzero.objectives import targets
from muzero.objectives.loss import unrolled_loss
from muzero.objectives.symmetries import Symmetries
from muzero.planning import plan
from muzero.replay import priorities, ring
from muzero.training import moments, optimizers, reward_unit, tally
from muzero.types import Decision, Params, Row, Timestep

VALUE_ERROR_RATE = 0.01  # Of the moving average that scales values in search.


class Learner(NamedTuple):
    """All that an update changes."""

    params: Params
    target: Any  # A moving average of the networks.
    optimizer: optax.OptState
    priorities: priorities.Priorities | None
    updates: Array
    tally: tally.Tally


class Rivals(NamedTuple):
    """The agents of the latest evaluations, newest first."""

    params: tuple[Params, ...]
    ratings: Array


class State(NamedTuple):
    """All that a run needs to go on."""

    learner: Learner
    replay: ring.Ring
    rewards: reward_unit.RewardStatistics
    episodes: Any  # A compiled environment's state; None for one on the host.
    timestep: Timestep  # What the agent acts on next.
    score: Array  # [environments]: the return of each episode so far, or a game's length.
    steps: Array
    owed: Array  # Updates earned by steps and not yet made.
    key: Array  # Never changes: each use folds in its purpose and a counter.
    champion: Params | None = None  # AlphaGo Zero: the strongest agent so far.
    rivals: Rivals | None = None  # Only in a game for two.

    @property
    def agent(self) -> Params:
        """The parameters that play, and that the run leaves behind."""
        return self.champion or self.learner.params

    def key_for(self, purpose: str, counter: Array) -> Array:
        stream = ("act", "environment", "learn").index(purpose)
        return jax.random.fold_in(self.key[stream], counter)


class Schedule(NamedTuple):
    """How far through its budget a run is. An argument, so a new budget needs no compilation."""

    per_step: Any  # 1 / steps, or 0 when schedules follow the clock.
    by_clock: Any

    def progress(self, state: State) -> Array:
        return jnp.minimum(state.steps * self.per_step + self.by_clock, 1)


class Trainer:
    def __init__(self, model: Model, symmetries: Symmetries | None = None) -> None:
        self.model, self.config = model, model.config
        self._symmetries = symmetries
        self._history = model.spec.history
        self._optimizer = optimizers.direction(self.config.optimizer)

    def init(self, key: Array, episodes: Any, timestep: Timestep) -> State:
        count = self.config.environment.count
        length = self.config.replay.capacity // count
        keys = jax.random.split(key, 4)
        params = self.model.init(keys[0])
        zeros = jnp.zeros(count, jnp.float32)
        policy = jnp.zeros((count, self.model.spec.num_actions), jnp.float32)
        decision = Decision(jnp.zeros(count, jnp.int32), policy, zeros)
        learner = Learner(
            params=params,
            target=params["networks"],
            optimizer=self._optimizer.init(params["networks"]),
            priorities=priorities.create(length * count) if self.config.replay.priority else None,
            updates=jnp.int32(0),
            tally=tally.create(self.config.unroll, self.model.spec.players),
        )
        rivals = self.config.evaluation.rivals if self.model.spec.players == 2 else 0
        return State(
            learner=learner,
            replay=ring.create(self._row(episodes, timestep, decision, timestep), length),
            rewards=reward_unit.create(count),
            episodes=episodes,
            timestep=timestep,
            score=zeros,
            steps=jnp.int32(0),
            owed=jnp.float32(0),
            key=keys[1:],
            champion=params if self.config.algorithm == "alphago_zero" else None,
            rivals=Rivals((params,) * rivals, jnp.zeros(rivals)) if rivals else None,
        )

    def act(self, state: State, schedule: Schedule) -> Decision:
        settings, params, legal = self.config.search, state.agent, state.timestep.legal
        search_key, random_key = jax.random.split(state.key_for("act", state.replay.written))
        position = self.model.position(state.timestep.observation, _states(state.episodes))
        root = self.model.root(params, position)
        progress = schedule.progress(state)
        decision = plan(
            self.model, settings, params, search_key, root, legal, explore=True, progress=progress
        )
        count, actions = decision.policy.shape
        draws = jax.random.uniform(random_key, (count, 1 + actions))
        any_legal = jnp.argmax(draws[:, 1:] + (0 if legal is None else legal), -1)
        chance: Any = settings.random_actions
        if settings.random_opening and self.model.spec.players == 2:
            chance += (1 - chance) * (1 - state.episodes.steps / settings.random_opening).clip(0)
        action = jnp.where(draws[:, 0] < chance, any_legal, decision.action)
        return decision._replace(action=action.astype(jnp.int32))

    def record(self, state: State, decision: Decision, timestep: Timestep) -> State:
        """Stores the move and its outcome, and counts the updates that it has earned."""
        config, learner = self.config, state.learner
        row = self._row(state.episodes, state.timestep, decision, timestep)
        replay = ring.add(state.replay, row)
        if learner.priorities:
            admitted = priorities.admit(learner.priorities, replay, config.window, self._history)
            learner = learner._replace(priorities=admitted)
        rewards = reward_unit.update(state.rewards, row.reward, timestep.final, config.discount)
        if config.network.scale_rewards:
            unit = reward_unit.unit(rewards, self.model.value_head.limit)
            learner = learner._replace(params=learner.params | {"reward_unit": unit})
        if config.network.standardise:
            frames = self.model.spec.newest(timestep.observation)
            seen = moments.update(learner.params["moments"], frames, replay.written)
            learner = learner._replace(params=learner.params | {"moments": seen})
        moved = ~state.timestep.final
        gained = timestep.reward if self.model.spec.players == 1 else 1
        score = jnp.where(moved, state.score + gained, 0)
        counted = tally.add_step(learner.tally, moved, decision, timestep, score)
        steps = state.steps + moved.sum(dtype=jnp.int32)
        warm = (steps >= config.replay.warmup) & (replay.written >= config.window + self._history)
        return state._replace(
            learner=learner._replace(tally=counted),
            replay=replay,
            rewards=rewards,
            timestep=timestep,
            score=score,
            steps=steps,
            owed=state.owed + warm * moved.sum() * config.optimizer.updates_per_step,
        )

    def learn(self, state: State, schedule: Schedule) -> State:
        """Makes the whole number of updates that are owed."""
        settings = self.config.optimizer
        rate = settings.learning_rate * (1 - (1 - settings.final_rate) * schedule.progress(state))
        due = state.owed.astype(jnp.int32)
        update = partial(self.update, state, rate)
        learner = jax.lax.fori_loop(0, due, lambda _, learner: update(learner), state.learner)
        return state._replace(learner=learner, owed=state.owed - due)

    def sample(self, state: State, learner: Learner, key: Array) -> tuple[Array, Row, Array]:
        """Windows from replay: their positions, their rows and their importance weights."""
        config = self.config
        count = config.optimizer.batch // config.loss.starts
        if learner.priorities:
            first = priorities.draw(learner.priorities, key, count)
            weights = priorities.importance_weights(
                learner.priorities, first, config.replay.importance
            )
        else:
            first = ring.draw(state.replay, key, count, config.window, self._history)
            weights = jnp.ones(count)
        positions = ring.following(state.replay, first, config.window)
        return positions, ring.read_stacked(state.replay, positions, self._history), weights

    def update(self, state: State, rate: Array, learner: Learner) -> Learner:
        config, params = self.config, learner.params
        sample_key, target_key = jax.random.split(state.key_for("learn", learner.updates))
        positions, rows, weights = self.sample(state, learner, sample_key)
        target = params | {
            "networks": state.champion["networks"] if state.champion else learner.target
        }
        age = ring.age(state.replay, positions[:, 0])
        batch = targets.build(self.model, target, target_key, rows, age, self._symmetries)

        def loss(networks: Any) -> Any:
            trained = params | {"networks": networks}
            per_unroll = jnp.repeat(weights, config.loss.starts)
            return unrolled_loss(self.model, trained, target, batch, per_unroll)

        gradients, report = jax.grad(loss, has_aux=True)(params["networks"])
        direction, optimizer = self._optimizer.update(
            gradients, learner.optimizer, params["networks"]
        )
        networks = optax.tree.add_scale(params["networks"], -rate, direction)

        errors = report.value_error[0]
        mean_error = errors.sum() / jnp.maximum(batch.playing[0].sum(), 1)
        value_error = optax.incremental_update(mean_error, params["value_error"], VALUE_ERROR_RATE)
        ranked = learner.priorities
        if ranked:
            starts = positions[:, : config.loss.starts].ravel()
            ranked = priorities.update(ranked, starts, errors, config.replay.priority)
        return Learner(
            params=params | {"networks": networks, "value_error": value_error},
            target=optax.incremental_update(networks, learner.target, config.targets.network_rate),
            optimizer=optimizer,
            priorities=ranked,
            updates=learner.updates + 1,
            tally=tally.add_update(
                learner.tally,
                batch,
                report,
                optax.tree.norm(gradients),
                self.model.value_head.limit,
            ),
        )

    def _row(self, episodes: Any, before: Timestep, decision: Decision, after: Timestep) -> Row:
        frame, reward = self.model.spec.newest(before.observation), after.reward
        if self.config.environment.clip_rewards:
            reward = jnp.clip(reward, -1, 1)
        row = Row(frame, before.legal, before.final, *decision, reward, after.discount)
        if self.config.knows_rules and self.config.targets.reanalyse:
            return row._replace(state=self.model.position(None, episodes.state))
        return row


def _states(episodes: Any) -> Any:
    return episodes and episodes.state
