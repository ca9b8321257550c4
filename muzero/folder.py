"""A run's folder: where its files are, and who may write to them."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from muzero import config as configs
from muzero.errors import UsageError
from muzero.files import write_whole
from muzero.settings import Config


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.metrics = self.path / "metrics.jsonl"
        self.weights = self.path / "weights.safetensors"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self.games = self.path / "games.sgf"
        self._lock = self.path / ".lock"

    @classmethod
    def numbered(cls, name: str) -> "RunFolder":
        """Claims the first of runs/NAME, runs/NAME-2, ... that does not exist."""
        Path("runs").mkdir(exist_ok=True)
        for number in itertools.count(1):
            path = Path("runs", name if number == 1 else f"{name}-{number}")
            try:
                path.mkdir()
            except FileExistsError:
                continue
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
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = FileLock(self._lock).acquire(blocking=False)
        except Timeout:
            raise UsageError(
                f"Another process is training in {self.path}. Stop it or wait for it."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from None
        with held:
            yield

    def read_config(self, overrides: Mapping[str, Any] | None = None) -> Config:
        return configs.read(self.config, overrides, stored=True)

    def write_config(self, config: Config) -> None:
        write_whole(self.config, configs.to_toml(config).encode())
