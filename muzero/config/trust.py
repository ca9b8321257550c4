"""Imports the user's own code, and remembers which they have named. Stored settings may
choose no other."""

import hashlib
import importlib.util
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from muzero.config.plugins import ENVIRONMENTS
from muzero.config.settings import FROM_PYTHON
from muzero.errors import UsageError, describe, suggest
from muzero.system.files import user_path
from muzero.system.portable import quote


def file_and_name(source: str) -> tuple[Path, str] | None:
    """The two parts of `file.py:NAME`, if it is that."""
    file, _, name = source.rpartition(":")
    return (user_path(file), name) if file.endswith(".py") else None


def is_built_in(source: str) -> bool:
    """Whether making this environment imports nothing that the name itself chooses.

    A second colon would: Gymnasium imports the `module` of `module:Id`.
    """
    is_named = source.count(":") == 1 and source.startswith(tuple(ENVIRONMENTS))
    return not source or (is_named and not file_and_name(source))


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
        f"{source} is code that stored settings may not choose to run. If you "
        f"trust it, name it yourself: {option}{quote(source)}, or likewise in Python."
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


def imported(source: str, setting: str) -> Any:
    """`source` must be the user's own choice, or trusted already."""
    if not (parts := file_and_name(source)):
        raise UsageError(f"{setting} must be path/to/file.py:NAME, not {source!r}.")
    path, name = parts
    if not path.is_file():
        raise UsageError(f"The file {path} does not exist. Name the right one as {setting}.")
    module = _import(path)
    if not hasattr(module, name):
        public = [known for known in vars(module) if not known.startswith("_")]
        raise UsageError(f"{path} defines no {name!r}. {suggest(name, public)}")
    remember(source)
    return getattr(module, name)


class FromFile:
    """An environment's factory. It is pickled by its path, so a worker imports it again."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.__wrapped__ = imported(source, "env")  # `inspect.signature` reads this.
        if not callable(self.__wrapped__):
            raise UsageError(f"{source} must be a class or function that makes the environment.")

    def __call__(self, /, **kwargs: object) -> object:
        return self.__wrapped__(**kwargs)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return FromFile, (self._source,)


def _import(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"muzero_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # So that it can import its neighbours.
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise UsageError(f"Importing {path} raised {describe(error)}") from error
    return module
