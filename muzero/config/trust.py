"""Which code the user has named on this machine. Stored settings may choose no other."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from muzero.system.files import user_path
from muzero.system.portable import quote
from muzero.config.settings import FROM_PYTHON

BUILT_IN = ("gymnasium", "atari", "minatar", "pgx", "maze")


def file_and_name(source: str) -> tuple[Path, str] | None:
    """The two parts of `file.py:NAME`, if it is that."""
    file, _, name = source.rpartition(":")
    return (user_path(file), name) if file.endswith(".py") else None


def is_built_in(source: str) -> bool:
    """Whether making this environment imports nothing that the name itself chooses.

    A second colon would: Gymnasium imports the `module` of `module:Id`.
    """
    return source.count(":") == 1 and source.partition(":")[0] in BUILT_IN


def remember(source: str) -> None:
    """Where nothing can be written, the user has to name it again next time."""
    if not is_built_in(source):
        with suppress(OSError):
            record = _record(source)
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_bytes(_identity(source))


def is_trusted(source: str) -> bool:
    is_from_python = source.startswith(FROM_PYTHON) and not file_and_name(source)
    return is_built_in(source) or is_from_python or os.path.isfile(_record(source))  # noqa: PTH113


def refusal(source: str, option: str) -> str:
    return (
        f"The environment {source} is code that stored settings may not choose to run. If you "
        f"trust it, name it yourself: {option}{quote(source)}, or env= in Python."
    )


def _record(source: str) -> Path:
    from platformdirs import user_state_path

    return user_state_path("muzero") / "trusted" / hashlib.sha256(_identity(source)).hexdigest()


def _identity(source: str) -> bytes:
    """NAME counts too, as a trusted file may hold or import functions that do harm.

    Where a module is found depends on the current folder, so that is part of its identity.
    """
    if parts := file_and_name(source):
        return os.fsencode(f"{parts[0].resolve()}:{parts[1]}")
    return os.fsencode(f"{source} in {Path.cwd()}")
