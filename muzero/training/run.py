"""`muzero.train` and `muzero.resume`: check everything, then hand a folder to the loop."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import psutil

from muzero import config as configs
from muzero.agent import Agent
from muzero.display import Display
from muzero.envs import registry
from muzero.errors import UsageError
from muzero.folder import RunFolder
from muzero.models.choice import make_model
from muzero.networks.modules import Networks
from muzero.settings import Config
from muzero.training import checkpoints
from muzero.training.drivers import prepare
from muzero.training.judges import judge_for
from muzero.training.keeper import Keeper
from muzero.training.loop import Loop
from muzero.training.state import State

MOST_POSITIONS = 2**30  # Replay's positions, and sums of two of them, are counted in 32 bits.


def train(
    config: str | Path = "default",
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    env: str | registry.Factory | None = None,
    networks: Networks | None = None,
    quiet: bool = False,
) -> Agent:
    """Trains from a preset or a TOML file, in the folder `out` or a new one under runs/.

    `overrides` has nested or dotted keys. `env` is a name, or a class or function that makes a
    Gymnasium, pgx or native environment.
    """
    began = time.monotonic()
    changes = configs.flatten(overrides or {})
    if isinstance(env, str):
        changes["env"], env = env, None
    elif env is not None:
        changes["env"] = registry.FROM_PYTHON + getattr(env, "__name__", "factory")
    if networks is not None:
        changes["network.kind"] = "custom"
    settings = configs.read(config, changes)
    if out is not None:
        RunFolder(out).require_unused()
    with _prepared(settings, env, networks, is_new=True) as (agent, keeper):
        folder = RunFolder.numbered(Path(config).stem) if out is None else RunFolder(out)
        with folder.locked():
            folder.require_unused()
            return _run(agent, keeper, folder, quiet, began)


def resume(
    run: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    env: registry.Factory | None = None,
    networks: Networks | None = None,
    quiet: bool = False,
) -> Agent:
    """Goes on with a run. Pass `env` and `networks` again if `train` was given them."""
    began = time.monotonic()
    folder = RunFolder(run)
    folder.require_run()
    with folder.locked():
        if folder.weights.exists() and not checkpoints.latest(folder.checkpoints):
            raise UsageError(
                f"{folder.path} has weights but its checkpoints are gone, and starting again would "
                "overwrite them. Restore checkpoints/, or train its config.toml in a new folder."
            )
        old, settings = folder.read_config(), folder.read_config(overrides)
        for key in configs.differences(old, settings):
            # A user's own environment may have moved. The checkpoint must still fit it.
            has_moved = key == "env" and not any(map(registry.is_built_in, (old.env, settings.env)))
            if configs.SCHEMA[key][1].fixed and not has_moved:
                raise UsageError(f"{key} cannot change in the middle of a run. Train a new one.")
        with _prepared(settings, env, networks, is_new=False) as (agent, keeper):
            return _run(agent, keeper, folder, quiet, began)


@contextmanager
def _prepared(
    config: Config, env: registry.Factory | None, networks: Networks | None, *, is_new: bool
) -> Iterator[tuple[Agent, Callable[..., Keeper]]]:
    """An agent that has no parameters yet, and what will train it. Nothing is written."""
    if config.algorithm == "alphago":
        from muzero.alphago.pipeline import Pipeline, find_records

        game: Any = registry.make(env or config.env, config.environment)
        model: Any = make_model(config, game.spec, game.rules, networks)
        agent = Agent(model, {}, env or config.env)
        yield agent, partial(Pipeline, agent, game, find_records(model) if is_new else None)
        return
    with closing(prepare(config, env, networks)) as driver:
        _require_memory(config, driver.abstract_state)
        agent = Agent(driver.trainer.model, driver.abstract_state.learner.params, env or config.env)
        yield agent, partial(Loop, driver, judge_for(agent, driver.env))


def _run(
    agent: Agent, keeper: Callable[..., Keeper], folder: RunFolder, quiet: bool, began: float
) -> Agent:
    with closing(Display(quiet)) as display:
        agent.params = jax.device_put(keeper(folder, display, began).run().agent)
    return agent


def _require_memory(config: Config, state: State) -> None:
    replay, total = (
        sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(part))
        for part in (state.replay, state)
    )
    device = jax.devices()[0].memory_stats()  # None on a CPU.
    free = device["bytes_limit"] if device else psutil.virtual_memory().available
    if total > free:
        raise UsageError(
            f"This run needs {total / 1e9:,.1f} GB, of which replay takes {replay / 1e9:,.1f} GB "
            f"for {config.replay.capacity:,} steps, but {free / 1e9:,.1f} GB is free. "
            "Lower replay.capacity."
            if not config.is_dyna
            else f"This run needs {total / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB is free. "
            "Lower dyna.outcomes."
        )
    if config.replay.capacity > MOST_POSITIONS:
        raise UsageError(f"replay.capacity must be at most {MOST_POSITIONS:,}.")
