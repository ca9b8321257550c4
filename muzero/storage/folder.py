"""A run's folder: where its files are, and who may write to them."""

import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psutil
from filelock import FileLock, Timeout

from muzero import config as configs
from muzero.config import Config, Overrides
from muzero.errors import UsageError
from muzero.system.files import user_path, write_whole


def _inside(name: str) -> Any:
    return property(lambda folder: folder.path / name)


class RunFolder:
    config: Path = _inside("config.toml")
    metrics: Path = _inside("metrics.jsonl")
    weights: Path = _inside("weights.safetensors")
    checkpoints: Path = _inside("checkpoints")
    tensorboard: Path = _inside("tensorboard")
    unlogged: Path = _inside(".unlogged.json")

    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)

    @classmethod
    def numbered(cls, stem: Path) -> Self:
        """Claims the first of STEM, STEM-2, ... that does not exist."""
        stem.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = stem if number == 1 else stem.with_name(f"{stem.name}-{number}")
            with suppress(FileExistsError):
                path.mkdir()
                break
        return cls(path)

    def require_unused(self) -> None:
        if self.config.exists():
            raise UsageError(
                f"{self.path} already holds a run. Go on with `muzero resume`, "
                "or choose another --out."
            )
        # Hidden files are a lock, a write that was cut short, or the file manager's.
        if self.path.is_file() or any(self.path.glob("[!.]*")):
            raise UsageError(f"{self.path} is not an empty folder. Choose another --out.")

    def require_run(self) -> None:
        if not self.config.is_file():
            raise UsageError(f"{self.path} is not a run folder: it has no {self.config.name}.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when its process ends, however that happens."""
        with ExitStack() as self._locks:
            self._lock()
            yield

    def follow(self) -> bool:
        """Whether the locked folder has left its path, which now names where it went.

        If it was deleted, or moved to another disk, a new and empty one takes its place.
        """
        if self._is_at(self.path):
            return False
        # The system knows where the open lock is now.
        holders = (Path(file.path).parent for file in psutil.Process().open_files())
        if found := next(filter(self._is_at, holders), None):
            self.path = found
        else:
            self.path = self.numbered(self._locked_at).path
            self._lock()
        return True

    def read_config(self, overrides: Overrides | None = None) -> Config:
        return configs.read(self.config, overrides, stored=True)

    def write_config(self, config: Config) -> None:
        write_whole(self.config, configs.to_toml(config).encode(errors="surrogateescape"))

    def _lock(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._locks.enter_context(FileLock(self.path / ".lock").acquire(blocking=False))
        except Timeout:
            raise UsageError(
                f"Another process is training in {self.path}. Stop it or wait for it."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from None
        self._identity, self._locked_at = self.path.stat(), self.path.resolve()

    def _is_at(self, path: Path) -> bool:
        return path.is_dir() and os.path.samestat(path.stat(), self._identity)
