"""Keeps the processes of one run, which `jax.distributed` has joined, of one mind.

All of them run the same loop. The first writes the files, and its clock and verdicts count.
"""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from muzero.errors import UsageError

SECONDS_OF_SILENCE = 30  # After which a process counts as dead, and the others end.
LOOPBACK = ("localhost:", "127.", "[::1]:")
LONGEST_MESSAGE = 2**14
FAILURES = (UsageError, OSError)


def join(coordinator: str | None, processes: int | None, process: int | None) -> None:
    """What is None, JAX detects. This must come before any other use of JAX."""
    if coordinator and not coordinator.rpartition(":")[2].isdecimal():
        raise UsageError(f"--coordinator must be HOST:PORT, not {coordinator!r}.")
    if processes is not None and not 0 <= (process or 0) < processes:
        raise UsageError("--process must be at least 0, and less than --processes.")
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            heartbeat_timeout_seconds=SECONDS_OF_SILENCE,
            shutdown_timeout_seconds=SECONDS_OF_SILENCE,
            # JAX would listen on every interface.
            coordinator_bind_address=coordinator if str(coordinator).startswith(LOOPBACK) else None,
        )
    except ValueError as error:
        raise UsageError(
            f"JAX finds no cluster to join: {error} Give --coordinator, --processes and --process."
        ) from None


def is_first() -> bool:
    return jax.process_index() == 0


def from_each(*numbers: float) -> np.ndarray:
    """[processes, numbers]. It waits for all of them."""
    row = np.array(numbers, np.float64)
    if jax.process_count() == 1:
        return row[None]
    return multihost_utils.process_allgather(row.view(np.uint32)).view(np.float64)


def from_first(work: Callable[[], Any]) -> Any:
    """Only the first process does the work. All get its result, as JSON, or its failure."""
    if jax.process_count() == 1:
        return work()
    try:
        outcome = {"result": work() if is_first() else None}
    except FAILURES as error:
        outcome = {"error": str(error), "kind": isinstance(error, OSError)}
    message = np.frombuffer(json.dumps(outcome).encode().ljust(LONGEST_MESSAGE), np.uint8)
    outcome = json.loads(multihost_utils.broadcast_one_to_all(message).astype(np.uint8).tobytes())
    if "error" in outcome:
        raise FAILURES[outcome["kind"]](outcome["error"])
    return outcome["result"]
