"""Training as pure functions of one state: act, record, learn."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from muzero.devices import collectives
from muzero.models.networked import Networked
from muzero.objectives import targets
from muzero.objectives.loss import unrolled_loss
from muzero.objectives.symmetries import Symmetries
from muzero.objectives.targets import Unrolls
from muzero.models.planning import plan
from muzero.replay.priorities import Priorities
from muzero.objectives import scales as moments
from muzero.training import metrics
from muzero.training import optimizers, reward_unit
from muzero.replay.buffer import Batch, ReplayBuffer
from muzero.training.state import Learner, Rivals, Schedule, State, learning_keys
from muzero.types import Decision, Params, Row, Timestep

VALUE_ERROR_RATE = 0.01  # Of the moving average that scales values in search.


class Trainer:
    def __init__(self, model: Networked, symmetries: Symmetries | None = None) -> None:
        self.model, self.config = model, model.config
        self._symmetries = symmetries
        # In self-play one side's return says nothing.
        self._outcome = "return" if model.spec.players == 1 else "game_length"
        self.buffer = ReplayBuffer(self.config, model.spec.history)
        self._optimizer = optimizers.direction(self.config.optimizer)

    def init(self, key: Array, episodes: Any, timestep: Timestep) -> State:
        count, keys = len(timestep.final), jax.random.split(key, 4)
        params = self.model.init(keys[0])
        zeros = jnp.zeros(count, jnp.float32)
        policy = jnp.zeros((count, self.model.spec.num_actions), jnp.float32)
        decision = Decision(jnp.zeros(count, jnp.int32), policy, zeros)
        replay, ranks = self.buffer.create(self.row(episodes, timestep, decision, timestep))
        learner = Learner(
            params=params,
            target=params["networks"],
            optimizer=self._optimizer.init(params["networks"]),
            priorities=ranks,
            updates=jnp.int32(0),
            metrics=metrics.for_updates(self._outcome, self.config.unroll),
        )
        rivals = self.config.evaluation.rivals if self.model.spec.players == 2 else 0
        state = State.first(
            learner, replay, reward_unit.create(count), episodes, timestep, keys[1:]
        )
        return state._replace(
            champion=params if self.config.algorithm == "alphago_zero" else None,
            rivals=Rivals((params,) * rivals, jnp.zeros(rivals, jnp.float32)) if rivals else None,
        )

    def act(self, state: State, schedule: Schedule) -> Decision:
        settings, params, legal = self.config.search, state.agent, state.timestep.legal
        search_key, random_key = jax.random.split(state.key_for("act", state.replay.written))
        position = self.model.position(state.timestep.observation, _states(state.episodes))
        root = self.model.root(params, position)
        progress = schedule.progress(state)
        decision, _ = plan(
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
        config, row = self.config, self.row(state.episodes, state.timestep, decision, timestep)
        state = state.with_memory(self.buffer.store(state.memory, row))
        learner, replay = state.learner, state.replay
        rewards = reward_unit.update(state.rewards, row.reward, timestep.final, config.discount)
        if config.network.scale_rewards and not config.start_from:
            unit = reward_unit.unit(rewards, self.model.value_head.limit)
            learner = learner._replace(params=learner.params | {"reward_unit": unit})
        if config.network.standardise and not config.start_from:
            frames = self.model.spec.newest(timestep.observation)
            seen = moments.update(learner.params["moments"], frames, replay.written)
            learner = learner._replace(params=learner.params | {"moments": seen})
        after = state._replace(learner=learner).after(decision, timestep, self._outcome)
        warm = replay.written >= config.window + self.buffer.history
        warm &= after.steps >= config.replay.warmup
        earned = warm * (after.steps - state.steps) * config.optimizer.updates_per_step
        return after._replace(rewards=rewards, owed=state.owed + earned)

    def learn(self, state: State, schedule: Schedule) -> State:
        """Makes the whole number of updates that are owed."""
        due, update = state.owed.astype(jnp.int32), partial(self.update, state, schedule)
        learner = jax.lax.fori_loop(0, due, lambda _, learner: update(learner), state.learner)
        return state._replace(learner=learner, owed=state.owed - due)

    def update(self, state: State, schedule: Schedule, learner: Learner) -> Learner:
        memory = state.memory._replace(priorities=learner.priorities)
        positions, draw = self.buffer.sample(memory, learning_keys(state.key, learner.updates)[0])
        learner, errors = self.study(state, schedule, learner, draw)
        ranks = learner.priorities
        return learner._replace(priorities=ranks and self.rank(ranks, positions, errors))

    def rank(self, ranks: Priorities, positions: Array, errors: Array) -> Priorities:
        ranks = self.buffer.rank(ranks, positions, errors)
        return ranks._replace(newcomer=collectives.largest(ranks.newcomer))

    def study(
        self, state: State, schedule: Schedule, learner: Learner, draw: Batch
    ) -> tuple[Learner, Array]:
        """Learns from windows of replay, and gives the value error at the start of each unroll."""
        networks = state.champion["networks"] if state.champion else learner.target
        target, key = (
            learner.params | {"networks": networks},
            learning_keys(state.key, learner.updates)[1],
        )
        batch = targets.build(self.model, target, key, draw.rows, draw.age, self._symmetries)
        weights = jnp.repeat(
            draw.weights / collectives.mean(draw.weights.mean()), self.config.loss.starts
        )
        rate = optimizers.rate(self.config.optimizer, schedule.progress(state))
        return self.descend(learner, target, batch, weights, rate)

    def descend(
        self, learner: Learner, target: Params, batch: Unrolls, weights: Array, rate: Array
    ) -> tuple[Learner, Array]:
        """One step down the gradient of the loss, averaged over all devices' unrolls."""
        params = learner.params

        def loss(networks: Any) -> Any:
            return unrolled_loss(
                self.model, params | {"networks": networks}, target, batch, weights
            )

        gradients, report = jax.grad(loss, has_aux=True)(params["networks"])
        gradients = collectives.mean(gradients)
        networks, optimizer = optimizers.step(
            self._optimizer, learner.optimizer, params["networks"], gradients, rate
        )

        errors, limit = report.value_error[0], self.model.value_head.limit
        summed, counted = collectives.total((errors.sum(), batch.playing[0].sum()))
        value_error = optax.incremental_update(
            summed / jnp.maximum(counted, 1), params["value_error"], VALUE_ERROR_RATE
        )
        return learner._replace(
            params=params | {"networks": networks, "value_error": value_error},
            target=optax.incremental_update(
                networks, learner.target, self.config.targets.network_rate
            ),
            optimizer=optimizer,
            updates=learner.updates + 1,
            metrics=metrics.add_update(learner.metrics, batch, report, optax.tree.norm(gradients), limit),
        ), errors

    def row(self, episodes: Any, before: Timestep, decision: Decision, after: Timestep) -> Row:
        frame = self.model.spec.newest(before.observation)
        reward = self.config.environment.learned(after.reward)
        row = Row(frame, before.legal, before.final, *decision, reward, after.discount)
        if self.config.knows_rules and self.config.targets.reanalyse:
            return row._replace(state=self.model.position(None, episodes.state))
        return row


def _states(episodes: Any) -> Any:
    return episodes and episodes.state
