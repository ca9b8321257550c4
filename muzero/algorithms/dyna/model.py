"""A Dyna agent as a model: a latent is a state's number, and the policy is greedy in Q."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.algorithms.dyna.outcomes import OutcomeFunction, OutcomeTable
from muzero.algorithms.dyna.values import QFunction, QTable
from muzero.config.settings import Config
from muzero.envs.rules import Rules
from muzero.envs.spaces import Field, Spec
from muzero.errors import UsageError
from muzero.models.base import Guess, Model, Step
from muzero.networks.modules import Networks
from muzero.types import Key, Observation, Params

MOST_PAIRS = 10**7  # Of a state and an action.
GREED = 1e9  # Makes any difference that float32 can hold decide the policy.


class DynaModel(Model):
    """Parameters are "q", the "table" of real outcomes, the "network" that learns from it if
    there is one, and the actions last seen to be "legal" in each state."""

    searches = False

    def __init__(self, config: Config, spec: Spec, rules: Rules | None, own: Networks) -> None:
        super().__init__(config, spec, rules, own)
        settings = config.dyna
        self.shape = shape = (count_states(spec), spec.num_actions)
        self.q = QTable(*shape) if settings.q == "table" else QFunction(*shape, settings.hidden)
        self.table = OutcomeTable(*shape, settings.outcomes)
        self.network = (
            OutcomeFunction(*shape, settings.hidden) if settings.model == "network" else None
        )

    def conditions(self) -> Sequence[tuple[str, object, str]]:
        return (
            ("dyna.batch dyna.learning_rate", self.network, "dyna.model is a table"),
            ("dyna.hidden", self.network or self.config.dyna.q == "network", "it has only tables"),
        )

    def init(self, key: Array) -> Params:
        q_key, model_key = jax.random.split(key)
        params = {"q": self.q.init(q_key), "table": self.table.init(model_key)}
        params["legal"] = jnp.ones(self.shape, jnp.float32)
        return params | ({"network": self.network.init(model_key)} if self.network else {})

    def represent(self, params: Params, observations: Observation) -> Array:
        return state_of(self.spec, observations)

    def dynamics(
        self, params: Params, latent: Array, actions: Array, key: Key | None = None
    ) -> Step:
        """Draws one outcome. Without a key, the same each time."""
        key = jax.random.PRNGKey(0) if key is None else key
        model, name = (self.network, "network") if self.network else (self.table, "table")
        outcome = model.draw(params[name], key, latent, actions)
        return Step(outcome.state, outcome.reward, self.config.discount * outcome.goes_on)

    def predict(self, params: Params, latent: Array) -> Guess:
        q, legal = self.q.read(params["q"], latent), params["legal"][latent] > 0
        value = jnp.where(legal, q, -jnp.inf).max(-1)
        size = jnp.maximum(jnp.abs(q).max(-1, keepdims=True), 1e-20)
        logits = GREED * (q - value[..., None]) / size
        return Guess(jnp.where(legal, logits, jnp.finfo(q.dtype).min), value)


def count_states(spec: Spec) -> int:
    fields = jax.tree.leaves(spec.observation)
    if spec.players > 1 or spec.history > 1 or any(x.varies or x.flags for x in fields):
        raise UsageError(
            "Dyna needs one player and a single discrete observation, as in "
            "gymnasium:FrozenLake-v1. A native environment numbers its observations with "
            "num_observations. For anything else, choose algorithm=muzero."
        )
    count = math.prod(_base(field) ** math.prod(field.shape) for field in fields)
    if count * spec.num_actions > MOST_PAIRS:
        raise UsageError(
            f"This environment has over {MOST_PAIRS:,} pairs of a state and an action, too many "
            "for Dyna's tables. Choose algorithm=muzero."
        )
    return count


def state_of(spec: Spec, observations: Observation) -> Array:
    """[B]: each observation's parts, read as the digits of one number."""
    number = jnp.int32(0)
    parts = jax.tree.leaves(spec.conform(observations))
    for field, part in zip(jax.tree.leaves(spec.observation), parts, strict=True):
        digits = jnp.asarray(part, jnp.int32).reshape(len(part), -1) - np.ravel(field.start)
        places = _base(field) ** np.arange(digits.shape[1] + 1, dtype=np.int32)
        number = number * places[-1] + (digits * places[:-1]).sum(1, dtype=jnp.int32)
    return number


def _base(field: Field) -> int:
    return field.classes or 2
