"""MuZero's model: a learned g joins h and f."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.devices.jax_settings import lenient
from muzero.models.base import Guess, Step
from muzero.models.networked import Networked, reward_unit
from muzero.networks.heads import scalar_head
from muzero.networks.modules import Dynamics, Networks, Projector
from muzero.config.settings import Config
from muzero.envs.spaces import Spec
from muzero.types import Latent, Observation, Params


class PrefixLatent(NamedTuple):
    """The latent when g predicts the sum of rewards so far, which restarts every K steps."""

    state: Array
    memory: Any
    prefix: Array
    depth: Array


class LearnedModel(Networked):
    def __init__(self, config: Config, spec: Spec, networks: Networks | None = None) -> None:
        super().__init__(config, spec, networks)
        settings = config.network
        self.reward_head = scalar_head(settings.reward_bins, settings.support)
        self.g = Dynamics(self._g_body, self.reward_head.size)
        self.projector = Projector(settings.projector) if settings.projector else None

    def _init_others(self, keys: Array, state: Array) -> dict[str, Any]:
        action = jnp.zeros((1, self.spec.num_actions))
        others = {"dynamics": self.g.init(keys[0], state, action, self.blank_memory(1))}
        if self.projector:
            others["projector"] = self.projector.init(keys[1], state)
        return others

    def represent(self, params: Params, observations: Observation) -> Latent:
        state, _ = self.apply_h(params, getattr(observations, "observation", observations))
        if not self.config.network.value_prefix:
            return state
        zeros = jnp.zeros(len(state), jnp.float32)
        return PrefixLatent(state, self.blank_memory(len(state)), zeros, zeros)

    @lenient()
    def dynamics(self, params: Params, latent: Latent, actions: Array, key: Any = None) -> Step:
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
        return self.guess(params, latent.state if isinstance(latent, PrefixLatent) else latent)

    def apply_g(self, params: Params, state: Array, actions: Array, memory: Any) -> Any:
        action = jax.nn.one_hot(actions, self.spec.num_actions, dtype=jnp.float32)
        return self._run(self.g, params, "dynamics", state, action, memory)

    def apply_projector(self, params: Params, state: Array) -> Any:
        assert self.projector
        return self._run(self.projector, params, "projector", state)

    def blank_memory(self, batch: int) -> tuple[Array, Array] | None:
        zeros = jnp.zeros((batch, self.config.network.prefix_memory), jnp.float32)
        return (zeros, zeros) if self.config.network.value_prefix else None
