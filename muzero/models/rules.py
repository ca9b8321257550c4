"""Models in which an environment's rules take the place of g, and its states are the latents."""

import jax.numpy as jnp
from jax import Array

from muzero.config.settings import Config
from muzero.envs.rules import Rules
from muzero.envs.spaces import Spec
from muzero.errors import UsageError
from muzero.models.base import Guess, Model, Step
from muzero.models.networked import Networked
from muzero.networks.modules import Networks
from muzero.types import Key, Latent, Observation, Params, PyTree


class BareRules(Model):
    """It has no opinion: all legal actions are alike, and every state is worth 0."""

    takes_states = True
    rules: Rules

    def __init__(self, rules: Rules, discount: float) -> None:
        self.rules, self._discount = rules, discount

    def position(self, observations: Observation, states: PyTree) -> PyTree:
        return self.rules.compact(states)

    def legal(self, positions: PyTree, latent: Latent) -> Array:
        return self.rules.legal(latent)

    def represent(self, params: Params, states: PyTree) -> PyTree:
        return self.rules.compact(self.rules.conform(states))

    def dynamics(
        self, params: Params, latent: PyTree, actions: Array, key: Key | None = None
    ) -> Step:
        states, reward, discount = self.rules.step(latent, actions, key)
        return Step(states, reward, self._discount * discount)

    def predict(self, params: Params, latent: PyTree) -> Guess:
        """Illegal actions get no probability, so search obeys the rules at every node."""
        legal = self.rules.legal(latent)
        logits = jnp.where(legal, jnp.float32(0), jnp.finfo(jnp.float32).min)
        return Guess(logits, jnp.zeros(len(legal), jnp.float32))


class RulesModel(Networked, BareRules):
    """AlphaZero's: h and f judge each state."""

    def __init__(self, config: Config, spec: Spec, rules: Rules | None, own: Networks) -> None:
        if spec.players == 1 or rules is None:
            raise UsageError(
                f"{config.algorithm} needs a game for two players, and {config.env} is for one. "
                "Choose a game such as pgx:connect_four, or algorithm=muzero."
            )
        Networked.__init__(self, config, spec, rules, own)
        BareRules.__init__(self, rules, config.discount)

    def predict(self, params: Params, latent: PyTree) -> Guess:
        guess = self.predict_from_state(params, self.apply_h(params, self.rules.observe(latent)))
        mask = super().predict(params, latent).policy_logits
        return guess._replace(policy_logits=jnp.where(mask < 0, mask, guess.policy_logits))
