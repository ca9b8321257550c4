"""What an algorithm is to the rest of the package, and the parts that a user may supply."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import optax

from muzero.agent import Agent
from muzero.config import Config, plugins
from muzero.envs.base import Source
from muzero.errors import UsageError
from muzero.models.base import Model, SearchPolicy
from muzero.networks.families import OwnNetworks
from muzero.objectives.loss import Term
from muzero.training.callbacks import Callback
from muzero.training.state import Learning

type OwnCallback = Callable[[dict[str, object], Agent], object]


class Parts(NamedTuple):
    """What Python gives a run, which its settings cannot hold."""

    env: Source | None = None
    networks: OwnNetworks | None = None
    search: SearchPolicy | None = None
    optimizer: optax.GradientTransformation | None = None
    losses: Mapping[str, Term] | None = None
    callbacks: Sequence[OwnCallback] = ()

    def require_fit(self, config: Config, algorithm: Algorithm) -> None:
        """A part that the settings record must be given again."""
        is_own = config.optimizer.kind == "custom"
        if not (isinstance(self.callbacks, Sequence) and all(map(callable, self.callbacks))):
            raise UsageError("callbacks must be a list of functions of the metrics and the agent.")
        if (self.losses or self.optimizer) and not algorithm.learns_by_search:
            raise UsageError(f"{config.algorithm} takes no losses= or optimizer=. Leave them out.")
        if is_own and not isinstance(self.optimizer, optax.GradientTransformation):
            raise UsageError("This run needs your own as optimizer=, such as optax.adam(1e-3).")
        if config.loss.extra and self.losses is None:
            raise UsageError(
                f"This run has losses from Python ({config.loss.extra}). Pass them again as "
                "losses=, or go on without them by setting loss.extra to nothing."
            )


class Algorithm(NamedTuple):
    """It has a `trainer` for the usual loop, or else a `runner` that is a loop of its own."""

    model: type[Model]
    settings: str  # Patterns of those that it reads, beside the ones that all do.
    trainer: Callable[..., Learning] | None = None  # Of the model and the user's parts.
    learns_by_search: bool = True  # If so, it takes several devices, and a user's own losses.
    callbacks: Sequence[Callable[..., Callback]] = ()  # Of the agent and the environment.
    runner: Callable[..., Any] | None = None  # Of those two and whether the run is new.


def algorithm_of(config: Config) -> Algorithm:
    return plugins.load(plugins.ALGORITHMS[config.algorithm])
