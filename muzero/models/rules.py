"""AlphaZero's model: the game's own rules take the place of g, and its states are the latents."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from muzero.envs.rules import Rules
from muzero.models.base import Guess, Model, Step
from muzero.networks.modules import Networks
from muzero.settings import Config
from muzero.spaces import Spec
from muzero.types import Observation, Params


class RulesModel(Model):
    def __init__(
        self, config: Config, spec: Spec, rules: Rules, networks: Networks | None = None
    ) -> None:
        super().__init__(config, spec, networks)
        self.rules = rules

    def position(self, observations: Observation, states: Any) -> Any:
        return self.rules.compact(states)

    def represent(self, params: Params, states: Any) -> Any:
        return self.rules.compact(self.rules.conform(states))

    def dynamics(self, params: Params, latent: Any, actions: Array) -> Step:
        states, reward, discount = self.rules.step(latent, actions)
        return Step(states, reward, self.config.discount * discount)

    def predict(self, params: Params, latent: Any) -> Guess:
        """Illegal actions get no probability, so search obeys the rules at every node."""
        guess = self.guess(params, self.apply_h(params, self.rules.observe(latent))[0])
        lowest = jnp.finfo(guess.policy_logits.dtype).min
        legal = self.rules.legal(latent)
        return guess._replace(policy_logits=jnp.where(legal, guess.policy_logits, lowest))
