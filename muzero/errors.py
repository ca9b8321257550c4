"""Failures that the command line reports as a message, without a traceback."""

import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path


class UsageError(ValueError):
    """A user's mistake. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run cannot go on. Its last checkpoint is intact."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which has been saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def exit_status(command: Callable[[], object]) -> int:
    """Runs a command, and reports these failures on standard error."""
    try:
        command()
    except (UsageError, RunError, OSError) as error:
        print(printable(f"muzero: {error}"), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except Interrupted as stop:
        print(printable(str(stop)), file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 130
    return 0


@contextmanager
def blaming_the_environment() -> Iterator[None]:
    try:
        yield
    except UsageError, RunError:
        raise
    except Exception as error:
        raise RunError(f"The environment raised {describe(error)}") from error


def printable(text: str) -> str:
    """With what a terminal would obey spelled out, apart from new lines."""
    return re.sub(
        r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a mistyped one, or else all of them."""
    known = list(known)
    nearest = get_close_matches(name, known, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(known)}."


def describe(error: Exception) -> str:
    """An exception on one line, with its last place outside this package and installed ones."""
    libraries = (str(Path(__file__).parent), *map(sysconfig.get_path, ("purelib", "stdlib")), "<")
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f" ({f.filename}, line {f.lineno})" for f in frames if not f.filename.startswith(libraries)
    ]
    summary = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {summary}{places[-1] if places else ''}"
