"""What search plans in."""

from typing import Any, NamedTuple

import mctx
from jax import Array

from muzero.config.settings import Config
from muzero.envs.spaces import Spec
from muzero.types import Latent, Observation, Params


class Step(NamedTuple):
    latent: Latent
    reward: Array
    discount: Array  # Includes γ, the end of the episode and the change of player.


class Guess(NamedTuple):
    policy_logits: Array
    value: Array


class Model:
    """Pure, batched functions of parameters. Rewards and values are in the environment's units."""

    config: Config
    spec: Spec

    def init(self, key: Array) -> Params:
        raise NotImplementedError

    def position(self, observations: Observation, states: Any) -> Any:
        """Whichever of the two `represent` takes."""
        return observations

    def represent(self, params: Params, positions: Any) -> Latent:
        raise NotImplementedError

    def dynamics(self, params: Params, latent: Latent, actions: Array, key: Any = None) -> Step:
        """One imagined step. Actions count from 0. Only a model with chance uses the key."""
        raise NotImplementedError

    def predict(self, params: Params, latent: Latent) -> Guess:
        raise NotImplementedError

    def root(self, params: Params, positions: Any) -> mctx.RootFnOutput:
        """The root of a search, as mctx takes it."""
        latent = self.represent(params, positions)
        logits, value = self.predict(params, latent)
        return mctx.RootFnOutput(prior_logits=logits, value=value, embedding=latent)

    def recurrent_fn(
        self, params: Params, key: Array, actions: Array, latent: Latent
    ) -> tuple[mctx.RecurrentFnOutput, Latent]:
        """`dynamics` and then `predict`, as mctx takes them."""
        latent, reward, discount = self.dynamics(params, latent, actions, key)
        logits, value = self.predict(params, latent)
        output = mctx.RecurrentFnOutput(
            reward=reward, discount=discount, prior_logits=logits, value=value
        )
        return output, latent
