"""What search plans in, and how the settings' algorithm makes one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import mctx
from jax import Array

from muzero.config import Config, plugins
from muzero.devices.jax_settings import lenient
from muzero.envs.rules import Rules
from muzero.envs.spaces import Spec
from muzero.errors import UsageError
from muzero.networks.modules import Networks
from muzero.types import Key, Latent, Observation, Params, PyTree

# Of mctx's arguments, up to `invalid_actions`.
type SearchPolicy = Callable[..., mctx.PolicyOutput]


class Step(NamedTuple):
    latent: Latent
    reward: Array
    discount: Array  # Includes γ, the end of the episode and the change of player.


class Guess(NamedTuple):
    policy_logits: Array
    value: Array


class Model:
    """Pure, batched functions of parameters. Rewards and values are in the environment's units."""

    takes_states = False  # Whether its positions are a game's own states, and not observations.
    searches = True
    keeps_its_tree = False  # Whether a match carries its subtree from move to move.
    unroll = 0  # K: the steps of g that are trained through.
    search_policy: SearchPolicy | None = None  # The user's own.

    def __init_subclass__(cls) -> None:
        """Wraps these methods in `lenient`, as users call them under their own JAX settings."""
        for name in vars(cls).keys() & {"init", "represent", "dynamics", "predict", "recurrent_fn"}:
            setattr(cls, name, lenient()(vars(cls)[name]))

    def __init__(self, config: Config, spec: Spec, rules: Rules | None, own: Networks) -> None:
        self.config, self.spec, self.rules, self.own = config, spec, rules, own

    @property
    def window(self) -> int:
        """Rows in one sample from replay. Without a g, fewer than the settings say."""
        return self.config.loss.starts + self.unroll + self.config.targets.steps

    def conditions(self) -> Sequence[tuple[str, object, str]]:
        """Patterns of its own settings, whether they have an effect, and if not, why."""
        return ()

    def init(self, key: Array) -> Params:
        raise NotImplementedError

    def position(self, observations: Observation, states: PyTree) -> PyTree:
        """Whichever of the two `represent` takes."""
        return observations

    def legal(self, positions: PyTree, latent: Latent) -> Array | None:
        """What the positions themselves say of their legal actions."""
        return self.spec.mask_in(self.spec.conform(positions))

    def represent(self, params: Params, positions: PyTree) -> Latent:
        raise NotImplementedError

    def dynamics(
        self, params: Params, latent: Latent, actions: Array, key: Key | None = None
    ) -> Step:
        """One imagined step. Actions count from 0. Only a model with chance uses the key."""
        raise NotImplementedError

    def predict(self, params: Params, latent: Latent) -> Guess:
        raise NotImplementedError

    def root(self, params: Params, positions: PyTree) -> mctx.RootFnOutput:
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


def model_class(config: Config) -> type[Model]:
    return plugins.load(plugins.ALGORITHMS[config.algorithm]).model


def make_model(
    config: Config, spec: Spec, rules: Rules | None, own: Networks, search: SearchPolicy | None
) -> Model:
    if config.search.kind == "custom" and not search:
        raise UsageError(
            "This agent's search was given from Python. Pass it again as search=, or choose a "
            "built-in one with search.kind=gumbel."
        )
    model = model_class(config)(config, spec, rules, own)
    model.search_policy = search
    return model
