"""A process for each Gymnasium environment. Workers import this, so it does without JAX."""

import atexit
import multiprocessing.util  # noqa: F401  Its exit handler must be registered before ours.
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from muzero.errors import RunError, blaming_the_environment
from muzero.system.signals import STOPS

SECONDS_TO_CLOSE = 10


class Workers(AsyncVectorEnv):
    """Workers ignore the signals that stop a run, so that it can finish its step and save.

    Gymnasium's own closing relies on SIGTERM, and waits for ever once a worker has died.
    """

    def __init__(self, makers: Sequence[Callable[[], gymnasium.Env]], mode: AutoresetMode) -> None:
        self.processes, self.parent_pipes = [], []
        atexit.register(self.close)
        in_workers = [partial(_make, maker, os.getpid()) for maker in makers]
        with self._noticing_deaths():
            # A fork would copy JAX's locks without its threads.
            super().__init__(in_workers, context="spawn", autoreset_mode=mode)

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple:
        with self._noticing_deaths():
            return super().reset(seed=seed, options=options)

    def step(self, actions: object) -> tuple:
        with self._noticing_deaths():
            return super().step(actions)

    def close_extras(self, *_: object, **__: object) -> None:
        atexit.unregister(self.close)
        for pipe in filter(None, self.parent_pipes):
            with suppress(OSError):
                pipe.send(("close", None))
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()
        for pipe in filter(None, self.parent_pipes):
            pipe.close()

    @contextmanager
    def _noticing_deaths(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError) as error:
            ended = wait([process.sentinel for process in self.processes], SECONDS_TO_CLOSE)
            dead = [process for process in self.processes if process.sentinel in ended]
            self.close()
            code = dead[0].exitcode if dead else "unknown"
            raise RunError(f"An environment's process died, with exit code {code}") from error


def _make(maker: Callable[[], gymnasium.Env], parent: int) -> gymnasium.Env:
    if os.getpid() != parent:  # Gymnasium also makes one in the parent, to read its spaces.
        for number in STOPS:
            signal.signal(number, signal.SIG_IGN)
    return _Blamed(maker())


class _Blamed(gymnasium.Wrapper):
    """Describes an exception where it happens, as not every kind can be sent to the parent."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        with blaming_the_environment():
            return self.env.reset(seed=seed, options=options)

    def step(self, action: object) -> tuple:
        with blaming_the_environment():
            return self.env.step(action)
