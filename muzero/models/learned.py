"""MuZero's model: a learned g joins h and f."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.config.settings import Config
from muzero.envs.rules import Rules
from muzero.envs.spaces import Spec
from muzero.errors import UsageError
from muzero.models.base import Guess, Step
from muzero.models.networked import Networked, Sown, reward_unit
from muzero.networks.heads import scalar_head
from muzero.networks.modules import Dynamics, Networks, Projector
from muzero.types import Key, Latent, Observation, Params, PyTree


class PrefixLatent(NamedTuple):
    """The latent when g predicts the sum of rewards so far, which restarts every K steps."""

    state: Array
    memory: PyTree
    prefix: Array
    depth: Array


class LearnedModel(Networked):
    def __init__(self, config: Config, spec: Spec, rules: Rules | None, own: Networks) -> None:
        super().__init__(config, spec, rules, own)
        settings, self.unroll = config.network, config.loss.unroll
        if spec.players == 2 and (settings.value_prefix or not settings.predict_discount):
            raise UsageError(
                "In a game for two, g must say whose turn it is and whose each reward is. Set "
                "network.predict_discount=true and network.value_prefix=false."
            )
        self.reward_head = scalar_head(settings.reward_bins, settings.support)
        self.g = Dynamics(self._g_body, self.reward_head.size)
        self.projector = Projector(settings.projector) if settings.projector else None

    def _init_others(self, keys: Array, state: Array) -> dict[str, PyTree]:
        action, memory = self.spec.actions.encode(jnp.zeros(1, int)), self.blank_memory(1)
        (after, *_), g = self.g.init_with_output(keys[0], state, action, memory)
        if after.shape != state.shape:
            raise ValueError(f"dynamics turns a latent of shape {state.shape} into {after.shape}")
        others = {"dynamics": g}
        if self.projector:
            others["projector"] = self.projector.init(keys[1], state)
        return others

    def represent(self, params: Params, observations: Observation) -> Latent:
        state = self.apply_h(params, getattr(observations, "observation", observations))
        if not self.config.network.value_prefix:
            return state
        zeros = jnp.zeros(len(state), jnp.float32)
        return PrefixLatent(state, self.blank_memory(len(state)), zeros, zeros)

    def dynamics(
        self, params: Params, latent: Latent, actions: Array, key: Key | None = None
    ) -> Step:
        has_prefix = isinstance(latent, PrefixLatent)
        state, memory = (latent.state, latent.memory) if has_prefix else (latent, None)
        state, output, logits, memory = self.apply_g(params, state, actions, memory)
        reward = self.reward_head.predict(output) * reward_unit(params)
        discount = jnp.full_like(reward, self.config.discount)
        if self.config.network.predict_discount:
            chances = jax.nn.softmax(logits)
            discount *= chances[:, 2] - chances[:, 0]
        if not has_prefix:
            return Step(state, reward, discount)
        keep = latent.depth + 1 < self.config.loss.unroll
        memory = jax.tree.map(lambda part: part * keep[:, None], memory)
        following = PrefixLatent(state, memory, reward * keep, (latent.depth + 1) * keep)
        return Step(following, reward - latent.prefix, discount)

    def predict(self, params: Params, latent: Latent) -> Guess:
        state = latent.state if isinstance(latent, PrefixLatent) else latent
        return self.predict_from_state(params, state)

    def apply_g(
        self, params: Params, state: Array, actions: Array, memory: PyTree, sown: Sown | None = None
    ) -> PyTree:
        action = self.spec.actions.encode(actions)
        return self._run(self.g, params, "dynamics", sown, state, action, memory)

    def apply_projector(self, params: Params, state: Array) -> PyTree:
        assert self.projector
        return self._run(self.projector, params, "projector", None, state)

    def blank_memory(self, batch: int) -> tuple[Array, Array] | None:
        if not self.config.network.value_prefix:
            return None
        return (jnp.zeros((batch, self.config.network.prefix_memory), jnp.float32),) * 2
