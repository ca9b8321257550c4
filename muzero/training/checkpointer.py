"""Saves a run's state, weights and settings together, wherever its folder has gone."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import jax

from muzero.config.settings import FROM_PYTHON
from muzero.devices import cluster
from muzero.errors import UsageError
from muzero.models.base import Model
from muzero.storage import checkpoints, weights
from muzero.storage.folder import RunFolder
from muzero.storage.metrics import MetricsLog
from muzero.system import portable
from muzero.system.signals import SAVING
from muzero.types import PyTree


class Checkpointer:
    log: MetricsLog | None = None

    def __init__(self, model: Model, folder: RunFolder, warn: Callable[[str], None]) -> None:
        self._model, self._config, self._folder, self._warn = model, model.config, folder, warn
        self._step, self.has_saved = -1, False

    def latest(self) -> Path | None:
        """The checkpoint to go on from."""
        found = cluster.from_first(
            lambda: str(checkpoints.latest_whole(self._folder.checkpoints, self._warn) or "")
        )
        self._step = int(Path(found).name) if found else -1
        return Path(found) if found else None

    def claim(self) -> None:
        """A resumed run's new settings are written only with its first checkpoint."""
        if not self._folder.config.exists():
            self._folder.write_config(self._config)

    def save(self, state: PyTree, seconds: float, also: Callable[[], None]) -> None:
        self.follow()
        with SAVING:
            try:
                self._write(state, seconds, also)
            except OSError:
                if jax.process_count() > 1 or not self.find_folder():
                    raise
                self._write(state, seconds, also)

    def follow(self) -> None:
        """Every process learns where the folder is now."""
        self.find_folder()
        self._folder.path = Path(cluster.from_first(lambda: str(self._folder.path)))

    def find_folder(self) -> bool:
        """Whether it has moved."""
        if not (cluster.is_first() and self._folder.follow()):
            return False
        self._warn(f"The run's folder was moved or removed. It is now {self._folder.path}.")
        if self.log and not self._folder.config.exists():
            self.log.write_again()
        self.claim()
        return True

    def how_to_resume(self) -> str:
        config, path = self._config, self._folder.path
        own = (config.env, config.networks, config.search.kind, config.optimizer.kind)
        if config.loss.extra or any(x.startswith(FROM_PYTHON) or x == "custom" for x in own):
            return f"To go on: muzero.resume({str(path)!r}), with what you gave to train"
        return f"To go on: muzero resume {portable.quote(path)}"

    def what_is_left(self) -> str:
        with suppress(OSError, UsageError):
            self.find_folder()
        if self._step < 0 or not checkpoints.latest(self._folder.checkpoints):
            return "The run stopped before its first checkpoint."
        return f"The checkpoint at step {self._step:,} is intact. {self.how_to_resume()}"

    def _write(self, state: PyTree, seconds: float, also: Callable[[], None]) -> None:
        cluster.from_first(also)
        # A folder that has taken a lost one's place holds none.
        has_one = cluster.from_first(lambda: bool(checkpoints.latest(self._folder.checkpoints)))
        checkpoints.save(self._folder.checkpoints, state, seconds, self._step if has_one else -1)
        self._step = int(state.steps)
        cluster.from_first(lambda: weights.save(self._folder.weights, self._model, state.agent))
        if not self.has_saved:
            self.has_saved = True
            cluster.from_first(lambda: self._folder.write_config(self._config))
