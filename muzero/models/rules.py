"""Models in which an environment's rules take the place of g, and its states are the latents."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from muzero.envs.rules import Rules
from muzero.devices.jax_settings import lenient
from muzero.models.base import Guess, Model, Step
from muzero.models.networked import Networked
from muzero.networks.modules import Networks
from muzero.config.settings import Config
from muzero.envs.spaces import Spec
from muzero.types import Observation, Params


class BareRules(Model):
    """It has no opinion: all legal actions are alike, and every state is worth 0."""

    def __init__(self, rules: Rules, discount: float) -> None:
        self.rules, self._discount = rules, discount

    def position(self, observations: Observation, states: Any) -> Any:
        return self.rules.compact(states)

    def represent(self, params: Params, states: Any) -> Any:
        return self.rules.compact(self.rules.conform(states))

    @lenient()
    def dynamics(self, params: Params, latent: Any, actions: Array, key: Any = None) -> Step:
        states, reward, discount = self.rules.step(latent, actions, key)
        return Step(states, reward, self._discount * discount)

    @lenient()
    def predict(self, params: Params, latent: Any) -> Guess:
        """Illegal actions get no probability, so search obeys the rules at every node."""
        legal = self.rules.legal(latent)
        return Guess(
            jnp.where(legal, jnp.float32(0), jnp.finfo(jnp.float32).min),
            jnp.zeros(len(legal), jnp.float32),
        )


class RulesModel(Networked, BareRules):
    """AlphaZero's: h and f judge each state."""

    def __init__(
        self, config: Config, spec: Spec, rules: Rules, networks: Networks | None = None
    ) -> None:
        Networked.__init__(self, config, spec, networks)
        BareRules.__init__(self, rules, config.discount)

    @lenient()
    def predict(self, params: Params, latent: Any) -> Guess:
        guess = self.guess(params, self.apply_h(params, self.rules.observe(latent))[0])
        mask = super().predict(params, latent).policy_logits
        return guess._replace(policy_logits=jnp.where(mask < 0, mask, guess.policy_logits))
