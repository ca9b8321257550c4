"""`muzero.train` and `muzero.resume`: check everything, then hand a folder to the loop."""

import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from muzero import config as configs
from muzero.config import trust
from muzero.storage import weights
from muzero.agent import Agent
from muzero.training.creating import inherited, inherited_spec, read_settings
from muzero.system.display import Display
from muzero.envs import registry
from muzero.errors import UsageError
from muzero.storage.folder import RunFolder
from muzero.devices.jax_settings import lenient
from muzero.devices.keys import abstract_key
from muzero.models.choice import model_for
from muzero.networks.modules import Networks
from muzero.config.settings import Config
from muzero.system.signals import deferred_signals
from muzero.envs.spaces import Spec
from muzero.storage import checkpoints
from muzero.devices import cluster
from muzero.training.assembly import prepare, trainer_for
from muzero.training.drivers import CompiledDriver, Driver
from muzero.training.footprint import require_fit, require_memory, working_memory
from muzero.training.evaluators import judge_for
from muzero.training.runner import Runner
from muzero.devices.mesh import DeviceMesh
from muzero.training.loop import Loop
from muzero.training.state import on_own_device
from muzero.training.together import Group, Member

MOST_POSITIONS = 2**30  # Replay's positions, and sums of two of them, are counted in 32 bits.


@lenient()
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
    with ExitStack() as stack:
        agent, keeper = stack.enter_context(_prepared(settings, env, networks, None))
        if out is None:
            out = cluster.from_first(
                lambda: str(RunFolder.numbered(Path("runs", Path(config).stem)).path)
            )
        folder = RunFolder(out)
        cluster.from_first(lambda: stack.enter_context(folder.locked()))
        cluster.from_first(folder.require_unused)
        return _run(agent, keeper, folder, quiet, began)


@lenient()
def resume(
    run: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    env: str | registry.Factory | None = None,
    networks: Networks | None = None,
    quiet: bool = False,
) -> Agent:
    """Goes on with a run. Pass `env` and `networks` again if `train` was given them."""
    began, folder = time.monotonic(), RunFolder(run)
    changes = configs.flatten(overrides or {})
    if isinstance(env, str):
        changes["env"], env = env, None
    with ExitStack() as stack:
        settings = _reopen(folder, changes, stack)
        if not (env or "env" in changes or trust.is_trusted(settings.env)):
            raise UsageError(trust.refusal(settings.env, "env="))
        agent, keeper = stack.enter_context(_prepared(settings, env, networks, folder))
        return _run(agent, keeper, folder, quiet, began)


@lenient()
def resume_together(folders: Sequence[RunFolder]) -> None:
    """Goes on with the user's own runs, which differ only in their seeds, at once on one device."""
    began = time.monotonic()
    with ExitStack() as stack:
        each = [_reopen(folder, None, stack) for folder in folders]
        shared = prepare_together(each[0], len(folders))
        spec = shared.trainer.model.spec
        members = {
            Member(trainer_for(config, shared.env, None, spec), shared.env, shared.layout): folder
            for config, folder in zip(each, folders, strict=True)
        }
        signals, group, jobs = stack.enter_context(deferred_signals()), Group(list(members)), {}
        for member, folder in members.items():
            display = stack.enter_context(closing(Display(quiet=folder is not folders[0])))
            judge = judge_for(_untrained(member, None), member.env)
            jobs[member] = partial(Loop(member, judge, folder, display, began).run, signals)
        group.run(jobs)


@lenient()
def prepare_together(config: Config, seeds: int) -> Driver:
    """A driver for one of so many seeds that train together, or an error that says why not."""
    alone, known = configs.changed(config, {"devices": 1}), inherited_spec(config)
    driver = prepare(alone, known=known) if config.trains_by_search else None
    if not isinstance(driver, CompiledDriver) or config.devices > 1:
        raise UsageError(
            "Seeds train together only by search, in an environment written in JAX, with replay "
            "on one device. Use --jobs."
        )
    require_memory(driver, 2 * seeds)  # Each seed's replay is made before they are stacked.
    return driver


def _reopen(folder: RunFolder, overrides: Mapping[str, Any] | None, stack: ExitStack) -> Config:
    folder.require_run()
    cluster.from_first(lambda: stack.enter_context(folder.locked()))
    if (
        not cluster.from_first(lambda: bool(checkpoints.latest(folder.checkpoints)))
        and folder.weights.exists()
    ):
        raise UsageError(
            f"{folder.path} has weights but its checkpoints are gone, and starting again would "
            "overwrite them. Restore checkpoints/, or train its config.toml in a new folder."
        )
    old, settings = folder.read_config(), folder.read_config(overrides)
    for key in configs.fixed_differences(old, settings):
        # A user's own environment may have moved. The checkpoint must still fit it.
        has_moved = key == "env" and not any(map(trust.is_built_in, (old.env, settings.env)))
        if not has_moved:
            raise UsageError(f"{key} cannot change in the middle of a run. Train a new one.")
    if old.knows_rules and bool(old.targets.reanalyse) != bool(settings.targets.reanalyse):
        raise UsageError(
            "targets.reanalyse cannot be turned on or off in the middle of this run, as it "
            "decides whether replay holds the game's states. Begin a new one with start_from."
        )
    return settings


@contextmanager
def _prepared(
    config: Config,
    env: registry.Factory | None,
    networks: Networks | None,
    resumed: RunFolder | None,
) -> Iterator[tuple[Agent, Callable[..., Runner]]]:
    """An agent that has no parameters yet, and what will train it. Nothing is written."""
    if np.ptp(cluster.from_each(zlib.crc32(repr(config).encode()))):
        raise UsageError("The processes have different settings. Give all the same command.")
    known = _known_spec(config, resumed)
    if config.algorithm == "alphago":
        from muzero.algorithms.alphago.pipeline import Pipeline, find_records

        layout = DeviceMesh.for_run(config)
        game: Any = registry.make(env or config.env, config.environment)
        model: Any = model_for(config, game, networks, known)
        require_fit(
            working_memory(model, jax.eval_shape(model.init, abstract_key()), 1), model, layout
        )
        agent, records = (
            Agent(model, {}, env or config.env),
            None if resumed else find_records(model),
        )
        yield agent, partial(Pipeline, agent, game, records, layout)
        return
    with closing(prepare(config, env, networks, known)) as driver:
        require_memory(driver)
        if config.replay.capacity > MOST_POSITIONS:
            raise UsageError(f"replay.capacity must be at most {MOST_POSITIONS:,}.")
        driver.open()
        if not resumed:
            inherited(driver.trainer.model)  # Refuses weights that do not fit.
        agent = _untrained(driver, env)
        yield agent, partial(Loop, driver, judge_for(agent, driver.env))


def _known_spec(config: Config, resumed: RunFolder | None) -> Spec | None:
    """How the agent that this run goes on from reads its observations."""
    if not resumed:
        return inherited_spec(config)
    with suppress(UsageError):
        return weights.read(resumed.weights).spec
    with suppress(UsageError):
        return inherited_spec(config)
    return None


def _untrained(driver: Driver, env: registry.Factory | None) -> Agent:
    model = driver.trainer.model
    return Agent(model, driver.abstract_state.learner.params, env or model.config.env)


def _run(
    agent: Agent, keeper: Callable[..., Runner], folder: RunFolder, quiet: bool, began: float
) -> Agent:
    if not cluster.from_each(folder.path.is_dir()).all():
        raise UsageError(f"Not every process sees {folder.path}. Use a shared file system.")
    with closing(Display(quiet or not cluster.is_first())) as display:
        trained = keeper(folder, display, began).run().agent
    agent.params = on_own_device(trained)
    return agent
