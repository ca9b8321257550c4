"""Training as pure functions of one state: act, record, learn."""

from collections.abc import Mapping
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import Array

from muzero.devices import collectives
from muzero.envs.base import Boards
from muzero.models.networked import Networked
from muzero.models.planning import plan
from muzero.objectives import scales, targets
from muzero.objectives.augmentation import Symmetries
from muzero.objectives.loss import Report, Term, built_in_terms, unrolled_loss
from muzero.objectives.scales import RewardStatistics
from muzero.objectives.targets import Batch
from muzero.objectives.unroll import sown_names
from muzero.replay.buffer import ReplayBuffer, Sample
from muzero.replay.priorities import Priorities
from muzero.training import metrics, optimizers
from muzero.training.state import Learner, Rivals, Schedule, State, learning_keys
from muzero.types import Decision, Params, PyTree, Row, Scalar, Timestep


class Trainer:
    SETTINGS = "start_from networks network.* search.* replay.* targets.* loss.* optimizer.*"
    ADVICE = "the networks take {}, so lower network.hidden, latent or layers"

    def __init__(
        self,
        model: Networked,
        optimizer: optax.GradientTransformation | None = None,
        losses: Mapping[str, Term] | None = None,
    ) -> None:
        self.model, self.config, self._losses = model, model.config, losses or {}
        self.buffer = ReplayBuffer(self.config, model.window, model.spec.history)
        self._optimizer = optimizer or optimizers.direction(self.config.optimizer)
        game = model.spec.players == 2 and self.config.loss.symmetries and model.rules
        self._symmetries = Symmetries.of(game.env, model.spec) if game else None
        # In self-play one side's return says nothing.
        self._outcome = "return" if model.spec.players == 1 else "game_length"

    def init(self, key: Array, boards: Boards) -> State:
        (episodes, timestep), keys = boards, jax.random.split(key, 4)
        count, params = len(timestep.final), self.model.init(keys[0])
        policy = jnp.zeros((count, self.model.spec.actions.size), jnp.float32)
        decision = Decision(jnp.zeros(count, jnp.int32), policy, policy[:, 0])
        replay, sum_tree = self.buffer.create(self.row(episodes, timestep, decision, timestep))
        names = [*built_in_terms(self.model), *sown_names(self.model, params), *self._losses]
        learner = Learner(
            params=params,
            target=params["networks"],
            optimizer=self._optimizer.init(params["networks"]),
            priorities=sum_tree,
            updates=jnp.int32(0),
            metrics=metrics.for_updates(self._outcome, self.model.unroll, names),
        )
        state = State.first(learner, replay, RewardStatistics.create(count), boards, keys[1:])
        if self.model.spec.players == 2 and (rivals := self.config.evaluation.rivals):
            return state._replace(rivals=Rivals((params,) * rivals, jnp.zeros(rivals, jnp.float32)))
        return state

    def act(self, state: State, schedule: Schedule) -> Decision:
        settings, params, legal = self.config.search, state.agent, state.timestep.legal
        search_key, random_key = jax.random.split(state.key_for("act", state.replay.written))
        position = self.model.position(
            state.timestep.observation, getattr(state.episodes, "state", None)
        )
        root = self.model.root(params, position)
        progress = schedule.progress(state)
        decision, _ = plan(
            self.model, settings, params, search_key, root, legal, explore=True, progress=progress
        )
        count, actions = decision.policy.shape
        draws = jax.random.uniform(random_key, (count, 1 + actions))
        any_legal = self.model.spec.actions.any_legal(draws[:, 1:], legal)
        chance: Scalar = settings.random_actions
        if settings.random_opening and self.model.spec.players == 2:
            chance += (1 - chance) * (1 - state.episodes.steps / settings.random_opening).clip(0)
        action = jnp.where(draws[:, 0] < chance, any_legal, decision.action)
        return decision._replace(action=action.astype(jnp.int32))

    def record(self, state: State, decision: Decision, timestep: Timestep) -> State:
        """Stores the move and its outcome, and counts the updates that it has earned."""
        config, row = self.config, self.row(state.episodes, state.timestep, decision, timestep)
        state = state.with_buffer(self.buffer.store(state.buffer, row))
        rewards = state.rewards.after(row.reward, timestep.final, config.discount)
        frames, rows = self.model.spec.newest(timestep.observation), state.replay.written
        params = scales.after_step(self.model, state.learner.params, rewards, frames, rows)
        learner = state.learner._replace(params=params)
        after = state._replace(learner=learner).count_step(decision, timestep, self._outcome)
        warm = rows >= self.buffer.window + self.buffer.history
        warm &= after.steps >= config.replay.warmup
        earned = warm * (after.steps - state.steps) * config.optimizer.updates_per_step
        return after._replace(rewards=rewards, owed=state.owed + earned)

    def learn(self, state: State, schedule: Schedule) -> State:
        """Makes the whole number of updates that are owed."""
        due, update = state.owed.astype(jnp.int32), partial(self.update, state, schedule)
        learner = jax.lax.fori_loop(0, due, lambda _, learner: update(learner), state.learner)
        return state._replace(learner=learner, owed=state.owed - due)

    def update(self, state: State, schedule: Schedule, learner: Learner) -> Learner:
        stored = state.buffer._replace(priorities=learner.priorities)
        positions, sample = self.buffer.sample(stored, learning_keys(state.key, learner.updates)[0])
        learner, errors = self.update_on_sample(state, schedule, learner, sample)
        sum_tree = learner.priorities
        return learner._replace(
            priorities=sum_tree and self.update_priorities(sum_tree, positions, errors)
        )

    def update_priorities(
        self, sum_tree: Priorities, positions: Array, errors: Array
    ) -> Priorities:
        sum_tree = self.buffer.update_priorities(sum_tree, positions, errors)
        return sum_tree._replace(newcomer=collectives.largest(sum_tree.newcomer))

    def update_on_sample(
        self, state: State, schedule: Schedule, learner: Learner, sample: Sample
    ) -> tuple[Learner, Array]:
        """Learns from windows of replay, and gives the value error at the start of each unroll."""
        networks = state.champion["networks"] if state.champion else learner.target
        target = learner.params | {"networks": networks}
        key = learning_keys(state.key, learner.updates)[1]
        batch = targets.build(self.model, target, key, sample.rows, sample.age, self._symmetries)
        weights = jnp.repeat(
            sample.weights / collectives.mean(sample.weights.mean()), self.config.loss.starts
        )
        rate = optimizers.rate(self.config.optimizer, schedule.progress(state))
        return self.gradient_step(learner, target, batch, weights, rate)

    def gradient_step(
        self, learner: Learner, target: Params, batch: Batch, weights: Array, rate: Scalar
    ) -> tuple[Learner, Array]:
        """One step down the gradient of the loss, averaged over all devices' unrolls."""
        params = learner.params

        def loss(networks: PyTree) -> tuple[Array, Report]:
            trained = params | {"networks": networks}
            return unrolled_loss(self.model, trained, target, batch, weights, self._losses)

        gradients, report = jax.grad(loss, has_aux=True)(params["networks"])
        gradients, slowly = collectives.mean(gradients), self.config.targets.network_rate
        networks, optimizer = optimizers.step(
            self._optimizer, learner.optimizer, params["networks"], gradients, rate
        )
        norm, limit = optax.tree.norm(gradients), self.model.value_head.limit
        return learner._replace(
            params=scales.after_update(params | {"networks": networks}, report),
            target=optax.incremental_update(networks, learner.target, slowly),
            optimizer=optimizer,
            updates=learner.updates + 1,
            metrics=metrics.add_update(learner.metrics, batch, report, norm, limit),
        ), report.value_error[0]

    def row(self, episodes: PyTree, before: Timestep, decision: Decision, after: Timestep) -> Row:
        frame = self.model.spec.newest(before.observation)
        reward = self.config.environment.learned(after.reward)
        row = Row(frame, before.legal, before.final, *decision, reward, after.discount)
        if self.model.takes_states and self.config.targets.reanalyse:
            return row._replace(state=self.model.position(None, episodes.state))
        return row
