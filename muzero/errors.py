"""Failures that the command line reports as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """A user's mistake. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run cannot go on. Its last checkpoint is intact."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which has been saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a mistyped one."""
    return f"Did you mean {get_close_matches(name, list(known), n=1, cutoff=0)[0]!r}?"
