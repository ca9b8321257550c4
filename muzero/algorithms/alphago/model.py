"""What AlphaGo searches: the true rules, a policy for priors, and two ways to judge a leaf."""

import jax
import jax.numpy as jnp
import mctx
from jax import Array

from muzero.config.settings import Config
from muzero.envs.rules import Rules
from muzero.envs.spaces import Spec
from muzero.go import patterns
from muzero.go.rules import go_rules
from muzero.models.base import Guess
from muzero.models.networked import Sown
from muzero.models.rules import RulesModel
from muzero.networks.modules import Networks
from muzero.types import Params, PyTree


class AlphaGoModel(RulesModel):
    """`params["networks"]` has "supervised", "reinforced" and "value", each an h and an f of which
    one head is used, and "rollout", the rollout policy's tables."""

    keeps_its_tree = True

    def __init__(self, config: Config, spec: Spec, rules: Rules | None, own: Networks) -> None:
        self.go = go_rules(rules, "alphago")
        super().__init__(config, spec, rules, own)

    def init(self, key: Array) -> Params:
        params = super().init(key)
        networks = dict.fromkeys(("supervised", "reinforced", "value"), params["networks"])
        return params | {"networks": networks | {"rollout": patterns.blank_tables()}}

    def logits(
        self, network: PyTree, observations: Array, legal: Array, sown: Sown | None = None
    ) -> Array:
        return self.spec.actions.restrict(self._apply(network, observations, sown)[0], legal)

    def value(self, network: PyTree, observations: Array, sown: Sown | None = None) -> Array:
        return jnp.tanh(self.value_head.predict(self._apply(network, observations, sown)[1]))

    def predict(self, params: Params, latent: PyTree) -> Guess:
        networks, seen = params["networks"], self.rules.observe(latent)
        logits = self.logits(networks[self.config.alphago.priors], seen, self.rules.legal(latent))
        return Guess(logits, self.value(networks["value"], seen))

    def recurrent_fn(
        self, params: Params, key: Array, actions: Array, latent: PyTree
    ) -> tuple[mctx.RecurrentFnOutput, PyTree]:
        """A leaf is worth (1 − λ) × the value network + λ × the mean result of its rollouts."""
        leaf, latent = super().recurrent_fn(params, key, actions, latent)
        weight = self.config.alphago.rollout_weight
        if weight:
            result = self.roll_out(params["networks"]["rollout"], key, latent)
            leaf = leaf.replace(value=weight * result + (weight < 1 and (1 - weight) * leaf.value))
        return leaf, latent

    def roll_out(self, tables: patterns.Tables, key: Array, states: PyTree) -> Array:
        """The mean result for the player to move."""
        seen, count = self.rules.observe(states), self.config.alphago.rollouts
        board = patterns.Board.of(seen, self.rules.legal(states))
        keys = jax.random.split(key, count)
        leads = jax.vmap(lambda key: patterns.play_out(tables, key, board))(keys)
        is_white = seen[:, 0, 0, -1]
        # As in pgx, White wins a tie.
        wins = jnp.where(is_white, leads >= -self.go.komi, leads > self.go.komi)
        return 2 * wins.mean(0) - 1

    def _apply(
        self, network: PyTree, observations: Array, sown: Sown | None
    ) -> tuple[Array, Array]:
        params = {"networks": network}
        return self.apply_f(params, self.apply_h(params, observations, sown), sown)
