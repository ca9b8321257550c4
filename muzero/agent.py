"""A trained model with the search that plays by it."""

from dataclasses import replace
from typing import Any

import jax
import mctx
import numpy as np
from jax import Array

from muzero.config import check
from muzero.errors import UsageError
from muzero.devices.jax_settings import lenient
from muzero.devices.memory import device_bytes, host_bytes, require_room, tree_bytes
from muzero.models.base import Model
from muzero.models.rules import RulesModel
from muzero.models.planning import plan
from muzero.types import Decision, Observation, Params

SMALL_SEARCH = 10**9  # Bytes, below which nobody asks how many are free.


class Agent:
    """`env` is what `muzero.evaluate` plays in: a name or a factory, or None if there is none
    that can be trusted."""

    def __init__(self, model: Model, params: Params, env: Any = None) -> None:
        self.model, self.params, self.env = model, params, env
        self.config = model.config
        self.compiled_decide = jax.jit(self.decide, static_argnames=("simulations", "explore"))
        self.compiled_think = jax.jit(self.think, static_argnames=("simulations", "explore"))

    def act(
        self,
        key: Array,
        observations: Observation,
        legal: Any = None,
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
        if not self.config.knows_rules:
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
        if self.config.is_dyna:
            if simulations:
                raise UsageError("A Dyna agent plans while it learns, and takes no simulations.")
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
        return self.think(params, key, observations, legal, simulations, explore)[0]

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
        """`decide`, with the tree that it searched."""
        root = self.model.root(params, observations)
        if (needed := tree_bytes(root, simulations)) > SMALL_SEARCH:
            require_room(
                {"the search trees take {}, so lower simulations or the batch": needed},
                device_bytes(jax.local_devices()[0]) or host_bytes(),
            )
        if legal is None and not self.config.knows_rules:
            legal = self.model.spec.mask_in(self.model.spec.conform(observations))
        legal = None if legal is None else legal.astype(bool)
        if isinstance(self.model, RulesModel):
            allowed = self.model.rules.legal(root.embedding)
            legal = allowed if legal is None else legal & allowed
        settings = replace(self.config.search, simulations=simulations)
        decision, tree = plan(
            self.model, settings, params, key, root, legal, explore=explore, subtree=subtree
        )
        return decision._replace(action=decision.action + self.model.spec.first_action), tree
