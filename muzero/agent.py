"""A trained model with the search that plays by it."""

import copy
import operator
from dataclasses import replace
from functools import reduce
from typing import Any

import jax
import mctx
import numpy as np
from jax import Array

from muzero.config import check
from muzero.devices.jax_settings import lenient
from muzero.devices.memory import device_bytes, host_bytes, require_room, tree_bytes
from muzero.envs import registry
from muzero.envs.base import Env, Source
from muzero.errors import UsageError
from muzero.models.base import Model
from muzero.models.planning import plan
from muzero.types import Decision, Observation, Params, PyTree

SMALL_SEARCH = 10**9  # Bytes, below which nobody asks how many are free.


class Agent:
    """`env` is what `muzero.evaluate` plays in: a name or a factory, or None if there is none
    that can be trusted."""

    def __init__(self, model: Model, params: Params, env: Source | None = None) -> None:
        self.model, self.params, self.env = model, params, env
        self.config = model.config
        self.compiled_decide = jax.jit(self.decide, static_argnames=("simulations", "explore"))
        self.compiled_think = jax.jit(self.think, static_argnames=("simulations", "explore"))

    def with_params(self, params: Params) -> Agent:
        """Another agent, which shares this one's compiled search."""
        other = copy.copy(self)
        other.params = params
        return other

    def make_env(self, source: Source | None = None, **changes: object) -> Env:
        """As it saw it in training, but for these `changes` to the environment's settings."""
        config = replace(self.config, environment=replace(self.config.environment, **changes))  # type: ignore[arg-type]
        return registry.make_fitting(config, self.model.spec, source or self.env)

    def act(
        self,
        key: Array,
        observations: Observation,
        legal: PyTree = None,
        *,
        simulations: int | None = None,
        explore: bool = False,
    ) -> Decision:
        """Searches from a batch of observations or pgx states, and picks the best moves.

        An agent that searches the true rules takes only its game's states. `legal` is
        [batch, actions]. With 0 `simulations` the bare policy decides. To `explore` is to sample
        moves with the search's noise, as in training.
        """
        if isinstance(key, int):
            raise UsageError(f"key must be a JAX random key, such as jax.random.key({key}).")
        if not self.model.takes_states:
            if hasattr(observations, "legal_action_mask"):
                legal = observations.legal_action_mask if legal is None else legal
                observations = observations.observation
            observations = self.model.spec.conform(observations)
        if legal is not None:
            legal = legal if isinstance(legal, Array) else np.asarray(legal, bool)
            shape = (len(jax.tree.leaves(observations)[0]), self.model.spec.num_actions)
            if legal.shape != shape:
                raise UsageError(f"legal must have the shape {shape}, not {legal.shape}.")
            # Arrays on a device go unchecked, as reading them would make the caller wait.
            if isinstance(legal, np.ndarray) and not legal.any(-1).all():
                raise UsageError("legal must allow at least one action in every row.")
        return self.compiled_decide(
            self.params, key, observations, legal, self.budget(simulations), explore
        )

    def budget(self, simulations: int | None) -> int:
        """The simulations to use when asked for `simulations`."""
        if not self.model.searches:
            if simulations:
                raise UsageError("This agent plans while it learns, and takes no simulations.")
            return 0
        if simulations is None:
            return self.config.search.simulations
        return simulations and check("search.simulations", simulations, "simulations, unless 0,")

    def decide(
        self,
        params: Params,
        key: Array,
        observations: Observation,
        legal: Array | None,
        simulations: int,
        explore: bool = False,
    ) -> Decision:
        """`act` as a pure function of the parameters."""
        decision = self.think(params, key, observations, legal, simulations, explore)[0]
        return decision._replace(action=self.model.spec.actions.decode(decision.action))

    @lenient()
    def think(
        self,
        params: Params,
        key: Array,
        observations: Observation,
        legal: Array | None,
        simulations: int,
        explore: bool = False,
        subtree: mctx.Tree | None = None,
    ) -> tuple[Decision, mctx.Tree | None]:
        """`decide`, with actions that count from 0, and with the tree that it searched."""
        root = self.model.root(params, observations)
        if (needed := tree_bytes(root, simulations)) > SMALL_SEARCH:
            require_room(
                {"the search trees take {}, so lower simulations or the batch": needed},
                device_bytes(jax.local_devices()[0]) or host_bytes(),
            )
        allowed = self.model.legal(observations, root.embedding)
        masks = [mask.astype(bool) for mask in (legal, allowed) if mask is not None]
        legal = reduce(operator.and_, masks) if masks else None
        settings = replace(self.config.search, simulations=simulations)
        return plan(
            self.model, settings, params, key, root, legal, explore=explore, subtree=subtree
        )


def make_env(agent: Agent, env: Source | None = None, *, count: int = 1) -> Any:
    """An environment whose observations `agent.act` takes, by default its training one.

    For Gymnasium and Atari it is a Gymnasium vector environment of `count`. For a JAX environment
    it has the pure functions `reset(key, count)` and `step(state, actions, key)`.
    """
    made, count = agent.make_env(env), check("environment.count", count, "count")
    return made.vector(count) if hasattr(made, "vector") else made
