"""Builds a run's environment, model, trainer and driver, and decides where its replay goes."""

import math

import jax

from muzero.config import PATHS, Config
from muzero.devices import cluster
from muzero.devices.keys import abstract_key
from muzero.devices.memory import bytes_per_device, device_bytes
from muzero.devices.mesh import WHOLE, DeviceMesh
from muzero.envs import registry
from muzero.envs.base import Env
from muzero.envs.spaces import Spec
from muzero.errors import UsageError, describe
from muzero.models.base import Model, make_model
from muzero.networks.families import own_networks
from muzero.training.algorithm import Parts, algorithm_of
from muzero.training.drivers import SCHEDULE, CompiledDriver, Driver
from muzero.training.recognition import recognise
from muzero.training.state import Learning
from muzero.training.stepped import SteppedDriver
from muzero.training.trainer import Trainer
from muzero.training.unused import is_read

STATE_SHARE = 0.75  # Of a device's memory. The rest is for search trees and gradients.
NO_PARTS = Parts()


def prepare(config: Config, parts: Parts = NO_PARTS, known: Spec | None = None) -> Driver:
    """Nothing is compiled, allocated or written."""
    mesh, (model, env) = mesh_for(config), model_and_env(config, parts, known)
    trainer = trainer_for(model, parts)
    driver = (CompiledDriver if env.rules else SteppedDriver)(trainer, env, mesh)
    if parts.losses:  # Shows their mistakes before anything is written.
        driver.mesh.jit(trainer.learn, (driver.specs, WHOLE), driver.specs).trace(
            driver.abstract_state, SCHEDULE
        )
    place, needed = config.replay.place, bytes_per_device(driver.abstract_state, driver.shardings)
    is_too_big = place == "auto" and needed > STATE_SHARE * (
        device_bytes(mesh.own_device) or math.inf
    )
    if isinstance(trainer, Trainer) and (place == "host" or cluster.from_each(is_too_big).any()):
        driver = driver if isinstance(driver, SteppedDriver) else SteppedDriver(trainer, env, mesh)
        driver.keep_replay_on_host()
    return driver


def mesh_for(config: Config) -> DeviceMesh:
    return DeviceMesh.for_run(config, may_split=algorithm_of(config).learns_by_search)


def model_and_env(config: Config, parts: Parts, known: Spec | None) -> tuple[Model, Env]:
    """A `known` spec says how an earlier agent read the same observations."""
    for key in ("networks", *PATHS):
        if getattr(config, key) and not is_read(key, algorithm_of(config).settings):
            raise UsageError(f"{config.algorithm} does not take {key}. Leave that out.")
    env = registry.make(parts.env or config.env, config.environment)
    own = own_networks(config, env.spec, parts.networks)
    if not known or known != env.spec:
        known = recognise(env, config.environment, may_turn=not own.representation)
    model = make_model(config, known, env.rules, own, parts.search)
    if any(own):
        _try_out(model)
    return model, env


def trainer_for(model: Model, parts: Parts = NO_PARTS) -> Learning:
    make = algorithm_of(model.config).trainer
    assert make
    return make(model, parts.optimizer, parts.losses)


def _try_out(model: Model) -> None:
    try:
        jax.eval_shape(model.init, abstract_key())
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"Trying out your networks raised {describe(error)}. Those that you leave out are the "
            f"ones of network.kind={model.config.network.kind}, and need its kind of latent. "
            "With network.kind=custom they take a flat one, of the width network.latent."
        ) from error
