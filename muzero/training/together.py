"""Trains several seeds of one config at once on one device, by mapping the training step.

Each seed keeps its own loop, in a thread, and so its own folder, log and checkpoints. The threads
take turns, and meet whenever all of them want to advance.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.config.settings import MAX_STEPS
from muzero.errors import RunError
from muzero.training.drivers import CompiledDriver
from muzero.training.state import Schedule, State
from muzero.types import PyTree

type Request = tuple[State, Schedule, int, int]  # The arguments of `advance`.


class Member(CompiledDriver):
    """One seed's driver. Between calls its rows of replay stay stacked with the others'."""

    group: Group

    def compile(self, pool: Executor) -> None:
        """The group compiles once it knows which seeds have work left."""

    def advance(self, state: State, schedule: Schedule, ticks: int, until: int) -> State:
        return self.group.advance(self, (state, schedule, ticks, until))

    def to_store(self, state: State) -> State:
        rows = state.replay.rows or self.group.rows_of(self)
        return super().to_store(state.with_rows(rows))


class Group:
    def __init__(self, members: Sequence[Member]) -> None:
        self._turn, self._present = threading.Condition(), set(members)
        self._tick, self._call = members[0].tick, jax.jit(self._loop, donate_argnums=0)
        self._requests: dict[Member, Request] = {}
        self._latest: dict[Member, State] = {}
        self._rows: PyTree = None
        self._failure: BaseException | None = None
        for member in members:
            member.group = self

    def run(self, jobs: Mapping[Member, Callable[[], object]]) -> None:
        """Raises the first failure, once every seed has ended."""

        def take_turns(member: Member) -> None:
            with self._turn:
                try:
                    jobs[member]()
                finally:
                    self._present.remove(member)
                    self._turn.notify_all()

        with ThreadPoolExecutor(len(jobs)) as pool:
            running = [pool.submit(take_turns, member) for member in jobs]
        for each in running:
            each.result()

    def advance(self, member: Member, request: Request) -> State:
        self._requests[member] = request
        self._turn.wait_for(
            lambda: member not in self._requests or self._requests.keys() >= self._present
        )
        if member in self._requests and not self._failure:
            try:
                self._advance_all()
            except Exception as error:
                self._failure = error
            self._requests = {}
            self._turn.notify_all()
        if self._failure:
            raise RunError(f"The seeds' shared step failed: {self._failure}") from self._failure
        return self._latest[member]

    def rows_of(self, member: Member) -> PyTree:
        place = list(self._latest).index(member)
        return jax.tree.map(lambda x: x[place], self._rows)

    def _advance_all(self) -> None:
        if self._rows is None:
            self._latest = {member: request[0] for member, request in self._requests.items()}
            each = [state.replay.rows for state in self._latest.values()]
            self._rows = _stacked(each)
            jax.tree.map(lambda x: x.delete(), each)
        # A seed that has ended plays on unheard, as a smaller batch would compile again.
        some = next(iter(self._requests.values()))
        states, schedules, ticks, untils = zip(
            *(self._requests.get(m, (s, *some[1:3], MAX_STEPS)) for m, s in self._latest.items()),
            strict=True,
        )
        light = [state.with_rows(None) for state in states]
        self._rows, after = self._call(
            self._rows, light, schedules, min(ticks), np.array(untils, np.int32)
        )
        self._latest = dict(zip(self._latest, after, strict=True))

    def _loop(
        self, rows: PyTree, states: PyTree, schedules: PyTree, ticks: Array, untils: Array
    ) -> PyTree:
        """Stops as soon as any seed is due, so that each logs and ends where it would alone."""
        _, state = jax.lax.while_loop(
            lambda carry: (carry[0] < ticks) & jnp.all(carry[1].steps < untils),
            lambda carry: (carry[0] + 1, jax.vmap(self._tick)(carry[1], _stacked(schedules))),
            (0, _stacked(states).with_rows(rows)),
        )
        light = state.with_rows(None)
        return state.replay.rows, [jax.tree.map(itemgetter(n), light) for n in range(len(states))]


def _stacked(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *each: jnp.stack(each), *trees)
