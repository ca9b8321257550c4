"""MuZero's learned model: h, g and f as pure, batched functions of their parameters."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mctx
from jax import Array

from muzero.errors import UsageError
from muzero.networks.heads import scalar_head
from muzero.networks.modules import Dynamics, Networks, Prediction, Projector
from muzero.settings import Config
from muzero.spaces import Field, Spec, image_axes
from muzero.types import Latent, Observation, Params


class Step(NamedTuple):
    latent: Latent
    reward: Array
    discount: Array  # Includes γ, the end of the episode and the change of player.


class Guess(NamedTuple):
    policy_logits: Array
    value: Array


class PrefixLatent(NamedTuple):
    """The latent when g predicts the sum of rewards so far, which restarts every K steps."""

    state: Array
    memory: Any
    prefix: Array
    depth: Array


class LearnedModel:
    """Rewards and values come out in the environment's units.

    Parameters are `{"networks": ..., "reward_unit": ..., "value_error": ...}`. Only the networks
    are trained. They work in multiples of the reward unit, as does the value error, which tells
    search how large a difference between values is worth acting on. With
    `network.standardise`, "moments" holds the observations' running mean and variance.
    """

    def __init__(self, config: Config, spec: Spec, networks: Networks | None = None) -> None:
        settings = config.network
        if (settings.kind == "custom") != (networks is not None):
            raise UsageError(
                "This agent has its own networks (network.kind is 'custom'). Pass them from "
                "Python, as networks=."
                if networks is None
                else "This agent has the built-in networks, so leave networks= out."
            )
        self.config, self.spec = config, spec
        self.value_head = scalar_head(settings.value_bins, settings.support)
        self.reward_head = scalar_head(settings.reward_bins, settings.support)
        self.h, dynamics, prediction = Networks(*networks or ()).completed(settings, spec)
        self.g = Dynamics(dynamics, self.reward_head.size)
        self.f = Prediction(prediction, spec.num_actions, self.value_head.size)
        self.projector = Projector(settings.projector) if settings.projector else None

    def init(self, key: Array) -> Params:
        keys = jax.random.split(key, 4)
        state, h = self.h.init_with_output(keys[0], self.spec.encode(self.spec.blank(1)))
        action = jnp.zeros((1, self.spec.num_actions))
        variables = {
            "representation": h,
            "dynamics": self.g.init(keys[1], state, action, self.blank_memory(1)),
            "prediction": self.f.init(keys[2], state),
        }
        if self.projector:
            variables["projector"] = self.projector.init(keys[3], state)
        networks = {name: part["params"] for name, part in variables.items() if "params" in part}
        params = {
            "networks": networks,
            "reward_unit": jnp.float32(1),
            "value_error": jnp.float32(1),
        }
        if self.config.network.standardise:
            params["moments"] = jax.tree.map(self._blank_moments, self.spec.observation)
        return params

    def _blank_moments(self, field: Field) -> Array | None:
        # A glimpse finds an object by the empty cells around it being 0.
        is_grid = self.config.network.glimpse and image_axes(field.shape) and not field.pixels
        return jnp.zeros((2, *field.shape), jnp.float32) if field.varies and not is_grid else None

    def represent(self, params: Params, observations: Observation) -> Latent:
        state, _ = self.apply_h(params, observations)
        if not self.config.network.value_prefix:
            return state
        zeros = jnp.zeros(len(state), jnp.float32)
        return PrefixLatent(state, self.blank_memory(len(state)), zeros, zeros)

    def dynamics(self, params: Params, latent: Latent, actions: Array) -> Step:
        """One imagined step. Actions count from 0."""
        has_prefix = isinstance(latent, PrefixLatent)
        state, memory = (latent.state, latent.memory) if has_prefix else (latent, None)
        state, output, logits, memory = self.apply_g(params, state, actions, memory)
        reward = self.reward_head.predict(output) * _unit(params)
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
        policy_logits, output = self.apply_f(params, state)
        return Guess(policy_logits, self.value_head.predict(output) * _unit(params))

    def root(self, params: Params, observations: Observation) -> mctx.RootFnOutput:
        """The root of a search, as mctx takes it."""
        latent = self.represent(params, observations)
        logits, value = self.predict(params, latent)
        return mctx.RootFnOutput(prior_logits=logits, value=value, embedding=latent)

    def recurrent_fn(
        self, params: Params, key: Array, actions: Array, latent: Latent
    ) -> tuple[mctx.RecurrentFnOutput, Latent]:
        """g and then f, as mctx takes them."""
        latent, reward, discount = self.dynamics(params, latent, actions)
        logits, value = self.predict(params, latent)
        output = mctx.RecurrentFnOutput(
            reward=reward, discount=discount, prior_logits=logits, value=value
        )
        return output, latent

    # The networks' raw outputs, which the loss is written in.

    def apply_h(self, params: Params, observations: Observation) -> tuple[Any, Any]:
        """The latent, and the sum of what h has sown in the collection "losses"."""
        inputs = self.spec.encode(observations, params.get("moments"))
        state, sown = self.h.apply(_variables(params, "representation"), inputs, mutable="losses")
        return state, sum(map(jnp.mean, jax.tree.leaves(sown)))

    def apply_g(self, params: Params, state: Array, actions: Array, memory: Any) -> Any:
        action = jax.nn.one_hot(actions, self.spec.num_actions, dtype=jnp.float32)
        return self.g.apply(_variables(params, "dynamics"), state, action, memory)

    def apply_f(self, params: Params, state: Array) -> Any:
        return self.f.apply(_variables(params, "prediction"), state)

    def apply_projector(self, params: Params, state: Array) -> Any:
        assert self.projector
        return self.projector.apply(_variables(params, "projector"), state)

    def blank_memory(self, batch: int) -> tuple[Array, Array] | None:
        zeros = jnp.zeros((batch, self.config.network.prefix_memory), jnp.float32)
        return (zeros, zeros) if self.config.network.value_prefix else None


def _variables(params: Params, name: str) -> dict[str, Any]:
    return {"params": params["networks"].get(name, {})}


def _unit(params: Params) -> Array:
    return jax.lax.stop_gradient(params["reward_unit"])
