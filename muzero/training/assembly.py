"""Builds the parts of a run, and decides where its replay goes."""

import math
from typing import Any

import jax

from muzero.envs import registry
from muzero.envs.compiled import CompiledEnv
from muzero.devices.memory import device_bytes
from muzero.models.choice import model_for
from muzero.algorithms.dyna.model import DynaModel
from muzero.networks.modules import Networks
from muzero.objectives.symmetries import Symmetries
from muzero.config.settings import Config
from muzero.envs.spaces import Spec
from muzero.devices import cluster
from muzero.training.drivers import CompiledDriver, Driver
from muzero.algorithms.dyna.trainer import DynaTrainer
from muzero.devices.mesh import DeviceMesh
from muzero.training.stepped import SteppedDriver
from muzero.training.trainer import Trainer

STATE_SHARE = 0.75  # Of a device's memory. The rest is for search trees and gradients.


def prepare(
    config: Config,
    env: registry.Factory | None = None,
    networks: Networks | None = None,
    known: Spec | None = None,
) -> Driver:
    """Nothing is compiled, allocated or written."""
    layout, made = DeviceMesh.for_run(config), registry.make(env or config.env, config.environment)
    trainer = trainer_for(config, made, networks, known)
    driver = (CompiledDriver if isinstance(made, CompiledEnv) else SteppedDriver)(
        trainer, made, layout
    )
    place, needed = config.replay.place, bytes_per_device(driver.abstract_state, driver.shardings)
    is_too_big = place == "auto" and needed > STATE_SHARE * (
        device_bytes(layout.own_device) or math.inf
    )
    if isinstance(trainer, Trainer) and (place == "host" or cluster.from_each(is_too_big).any()):
        driver = (
            driver if isinstance(driver, SteppedDriver) else SteppedDriver(trainer, made, layout)
        )
        driver.keep_replay_on_host()
    return driver


def trainer_for(
    config: Config, made: registry.Env, networks: Networks | None = None, known: Spec | None = None
) -> Trainer | DynaTrainer:
    model, symmetries = model_for(config, made, networks, known), None
    if made.rules and made.spec.players == 2 and config.loss.symmetries:
        symmetries = Symmetries.of(made.rules.env, made.spec)
    return DynaTrainer(model) if isinstance(model, DynaModel) else Trainer(model, symmetries)


def bytes_per_device(shapes: Any, shardings: Any) -> int:
    pairs = zip(jax.tree.leaves(shapes), jax.tree.leaves(shardings), strict=True)
    return sum(math.prod(each.shard_shape(x.shape)) * x.dtype.itemsize for x, each in pairs)
