"""`muzero.train` and `muzero.resume`: check everything, then hand a folder to the loop."""

import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from muzero import config as configs
from muzero.agent import Agent
from muzero.creating import inherited, read_settings
from muzero.display import Display
from muzero.envs import registry
from muzero.errors import UsageError
from muzero.folder import RunFolder
from muzero.models.choice import make_model
from muzero.networks.modules import Networks
from muzero.settings import Config
from muzero.signals import deferred_signals
from muzero.training import checkpoints, cluster
from muzero.training.assembly import bytes_per_device, device_bytes, prepare, trainer_for
from muzero.training.drivers import CompiledDriver, Driver
from muzero.training.judges import judge_for
from muzero.training.keeper import Keeper
from muzero.training.layout import Layout
from muzero.training.loop import Loop
from muzero.training.state import on_own_device
from muzero.training.together import Group, Member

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
    settings, env = read_settings(config, overrides, env, networks)
    if out is not None:
        cluster.from_first(RunFolder(out).require_unused)
    with _prepared(settings, env, networks, is_new=True) as (agent, keeper), ExitStack() as stack:
        if out is None:
            out = cluster.from_first(lambda: str(RunFolder.numbered(Path(config).stem).path))
        folder = RunFolder(out)
        cluster.from_first(lambda: stack.enter_context(folder.locked()))
        cluster.from_first(folder.require_unused)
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
    began, folder = time.monotonic(), RunFolder(run)
    with ExitStack() as stack:
        settings = _reopen(folder, overrides, stack)
        agent, keeper = stack.enter_context(_prepared(settings, env, networks, is_new=False))
        return _run(agent, keeper, folder, quiet, began)


def resume_together(folders: Sequence[RunFolder]) -> None:
    """Goes on with runs that differ only in their seeds, all at once on one device."""
    began = time.monotonic()
    with ExitStack() as stack:
        each = [_reopen(folder, None, stack) for folder in folders]
        shared = prepare_together(each[0], len(folders))
        members = {
            Member(trainer_for(config, shared.env), shared.env, shared.layout): folder
            for config, folder in zip(each, folders, strict=True)
        }
        signals, group, jobs = stack.enter_context(deferred_signals()), Group(list(members)), {}
        for member, folder in members.items():
            display = stack.enter_context(closing(Display(quiet=folder is not folders[0])))
            judge = judge_for(_untrained(member, None), member.env)
            jobs[member] = partial(Loop(member, judge, folder, display, began).run, signals)
        group.run(jobs)


def prepare_together(config: Config, seeds: int) -> Driver:
    """A driver for one of so many seeds that train together, or an error that says why not."""
    driver = prepare(configs.changed(config, {"devices": 1})) if config.trains_by_search else None
    if not isinstance(driver, CompiledDriver) or config.devices > 1:
        raise UsageError(
            "Seeds train together only by search, in an environment written in JAX, with replay "
            "on one device. Use --jobs."
        )
    _require_memory(driver, 2 * seeds)  # Each seed's replay is made before they are stacked.
    return driver


def _reopen(folder: RunFolder, overrides: Mapping[str, Any] | None, stack: ExitStack) -> Config:
    folder.require_run()
    cluster.from_first(lambda: stack.enter_context(folder.locked()))
    if not checkpoints.agreed_latest(folder.checkpoints) and folder.weights.exists():
        raise UsageError(
            f"{folder.path} has weights but its checkpoints are gone, and starting again would "
            "overwrite them. Restore checkpoints/, or train its config.toml in a new folder."
        )
    old, settings = folder.read_config(), folder.read_config(overrides)
    for key in configs.fixed_differences(old, settings):
        # A user's own environment may have moved. The checkpoint must still fit it.
        has_moved = key == "env" and not any(map(registry.is_built_in, (old.env, settings.env)))
        if not has_moved:
            raise UsageError(f"{key} cannot change in the middle of a run. Train a new one.")
    return settings


@contextmanager
def _prepared(
    config: Config, env: registry.Factory | None, networks: Networks | None, *, is_new: bool
) -> Iterator[tuple[Agent, Callable[..., Keeper]]]:
    """An agent that has no parameters yet, and what will train it. Nothing is written."""
    if np.ptp(cluster.from_each(zlib.crc32(repr(config).encode()))):
        raise UsageError("The processes have different settings. Give all the same command.")
    if config.algorithm == "alphago":
        from muzero.alphago.pipeline import Pipeline, find_records

        layout = Layout.for_run(config)
        game: Any = registry.make(env or config.env, config.environment)
        model: Any = make_model(config, game.spec, game.rules, networks)
        agent, records = (
            Agent(model, {}, env or config.env),
            find_records(model) if is_new else None,
        )
        yield agent, partial(Pipeline, agent, game, records, layout)
        return
    with closing(prepare(config, env, networks)) as driver:
        _require_memory(driver)
        if is_new:
            inherited(driver.trainer.model)  # Refuses weights that do not fit.
        agent = _untrained(driver, env)
        yield agent, partial(Loop, driver, judge_for(agent, driver.env))


def _untrained(driver: Driver, env: registry.Factory | None) -> Agent:
    model = driver.trainer.model
    return Agent(model, driver.abstract_state.learner.params, env or model.config.env)


def _run(
    agent: Agent, keeper: Callable[..., Keeper], folder: RunFolder, quiet: bool, began: float
) -> Agent:
    if not cluster.from_each(folder.path.is_dir()).all():
        raise UsageError(f"Not every process sees {folder.path}. Use a shared file system.")
    with closing(Display(quiet or not cluster.is_first())) as display:
        trained = keeper(folder, display, began).run().agent
    agent.params = on_own_device(trained)
    return agent


def _require_memory(driver: Driver, copies: int = 1) -> None:
    config, state, layout = driver.trainer.config, driver.abstract_state, driver.replay_layout
    free = device_bytes(layout)
    copies *= 1 if free else layout.size // jax.process_count()  # CPU devices share one memory.
    free = free or psutil.virtual_memory().available
    replay = copies * bytes_per_device(state.replay, driver.shardings.replay)
    total = copies * bytes_per_device(state, driver.shardings)
    if cluster.from_each(total > free).any():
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
