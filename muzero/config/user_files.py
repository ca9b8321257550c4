"""Imports the environment that `file.py:NAME` stands for."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from muzero.errors import UsageError, describe, suggest


class FromFile:
    """The class or function NAME. It is pickled by its path, so a worker imports it again."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        module = _import(path)
        if not hasattr(module, name):
            public = [known for known in vars(module) if not known.startswith("_")]
            raise UsageError(f"{path} defines no {name!r}. {suggest(name, public)}")
        self.__wrapped__ = getattr(module, name)  # `inspect.signature` reads this.
        if not callable(self.__wrapped__):
            raise UsageError(f"{name} must be a class or function that makes the environment.")

    def __call__(self, /, **kwargs: Any) -> Any:
        return self.__wrapped__(**kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return FromFile, (self._path, self._name)


def _import(path: Path) -> Any:
    if not path.is_file():
        raise UsageError(
            f"The environment's file {path} does not exist. Name the right one as env."
        )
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
