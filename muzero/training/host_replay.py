"""Replay in main memory, for when it does not fit on the devices.

The same functions store and draw, compiled for JAX's CPU. Rows and batches cross through NumPy.
"""

from collections.abc import Callable

import numpy as np
from jax import Array

from muzero.devices.keys import seed_halves
from muzero.devices.mesh import SPLIT, WHOLE, DeviceMesh
from muzero.replay.buffer import Replay, Sample
from muzero.replay.ring import Ring
from muzero.training.drivers import shapes
from muzero.training.state import Schedule, State, learning_keys, state_specs
from muzero.training.trainer import Trainer
from muzero.types import PyTree, Row


def without_replay(state: State) -> State:
    """Its ring has no rows, and only counts."""
    return state.with_rows(None).with_priorities(None)


class HostReplay:
    """Holds a state's replay from `take` until `give_back`."""

    def __init__(
        self, trainer: Trainer, devices: DeviceMesh, first_state: Callable[[Array], State]
    ) -> None:
        self.trainer, self._devices, self.mesh = trainer, devices, DeviceMesh.of_hosts()
        jit, specs = self.mesh.jit, state_specs(trainer.config)
        far, near = specs.buffer, without_replay(specs)
        self.create = jit(lambda seed: first_state(seed).buffer, (WHOLE,), far)
        self.abstract: Replay = shapes(self.create.eval_shape(seed_halves(0)))
        self.shardings: Replay = self.mesh.shardings(far, self.abstract)
        self._store = jit(trainer.buffer.store, (far, SPLIT), far, donate_argnums=0)
        self._sample = jit(self._drawn, (far, WHOLE, WHOLE), SPLIT)
        tree = far.priorities
        self._rank = jit(trainer.update_priorities, (tree, SPLIT, SPLIT), tree, donate_argnums=0)
        self._study = devices.jit(
            self._studied, (near, WHOLE, SPLIT), (near, SPLIT), donate_argnums=0
        )

    def take(self, state: State) -> State:
        self._memory, self._key = state.buffer, np.array(state.key)
        return without_replay(state._replace(replay=Ring(None, np.array(state.replay.written))))

    def give_back(self, state: State) -> State:
        return state.with_buffer(self._memory)

    def store(self, row: Row) -> None:
        self._memory = self._store(self._memory, _sent(row, self.mesh))

    def learn(self, state: State, schedule: Schedule) -> State:
        first, due = int(state.learner.updates), int(state.owed)
        for update in range(first, first + due):
            positions, sample = self._sample(self._memory, self._key, np.int32(update))
            state, errors = self._study(state, schedule, _sent(sample, self._devices))
            if sum_tree := self._memory.priorities:
                sum_tree = self._rank(sum_tree, positions, _sent(errors, self.mesh))
                self._memory = self._memory._replace(priorities=sum_tree)
        return state

    def _drawn(self, memory: Replay, key: Array, update: Array) -> tuple[Array, Sample]:
        return self.trainer.buffer.sample(memory, learning_keys(key, update)[0])

    def _studied(self, state: State, schedule: Schedule, sample: Sample) -> tuple[State, Array]:
        learner, errors = self.trainer.update_on_sample(state, schedule, state.learner, sample)
        return state._replace(learner=learner, owed=state.owed - 1), errors


def _sent(tree: PyTree, to: DeviceMesh) -> PyTree:
    return to.from_host(DeviceMesh.to_host(tree))
