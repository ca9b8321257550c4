"""Dyna-Q and Dyna-Q+ (Sutton and Barto, 2018, chapter 8), as pure functions of one state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from muzero.algorithms.dyna.model import DynaModel
from muzero.algorithms.dyna.outcomes import Outcome, or_untried
from muzero.envs.base import Boards
from muzero.training import metrics, optimizers
from muzero.training.state import Learner, Schedule, State
from muzero.types import Decision, Params, PyTree, Timestep


class Pairs(NamedTuple):
    """What planning draws from. A pair is numbered state × actions + action."""

    pairs: Array  # Begins with those that planning may use.
    known: Array  # How many those are.
    listed: Array  # [pairs]: whether each is among them.
    last_tried: Array  # [pairs]: the step of its latest real try.
    progress: Array  # Through the run.
    written: Array  # Steps of all environments together, as in a replay ring.
    # Dyna-Q+ explores by this Q, which has the bonus. Once learning stops, it would keep the agent
    # trying one stale action for ever, so the agent's own Q has none.
    curious_q: PyTree

    def draw(self, key: Array, count: int) -> Array:
        return self.pairs[jnp.int32(jax.random.uniform(key, (count,)) * self.known)]


class DynaTrainer:
    ADVICE = "the tables take {}, so lower dyna.outcomes"

    def __init__(self, model: DynaModel, *own_parts: None, is_plus: bool = False) -> None:
        self.model, self.config, self._settings = model, model.config, model.config.dyna
        self._actions, self._is_plus = model.spec.num_actions, is_plus
        self._optimizer = optax.flatten(optax.scale_by_adam())

    def init(self, key: Array, boards: Boards) -> State:
        keys = jax.random.split(key, 4)
        params, zero = self.model.init(keys[0]), jnp.int32(0)
        optimizer = self._optimizer.init(params["network"]) if self.model.network else None
        zeros = jnp.zeros(params["legal"].size, jnp.int32)
        curious_q = params["q"] if self._is_plus else None
        learner = Learner(
            params, None, optimizer, None, zero, metrics.create("return", td_error=())
        )
        pairs = Pairs(zeros, zero, zeros.astype(bool), zeros, jnp.float32(0), zero, curious_q)
        return State.first(learner, pairs, None, boards, keys[1:])

    def act(self, state: State, schedule: Schedule) -> Decision:
        """ε-greedy, with ties broken at random."""
        here = self.model.represent(state.agent, state.timestep.observation)
        q = self.model.q.read(state.replay.curious_q if self._is_plus else state.agent["q"], here)
        legal = jnp.ones(q.shape, bool) if state.timestep.legal is None else state.timestep.legal
        value = jnp.where(legal, q, -jnp.inf).max(-1)
        best, epsilon = legal & (q == value[:, None]), self._settings.epsilon
        policy = (1 - epsilon) * best / best.sum(-1, keepdims=True)
        policy += epsilon * legal / legal.sum(-1, keepdims=True)
        action = jax.random.categorical(state.key_for("act", state.replay.written), jnp.log(policy))
        return Decision(action.astype(jnp.int32), policy, value)

    def record(self, state: State, decision: Decision, timestep: Timestep) -> State:
        """Learns from each environment's step in turn: Q, then the model, then planning."""
        represent = self.model.represent
        reward = self.config.environment.learned(timestep.reward)
        outcome = Outcome(represent({}, timestep.observation), reward, timestep.discount)
        here, real = represent({}, state.timestep.observation), ~state.timestep.final
        learner = state.learner
        for seen, place in ((state.timestep, here), (timestep, outcome.state)):
            if seen.legal is not None:  # At the end of an episode the mask says nothing.
                place = jnp.where(seen.final, self.model.shape[0], place)
                legal = learner.params["legal"].at[place].set(jnp.float32(seen.legal), mode="drop")
                learner = learner._replace(params=learner.params | {"legal": legal})

        keys = jax.random.split(state.key_for("learn", state.replay.written), len(real))
        now = state.steps + jnp.cumsum(real, dtype=jnp.int32)
        steps = (keys, now, real, here, decision.action, outcome)
        (learner, memory), _ = jax.lax.scan(self._step, (learner, state.replay), steps)
        memory = memory._replace(written=memory.written + 1)
        state = state._replace(learner=learner, replay=memory)
        return state.count_step(decision, timestep, "return")

    def learn(self, state: State, schedule: Schedule) -> State:
        """Learning is done in `record`, before the next action. This keeps its schedule going."""
        return state._replace(replay=state.replay._replace(progress=schedule.progress(state)))

    def _step(self, carry: tuple[Learner, Pairs], step: PyTree) -> PyTree:
        """One step of one environment. Unless it is `real`, nothing changes."""
        (learner, memory), (key, now, real, here, action, outcome) = carry, step
        settings, params, optimizer = self._settings, learner.params, learner.optimizer
        decay = real * (1 - (1 - settings.final_rate) * memory.progress)
        fit_key, pair_key, outcome_key = jax.random.split(key, 3)
        memory = self._remember(memory, params, now, real, here, action)
        params |= {"table": self.model.table.add(params["table"], here, action, outcome, real)}
        if self.model.network and settings.planning:
            keys, rate = jax.random.split(fit_key), decay * settings.learning_rate
            pairs = memory.draw(keys[0], settings.batch).at[0].set(here * self._actions + action)
            params, optimizer = self._fit(params, optimizer, pairs, keys[1], rate)

        pairs = memory.draw(pair_key, settings.planning)
        states, actions = jnp.divmod(pairs, self._actions)
        after, reward, discount = self.model.dynamics(params, states, actions, outcome_key)
        imagined = Outcome(after, reward, jnp.float32(discount > 0))
        if self._is_plus:
            imagined = or_untried(params["table"]["tries"][states, actions] > 0, states, imagined)

        def update(q: PyTree, transition: PyTree) -> tuple[PyTree, Array]:
            state, action, outcome = transition
            ahead = outcome.goes_on * self.model.predict(params | {"q": q}, outcome.state).value
            target = outcome.reward + self.config.discount * ahead
            error = target - self.model.q.read(q, state)[action]
            return self.model.q.moved(q, state, action, decay * settings.step_size * error), error

        def taught(q: PyTree, bonus: Array | float) -> tuple[PyTree, Array]:
            q, error = update(q, (here, action, outcome))
            outcomes = imagined._replace(reward=imagined.reward + bonus)
            return jax.lax.scan(update, q, (states, actions, outcomes))[0], error

        q, error = taught(params["q"], 0.0)
        if self._is_plus:
            bonus = settings.bonus * jnp.sqrt(now - memory.last_tried[pairs])
            memory = memory._replace(curious_q=taught(memory.curious_q, bonus)[0])
        learner = learner._replace(
            params=params | {"q": q},
            optimizer=optimizer,
            updates=learner.updates + real,
            metrics=metrics.add(learner.metrics, {"td_error": (real * jnp.abs(error), real)}),
        )
        return (learner, memory), None

    def _remember(
        self, memory: Pairs, params: Params, now: Array, real: Array, here: Array, action: Array
    ) -> Pairs:
        """Dyna-Q+ may plan with every legal action of a state that it has been in."""
        choices = jnp.arange(self._actions, dtype=jnp.int32)
        pairs, tried = here * self._actions + choices, real & (choices == action)
        usable = real & (params["legal"][here] > 0) if self._is_plus else tried
        new = usable & ~memory.listed[pairs]
        slots = jnp.where(new, memory.known + jnp.cumsum(new) - 1, len(memory.pairs))
        return memory._replace(
            pairs=memory.pairs.at[slots].set(pairs, mode="drop"),
            known=memory.known + new.sum(dtype=jnp.int32),
            listed=memory.listed.at[pairs].max(new),
            last_tried=memory.last_tried.at[pairs].max(tried * now),
        )

    def _fit(
        self, params: Params, optimizer: PyTree, pairs: Array, key: Array, rate: Array
    ) -> tuple[Params, PyTree]:
        """Updates the network on these pairs, with outcomes from the table."""
        assert self.model.network
        states, actions = jnp.divmod(pairs, self._actions)
        outcomes = self.model.table.draw(params["table"], key, states, actions)
        gradients = jax.grad(self.model.network.loss)(params["network"], states, actions, outcomes)
        network, optimizer = optimizers.step(
            self._optimizer, optimizer, params["network"], gradients, rate
        )
        return params | {"network": network}, optimizer
