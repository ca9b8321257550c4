"""What MuZero's and AlphaZero's models share: the networks h and f."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from muzero.errors import UsageError
from muzero.devices.jax_settings import in_32_bits, lenient
from muzero.models.base import Guess, Model
from muzero.networks.heads import scalar_head
from muzero.networks.modules import OUTPUT_LAYERS, Networks, Prediction
from muzero.config.settings import Config
from muzero.envs.spaces import Field, Spec
from muzero.types import Observation, Params


class Networked(Model):
    """Parameters are `{"networks": ..., "reward_unit": ..., "value_error": ...}`. Only the networks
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
        self.h, self._g_body, prediction = Networks(*networks or ()).completed(settings, spec)
        self.f = Prediction(prediction, spec.num_actions, self.value_head.size)

    @lenient()
    @in_32_bits()
    def init(self, key: Array) -> Params:
        keys = jax.random.split(key, 4)
        state, h = self.h.init_with_output(keys[0], self.spec.encode(self.spec.blank(1)))
        variables = {"representation": h, "prediction": self.f.init(keys[2], state)}
        variables |= self._init_others(keys[1::2], state)
        networks = {name: part["params"] for name, part in variables.items() if "params" in part}
        params = {
            "networks": networks,
            "reward_unit": jnp.float32(1),
            "value_error": jnp.float32(1),
        }
        if self.config.network.standardise:
            params["moments"] = jax.tree.map(self._blank_moments, self.spec.observation)
        return params

    def _init_others(self, keys: Array, state: Array) -> dict[str, Any]:
        return {}

    def _blank_moments(self, field: Field) -> Array | None:
        # A glimpse finds an object by the empty cells around it being 0.
        is_grid = self.config.network.glimpse and field.plane and not field.pixels
        return jnp.zeros((2, *field.shape), jnp.float32) if field.varies and not is_grid else None

    @lenient()
    def guess(self, params: Params, state: Array) -> Guess:
        """What f makes of an output of h or g."""
        policy_logits, output = self.apply_f(params, state)
        return Guess(policy_logits, self.value_head.predict(output) * reward_unit(params))

    # The networks' raw outputs, which the loss is written in.

    @lenient()
    def apply_h(self, params: Params, observations: Observation) -> tuple[Any, Any]:
        """The latent, and the sum of what h has sown in the collection "losses"."""
        inputs = self.spec.encode(observations, params.get("moments"))
        state, sown = self._run(self.h, params, "representation", inputs, mutable="losses")
        return state, sum(map(jnp.mean, jax.tree.leaves(sown)))

    def apply_f(self, params: Params, state: Array) -> Any:
        return self._run(self.f, params, "prediction", state)

    def _run(self, module: Any, params: Params, name: str, *inputs: Any, **options: Any) -> Any:
        """Flax computes in the type of its weights and inputs. Outputs return to float32."""
        weights = params["networks"].get(name, {})
        if self.config.network.precision == "bfloat16":
            is_last = module is not self.h
            exact = {key: x for key, x in weights.items() if is_last and key in OUTPUT_LAYERS}
            weights, inputs = _cast(weights, jnp.bfloat16) | exact, _cast(inputs, jnp.bfloat16)
        return _cast(module.apply({"params": weights}, *inputs, **options), jnp.float32)


def _cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(jnp.result_type(x), jnp.floating) else x, tree
    )


def reward_unit(params: Params) -> Array:
    return jax.lax.stop_gradient(params["reward_unit"])
