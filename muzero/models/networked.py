"""What MuZero's and AlphaZero's models share: the networks h and f."""

import jax
import jax.numpy as jnp
from jax import Array

from muzero.config.settings import Config
from muzero.devices.jax_settings import in_32_bits
from muzero.envs.rules import Rules
from muzero.envs.spaces import Field, Spec
from muzero.errors import UsageError
from muzero.models.base import Guess, Model
from muzero.networks.families import completed
from muzero.networks.heads import scalar_head
from muzero.networks.modules import OUTPUT_LAYERS, Networks, Prediction
from muzero.types import Observation, Params, PyTree

COLLECTIONS = ("losses", "outputs")
type Sown = list[dict[str, PyTree]]  # Collects what the networks `self.sow`, call by call.


class Networked(Model):
    """Parameters are `{"networks": ..., "reward_unit": ..., "value_error": ...}`. Only the networks
    are trained. They work in multiples of the reward unit, as does the value error, which tells
    search how large a difference between values is worth acting on. With
    `network.standardise`, "moments" holds the observations' running mean and variance.
    """

    def __init__(self, config: Config, spec: Spec, rules: Rules | None, own: Networks) -> None:
        Model.__init__(self, config, spec, rules, own)
        self.value_head = scalar_head(config.network.value_bins, config.network.support)
        self.h, self._g_body, prediction = completed(own, config.network, spec)
        self.f = Prediction(prediction, spec.actions.size, self.value_head.size)

    @in_32_bits()
    def init(self, key: Array) -> Params:
        keys, one = jax.random.split(key, 4), jnp.float32(1)
        state, h = self.h.init_with_output(keys[0], self.spec.encode(self.spec.blank(1)))
        variables = {"representation": h, "prediction": self.f.init(keys[2], state)}
        variables |= self._init_others(keys[1::2], state)
        for name, part in variables.items():
            for kept in part.keys() - {"params", "intermediates", *COLLECTIONS}:
                raise UsageError(
                    f"{name} keeps {kept}, but may only have parameters. Try LayerNorm."
                )
        networks = {name: part["params"] for name, part in variables.items() if "params" in part}
        params = {"networks": networks, "reward_unit": one, "value_error": one}
        if self.config.network.standardise:
            params["moments"] = jax.tree.map(self._blank_moments, self.spec.observation)
        return params

    def _init_others(self, keys: Array, state: Array) -> dict[str, PyTree]:
        return {}

    def _blank_moments(self, field: Field) -> Array | None:
        # A glimpse finds an object by the empty cells around it being 0.
        if not field.varies or (field.plane and not field.pixels and self.config.network.glimpse):
            return None
        return jnp.zeros((2, *field.shape), jnp.float32)

    def predict_from_state(self, params: Params, state: Array) -> Guess:
        """What f makes of an output of h or g."""
        policy_logits, output = self.apply_f(params, state)
        return Guess(policy_logits, self.value_head.predict(output) * reward_unit(params))

    # The networks' raw outputs, which the loss is written in.

    def apply_h(self, params: Params, observations: Observation, sown: Sown | None = None) -> Array:
        inputs = self.spec.encode(observations, params.get("moments"))
        return self._run(self.h, params, "representation", sown, inputs)

    def apply_f(
        self, params: Params, state: Array, sown: Sown | None = None
    ) -> tuple[Array, Array]:
        return self._run(self.f, params, "prediction", sown, state)

    def _run(
        self, module: PyTree, params: Params, name: str, sown: Sown | None, *inputs: PyTree
    ) -> PyTree:
        """Flax computes in the type of its weights and inputs. Outputs return to float32."""
        weights = params["networks"].get(name, {})
        if self.config.network.precision == "bfloat16":
            exact = {x: weights[x] for x in OUTPUT_LAYERS if x in weights and module is not self.h}
            weights, inputs = _cast(weights, "bfloat16") | exact, _cast(inputs, "bfloat16")
        mutable = () if sown is None else COLLECTIONS
        found = module.apply({"params": weights}, *inputs, mutable=mutable)
        outputs, collections = _cast(found, "float32")
        if sown is not None:
            sown.append(collections)
        return outputs


def _cast(tree: PyTree, dtype: str) -> PyTree:
    def cast(x: Array) -> Array:
        return jnp.asarray(x, dtype) if jnp.issubdtype(jnp.result_type(x), jnp.floating) else x

    return jax.tree.map(cast, tree)


def reward_unit(params: Params) -> Array:
    return jax.lax.stop_gradient(params["reward_unit"])
