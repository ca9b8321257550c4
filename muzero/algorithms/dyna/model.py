"""A Dyna agent as a model: a latent is a state's number, and the policy is greedy in Q."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from muzero.devices.jax_settings import lenient
from muzero.models.base import Guess, Model, Step
from muzero.algorithms.dyna.outcomes import OutcomeFunction, OutcomeTable
from muzero.algorithms.dyna.states import count_states, state_of
from muzero.algorithms.dyna.values import QFunction, QTable
from muzero.config.settings import Config
from muzero.envs.spaces import Spec
from muzero.types import Observation, Params

GREED = 1e9  # Makes any difference that float32 can hold decide the policy.


class DynaModel(Model):
    """Parameters are "q", the "table" of real outcomes, the "network" that learns from it if
    there is one, and the actions last seen to be "legal" in each state."""

    def __init__(self, config: Config, spec: Spec) -> None:
        self.config, self.spec, settings = config, spec, config.dyna
        self.shape = shape = (count_states(spec), spec.num_actions)
        self.q = QTable(*shape) if settings.q == "table" else QFunction(*shape, settings.hidden)
        self.table = OutcomeTable(*shape, settings.outcomes)
        self.network = (
            OutcomeFunction(*shape, settings.hidden) if settings.model == "network" else None
        )

    @lenient()
    def init(self, key: Array) -> Params:
        q_key, model_key = jax.random.split(key)
        params = {"q": self.q.init(q_key), "table": self.table.init(model_key)}
        params["legal"] = jnp.ones(self.shape, jnp.float32)
        return params | ({"network": self.network.init(model_key)} if self.network else {})

    @lenient()
    def represent(self, params: Params, observations: Observation) -> Array:
        return state_of(self.spec, observations)

    @lenient()
    def dynamics(self, params: Params, latent: Array, actions: Array, key: Any = None) -> Step:
        """Draws one outcome. Without a key, the same each time."""
        key = jax.random.PRNGKey(0) if key is None else key
        model, name = (self.network, "network") if self.network else (self.table, "table")
        outcome = model.draw(params[name], key, latent, actions)
        return Step(outcome.state, outcome.reward, self.config.discount * outcome.goes_on)

    @lenient()
    def predict(self, params: Params, latent: Array) -> Guess:
        q, legal = self.q.read(params["q"], latent), params["legal"][latent] > 0
        value = jnp.where(legal, q, -jnp.inf).max(-1)
        size = jnp.maximum(jnp.abs(q).max(-1, keepdims=True), 1e-20)
        logits = GREED * (q - value[..., None]) / size
        return Guess(jnp.where(legal, logits, jnp.finfo(q.dtype).min), value)
