"""Training as pure functions of one state: act, record, learn."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from muzero.models.networked import Networked
from muzero.objectives import targets
from muzero.objectives.loss import unrolled_loss
from muzero.objectives.symmetries import Symmetries
from muzero.planning import plan
from muzero.replay import priorities, ring
from muzero.training import moments, optimizers, reward_unit, tally
from muzero.training.state import Learner, Rivals, Schedule, State
from muzero.types import Decision, Row, Timestep

VALUE_ERROR_RATE = 0.01  # Of the moving average that scales values in search.


class Trainer:
    def __init__(self, model: Networked, symmetries: Symmetries | None = None) -> None:
        self.model, self.config = model, model.config
        self._symmetries = symmetries
        # In self-play one side's return says nothing.
        self._outcome = "return" if model.spec.players == 1 else "game_length"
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
            tally=tally.for_updates(self._outcome, self.config.unroll),
        )
        rivals = self.config.evaluation.rivals if self.model.spec.players == 2 else 0
        replay = ring.create(self._row(episodes, timestep, decision, timestep), length)
        state = State.first(
            learner, replay, reward_unit.create(count), episodes, timestep, keys[1:]
        )
        return state._replace(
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
        after = state._replace(learner=learner).after(decision, timestep, self._outcome)
        warm = replay.written >= config.window + self._history
        warm &= after.steps >= config.replay.warmup
        earned = warm * (after.steps - state.steps) * config.optimizer.updates_per_step
        return after._replace(replay=replay, rewards=rewards, owed=state.owed + earned)

    def learn(self, state: State, schedule: Schedule) -> State:
        """Makes the whole number of updates that are owed."""
        rate = optimizers.rate(self.config.optimizer, schedule.progress(state))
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
