"""How much memory a run needs, by the settings that decide it."""

from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp

from muzero.devices import cluster, memory
from muzero.devices.memory import bytes_of, bytes_per_device, device_bytes, tree_bytes
from muzero.devices.mesh import DeviceMesh
from muzero.errors import UsageError
from muzero.models.base import Model
from muzero.replay.buffer import MOST_POSITIONS
from muzero.training.drivers import Driver
from muzero.training.trainer import Trainer
from muzero.types import Params

LARGE_OBSERVATION = 10**6  # Bytes.
PRODUCTS = ("dot_general", "conv_general_dilated")
KEPT_FOR_GRADIENTS = 2  # Copies of each layer's output.


def require_memory(driver: Driver, copies: int = 1) -> None:
    model, state, places = driver.trainer.model, driver.abstract_state, driver.shardings
    config = model.config
    replay = bytes_per_device(state.replay, places.replay)
    learner = bytes_of((state.learner, state.champion, state.rivals))
    games = bytes_of((state.episodes, state.timestep)) / driver.mesh.size
    needs: dict[str, float] = {driver.trainer.ADVICE: learner}
    if isinstance(driver.trainer, Trainer):
        needs |= working_memory(model, state.learner.params, driver.mesh.size)
        part = f"replay takes {{}} for {config.replay.capacity:,} steps, so lower replay.capacity"
        if driver.replay_mesh is driver.mesh or not device_bytes(driver.mesh.own_device):
            needs[part] = replay * _sharing(driver.replay_mesh) / _sharing(driver.mesh)
        else:
            require_fit({part: replay}, model, driver.replay_mesh)
    on_host = driver.env.bytes_each * config.environment.count / driver.mesh.size
    needs["the environments take {}, so lower environment.count"] = 2 * games + on_host
    require_fit({part: copies * size for part, size in needs.items()}, model, driver.mesh)
    if config.replay.capacity > MOST_POSITIONS:
        raise UsageError(f"replay.capacity must be at most {MOST_POSITIONS:,}.")


def working_memory(model: Model, params: Params, devices: int) -> dict[str, float]:
    """What search and an update take on each device, beside the state."""
    config, rules = model.config, model.rules if model.takes_states else None

    def first_step(params: Params) -> Any:
        states = rules and jax.vmap(rules.env.reset)(jax.random.split(jax.random.PRNGKey(0), 1))
        return model.root(params, model.position(model.spec.blank(1, jnp), states))

    at_root = jax.jit(first_step).trace(params)
    root = at_root.out_info
    action = jax.ShapeDtypeStruct((1,), jnp.int32)
    layers = _products(at_root.jaxpr)
    if model.unroll:
        step = jax.jit(lambda *each: model.recurrent_fn(each[0], None, *each[1:]))  # type: ignore[arg-type]
        layers += model.unroll * _products(step.trace(params, action, root.embedding).jaxpr)
    frame = bytes_of(jax.eval_shape(lambda: model.spec.blank(1, jnp)))
    rows = config.optimizer.batch // config.loss.starts * model.window
    roots = max(config.environment.count, config.targets.reanalyse * rows) / devices
    batch = rows * (frame + 4 * model.spec.num_actions)
    batch += config.optimizer.batch * KEPT_FOR_GRADIENTS * layers
    trees = roots * tree_bytes(root, config.search.simulations)
    return {
        "the search trees take {}, so lower search.simulations or environment.count": trees,
        "an update takes {}, so lower optimizer.batch": batch / devices,
    }


def require_fit(needs: dict[str, float], model: Model, mesh: DeviceMesh) -> None:
    """`needs` are those of one device."""
    free = device_bytes(mesh.own_device) or memory.host_bytes()
    frame = bytes_of(jax.eval_shape(lambda: model.spec.blank(1, jnp)))
    remark = f" One observation takes {frame / 1e6:,.0f} MB: a smaller one helps most."
    memory.require_room(
        {part: size * _sharing(mesh) for part, size in needs.items()},
        cluster.from_each(free).min(),
        remark * (frame > LARGE_OBSERVATION),
    )


def _sharing(mesh: DeviceMesh) -> int:
    """How many of the devices share one memory, as a process's CPU devices do."""
    return 1 if device_bytes(mesh.own_device) else mesh.size // jax.process_count()


def _products(program: Any) -> int:
    """The bytes that its layers put out. Of several branches only one runs."""
    return sum(
        bytes_of([x.aval for x in step.outvars]) * (step.primitive.name in PRODUCTS)
        + max(map(_products, jax.extend.core.jaxprs_in_params(step.params)), default=0)
        for step in program.eqns
    )
