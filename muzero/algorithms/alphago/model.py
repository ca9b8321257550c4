"""What AlphaGo searches: the true rules, a policy for priors, and two ways to judge a leaf."""

from typing import Any

import jax
import jax.numpy as jnp
import mctx
from jax import Array

from muzero.go.rules import go_rules
from muzero.envs.rules import Rules
from muzero.devices.jax_settings import lenient
from muzero.models.base import Guess
from muzero.models.rules import RulesModel
from muzero.go import patterns
from muzero.networks.modules import Networks
from muzero.config.settings import Config
from muzero.envs.spaces import Spec
from muzero.types import Params


class AlphaGoModel(RulesModel):
    """`params["networks"]` has "supervised", "reinforced" and "value", each an h and an f of which
    one head is used, and "rollout", the rollout policy's tables."""

    def __init__(
        self, config: Config, spec: Spec, rules: Rules, networks: Networks | None = None
    ) -> None:
        self.go = go_rules(rules.env, "alphago")
        super().__init__(config, spec, rules, networks)

    def init(self, key: Array) -> Params:
        params = super().init(key)
        networks = dict.fromkeys(("supervised", "reinforced", "value"), params["networks"])
        return params | {"networks": networks | {"rollout": patterns.blank_tables()}}

    def logits(self, network: Any, observations: Array, legal: Array) -> Array:
        return jnp.where(legal, self._apply(network, observations)[0], jnp.finfo(jnp.float32).min)

    def value(self, network: Any, observations: Array) -> Array:
        return jnp.tanh(self.value_head.predict(self._apply(network, observations)[1]))

    @lenient()
    def predict(self, params: Params, latent: Any) -> Guess:
        networks, seen = params["networks"], self.rules.observe(latent)
        logits = self.logits(networks[self.config.alphago.priors], seen, self.rules.legal(latent))
        return Guess(logits, self.value(networks["value"], seen))

    @lenient()
    def recurrent_fn(
        self, params: Params, key: Array, actions: Array, latent: Any
    ) -> tuple[mctx.RecurrentFnOutput, Any]:
        """A leaf is worth (1 − λ) × the value network + λ × the mean result of its rollouts."""
        leaf, latent = super().recurrent_fn(params, key, actions, latent)
        weight = self.config.alphago.rollout_weight
        if weight:
            result = self.roll_out(params["networks"]["rollout"], key, latent)
            leaf = leaf.replace(value=weight * result + (weight < 1 and (1 - weight) * leaf.value))
        return leaf, latent

    def roll_out(self, tables: patterns.Tables, key: Array, states: Any) -> Array:
        """The mean result for the player to move."""
        seen, count = self.rules.observe(states), self.config.alphago.rollouts
        board = patterns.Board.of(seen, self.rules.legal(states))
        keys = jax.random.split(key, count)
        leads = jax.vmap(lambda key: patterns.play_out(tables, key, board))(keys)
        is_white = seen[:, 0, 0, -1]
        # As in pgx, White wins a tie.
        wins = jnp.where(is_white, leads >= -self.go.komi, leads > self.go.komi)
        return 2 * wins.mean(0) - 1

    def _apply(self, network: Any, observations: Array) -> Any:
        params = {"networks": network}
        return self.apply_f(params, self.apply_h(params, observations)[0])
