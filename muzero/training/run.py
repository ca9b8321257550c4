"""`muzero.train` and `muzero.resume`: check everything, then hand a folder to the loop."""

import time
import zlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import optax

from muzero import config as configs
from muzero.agent import Agent
from muzero.config import CODE, Config, Overrides, trust
from muzero.devices import cluster
from muzero.devices.jax_settings import lenient
from muzero.envs.base import Source
from muzero.errors import UsageError
from muzero.models.base import SearchPolicy, model_class
from muzero.networks.families import OwnNetworks
from muzero.objectives.loss import Term
from muzero.storage import checkpoints, weights
from muzero.storage.folder import RunFolder
from muzero.system.display import Display
from muzero.system.signals import deferred_signals
from muzero.training import unused
from muzero.training.algorithm import OwnCallback, Parts, algorithm_of
from muzero.training.assembly import model_and_env, prepare, trainer_for
from muzero.training.creating import inherited, noting, source_of
from muzero.training.drivers import CompiledDriver, Driver
from muzero.training.footprint import require_memory
from muzero.training.loop import Loop
from muzero.training.runner import Runner
from muzero.training.state import on_own_device
from muzero.training.together import Group, Member


@lenient()
def train(
    config: str | Path = "default",
    overrides: Overrides | None = None,
    *,
    out: str | Path | None = None,
    env: Source | None = None,
    networks: OwnNetworks | None = None,
    search: SearchPolicy | None = None,
    optimizer: optax.GradientTransformation | None = None,
    losses: Mapping[str, Term] | None = None,
    callbacks: Sequence[OwnCallback] = (),
    quiet: bool = False,
) -> Agent:
    """Trains from a preset or a TOML file, in the folder `out` or a new one under runs/.

    `overrides` has nested or dotted keys. `env` is a name, or a class or function that makes a
    Gymnasium, pgx or native environment. The others replace built-in parts, or add to them.
    """
    began, parts = time.monotonic(), Parts(env, networks, search, optimizer, losses, callbacks)
    settings = configs.read(config, noting(parts, overrides))
    if out is not None:
        cluster.from_first(RunFolder(out).require_unused)
    with ExitStack() as stack:
        display = stack.enter_context(closing(Display(quiet or not cluster.is_first())))
        runner = _runner(settings, parts, None, configs.typed(config, overrides), display, stack)
        stem = Path("runs", Path(config).stem)
        folder = RunFolder(out or cluster.from_first(lambda: str(RunFolder.numbered(stem).path)))
        cluster.from_first(lambda: stack.enter_context(folder.locked()))
        cluster.from_first(folder.require_unused)
        return _run(runner, folder, display, began, parts)


@lenient()
def resume(
    run: str | Path,
    overrides: Overrides | None = None,
    *,
    env: Source | None = None,
    networks: OwnNetworks | None = None,
    search: SearchPolicy | None = None,
    optimizer: optax.GradientTransformation | None = None,
    losses: Mapping[str, Term] | None = None,
    callbacks: Sequence[OwnCallback] = (),
    quiet: bool = False,
) -> Agent:
    """Goes on with a run. Pass again whatever `train` was given from Python."""
    began, parts = time.monotonic(), Parts(env, networks, search, optimizer, losses, callbacks)
    folder, changes = RunFolder(run), noting(parts, overrides)
    with ExitStack() as stack:
        settings = _reopen(folder, changes, stack)
        for key in CODE:
            if key not in changes and not trust.is_trusted(getattr(settings, key)):
                raise UsageError(trust.refusal(getattr(settings, key), f"{key}="))
        display = stack.enter_context(closing(Display(quiet or not cluster.is_first())))
        runner = _runner(settings, parts, folder, configs.flatten(overrides or {}), display, stack)
        return _run(runner, folder, display, began, parts)


@lenient()
def resume_together(folders: Sequence[RunFolder]) -> None:
    """Goes on with the user's own runs, which differ only in their seeds, at once on one device."""
    began, jobs = time.monotonic(), {}
    with ExitStack() as stack:
        each = [_reopen(folder, {}, stack) for folder in folders]
        shared = prepare_together(each[0], len(each))
        signals = stack.enter_context(deferred_signals())
        like = shared.trainer.model
        for config, folder in zip(each, folders, strict=True):
            model = type(like)(config, like.spec, like.rules, like.own)
            member = Member(trainer_for(model), shared.env, shared.mesh)
            display = stack.enter_context(closing(Display(quiet=folder is not folders[0])))
            loop = Loop(Agent(model, inherited(model, source_of(config))), member)
            jobs[member] = partial(loop.run, folder, display, began, signals=signals)
        Group(list(jobs)).run(jobs)


@lenient()
def prepare_together(config: Config, seeds: int) -> Driver:
    """A driver for one of so many seeds that train together, or an error that says why not."""
    alone, source = configs.changed(config, {"devices": 1}), source_of(config)
    driver = algorithm_of(config).learns_by_search and prepare(alone, known=source and source.spec)
    if not isinstance(driver, CompiledDriver) or config.devices > 1:
        raise UsageError(
            "Seeds train together only by search, in an environment written in JAX, with replay "
            "on one device. Use --jobs."
        )
    require_memory(driver, 2 * seeds)  # Each seed's replay is made before they are stacked.
    return driver


def _reopen(folder: RunFolder, overrides: Overrides, stack: ExitStack) -> Config:
    folder.require_run()
    cluster.from_first(lambda: stack.enter_context(folder.locked()))
    if cluster.from_first(
        lambda: folder.weights.exists() and not checkpoints.latest(folder.checkpoints)
    ):
        raise UsageError(
            f"{folder.path} has weights but its checkpoints are gone, and starting again would "
            "overwrite them. Restore checkpoints/, or train its config.toml in a new folder."
        )
    old, settings = folder.read_config(), folder.read_config(overrides)
    for key in configs.fixed_differences(old, settings):
        # A user's own code may have moved. The checkpoint must still fit it.
        if key not in CODE or any(trust.is_built_in(getattr(x, key)) for x in (old, settings)):
            raise UsageError(f"{key} cannot change in the middle of a run. Train a new one.")
    is_switched = bool(old.targets.reanalyse) != bool(settings.targets.reanalyse)
    if is_switched and model_class(old).takes_states:
        raise UsageError(
            "targets.reanalyse cannot be turned on or off in the middle of this run, as it "
            "decides whether replay holds the game's states. Begin a new one with start_from."
        )
    return settings


def _runner(
    config: Config,
    parts: Parts,
    resumed: RunFolder | None,
    typed: Collection[str],
    display: Display,
    stack: ExitStack,
) -> Runner:
    """Nothing is written."""
    if np.ptp(cluster.from_each(zlib.crc32(repr(config).encode()))):
        raise UsageError("The processes have different settings. Give all the same command.")
    algorithm, known = algorithm_of(config), None
    parts.require_fit(config, algorithm)
    is_begun = resumed and checkpoints.latest(resumed.checkpoints)
    if resumed and is_begun:
        with suppress(UsageError):  # Its weights say how it reads its observations.
            known = weights.read(resumed.weights).spec
    if source := None if is_begun else source_of(config):
        known = source.spec
    if algorithm.runner:
        model, env = model_and_env(config, parts, known)
        runner = algorithm.runner(Agent(model, {}, parts.env or config.env), env, not resumed)
    else:
        driver = stack.enter_context(closing(prepare(config, parts, known)))
        require_memory(driver)
        driver.open()
        model, env = driver.trainer.model, driver.env
        runner = Loop(Agent(model, inherited(model, source), parts.env or config.env), driver)
    for remark in unused.remarks(typed, model, env, parts.networks) if cluster.is_first() else ():
        display.warn(remark)
    return runner


def _run(runner: Runner, folder: RunFolder, display: Display, began: float, parts: Parts) -> Agent:
    if not cluster.from_each(folder.path.is_dir()).all():
        raise UsageError(f"Not every process sees {folder.path}. Use a shared file system.")
    trained = runner.run(folder, display, began, parts.callbacks).agent
    return runner.agent.with_params(on_own_device(trained))
