"""What every kind of run does around its work: resume, log, save, and stop cleanly."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

from muzero.system import portable
from muzero.storage import weights
from muzero.system.display import Display
from muzero.errors import Interrupted, RunError, UsageError, describe
from muzero.storage.folder import RunFolder
from muzero.devices.jax_settings import lenient
from muzero.storage.metrics import Line, MetricsLog, final_score, read_metrics
from muzero.models.base import Model
from muzero.config.settings import FROM_PYTHON, MAX_STEPS
from muzero.system.signals import SAVING, deferred_signals
from muzero.storage import checkpoints
from muzero.devices import cluster
from muzero.training import metrics
from muzero.devices.mesh import DeviceMesh, idle_hardware


class Runner:
    """A state is any pytree with `steps`, and an `agent`'s parameters.

    `began` is the `time.monotonic()` at which this stretch of the run was asked for.
    """

    def __init__(
        self, model: Model, layout: DeviceMesh, folder: RunFolder, display: Display, began: float
    ) -> None:
        self.model, self.config, self.folder, self.display = model, model.config, folder, display
        self._layout, self._began = layout, began
        self._last_step = self.config.steps or MAX_STEPS
        self._last_second = self.config.minutes * 60 or math.inf
        self._saved_step, self._has_saved = -1, False
        self._log: MetricsLog | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @lenient()
    def run(self, signals: list[int] | None = None) -> Any:
        """Trains to the end of the budget, from the folder's checkpoint if it has one.

        Outside the main thread it hears of signals through the list that `deferred_signals` gave.
        """
        restored = None
        if name := cluster.from_first(self._whole_checkpoint):
            restored, seconds = self._restore(self.folder.checkpoints / name)
            self._saved_step, spent = int(name), self._spent(restored, seconds)
            if spent and cluster.from_first(self._is_wrapped_up):
                self.display.say(self._how_to_extend(spent, int(restored.steps), seconds))
                return restored
            self._began -= seconds
        try:
            with ExitStack() as stack:
                self._heard = (
                    stack.enter_context(deferred_signals()) if signals is None else signals
                )
                # Processes must stop at the same step, so they act on a signal only once all know.
                self._signals = self._heard if jax.process_count() == 1 else []
                cluster.from_first(self._claim)
                self._saved_at, step = self.seconds, int(restored.steps) if restored else 0
                self.display.say(
                    f"Training on {self.config.env} from step {step:,}, on {self._layout}."
                )
                for remark in self.model.spec.remarks() + idle_hardware(self.config, self._layout):
                    self.display.say(remark)
                state = self._work(restored, stack)
                self._follow()
                if self._signals:
                    raise Interrupted(
                        f"Stopped and saved at step {int(state.steps):,}. {self._how_to_resume}",
                        self._signals[0],
                    )
                self.display.say(f"Saved to {self.folder.path} after {self.seconds:.0f} s.")
        except RunError as error:
            raise RunError(f"{error}. {self._what_is_left()}") from error
        except jax.errors.JaxRuntimeError as error:  # Memory ran out, or another process died.
            raise RunError(f"JAX failed with {describe(error)}. {self._what_is_left()}") from error
        except OSError as error:
            left = self._what_is_left()
            raise RunError(f"Cannot write to {self.folder.path}: {error}. {left}") from error
        return state

    def _restore(self, checkpoint: Path) -> tuple[Any, float]:
        raise NotImplementedError

    def _spent(self, state: Any, seconds: float) -> list[str]:
        """The budgets that have ended the run, if any have."""
        raise NotImplementedError

    def _work(self, restored: Any, stack: ExitStack) -> Any:
        """Trains until the budget ends or a signal comes, saves, and evaluates."""
        raise NotImplementedError

    def _whole_checkpoint(self) -> str | None:
        found = checkpoints.latest_whole(self.folder.checkpoints, self.display.warn)
        return found.name if found else None

    def _claim(self) -> None:
        """A resumed run's new settings are written only with its first checkpoint."""
        if not self.folder.config.exists():
            self.folder.write_config(self.config)

    def _is_wrapped_up(self) -> bool:
        with suppress(UsageError):  # Lost or damaged weights are written again.
            weights.read(self.folder.weights).as_params(self.model)
            scored = final_score(read_metrics(self.folder.metrics)) is not None
            return scored or not self.config.evaluation.episodes
        return False

    def _open_log(self, restored: Any, stack: ExitStack) -> None:
        if not cluster.is_first():
            return
        self._find_folder()
        log = MetricsLog(self.folder, int(restored.steps) if restored else 0)
        self._log = stack.enter_context(closing(log))

        def undo_if_unsaved() -> None:
            if restored and not self._has_saved:
                self._find_folder()
                log.undo()

        stack.callback(undo_if_unsaved)

    def _write(self, step: int, figures: Line) -> None:
        if self._log:
            self._log.write({"step": step, "seconds": round(self.seconds, 3), **figures})

    def _show(self, step: int, figures: dict[str, float], speed: float) -> None:
        done = max(step / self._last_step, self.seconds / self._last_second)
        left = min((self._last_step - step) / speed, self._last_second - self.seconds)
        self.display.training(done, step, figures, speed, max(left, 0))

    @property
    def _is_time_to_save(self) -> bool:
        return self.seconds - self._saved_at >= self.config.output.checkpoint_seconds

    def _save(self, state: Any, trained: Any, also: Callable[[], None] = lambda: None) -> None:
        # The last update has not been through a search or a loss, which would have shown a NaN.
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trained)):
            raise RunError(metrics.FAULTS["search"])
        self._follow()
        with SAVING:
            try:
                self._write_state(state, also)
            except OSError:
                if jax.process_count() > 1 or not self._find_folder():
                    raise
                self._write_state(state, also)
        self._saved_at = self.seconds

    def _write_state(self, state: Any, also: Callable[[], None]) -> None:
        def checkpoint() -> None:
            checkpoints.save(self.folder.checkpoints, state, self.seconds, self._saved_step)
            self._saved_step = int(state.steps)

        cluster.from_first(also)
        # At any moment weights have a checkpoint beside them, and are no older than it.
        if not cluster.from_first(lambda: bool(checkpoints.latest(self.folder.checkpoints))):
            self._saved_step = -1
            checkpoint()
        cluster.from_first(lambda: weights.save(self.folder.weights, self.model, state.agent))
        checkpoint()
        if not self._has_saved:
            self._has_saved = True
            cluster.from_first(lambda: self.folder.write_config(self.config))

    def _follow(self) -> None:
        """Every process learns where the folder is now."""
        self._find_folder()
        self.folder.path = Path(cluster.from_first(lambda: str(self.folder.path)))

    def _find_folder(self) -> bool:
        """Whether it has moved."""
        if not (cluster.is_first() and self.folder.follow()):
            return False
        self.display.warn(f"The run's folder was moved or removed. It is now {self.folder.path}.")
        if not self.folder.config.exists():
            self.folder.write_config(self.config)
            if self._log:
                self._log.write_again()
        return True

    def _how_to_extend(self, spent: Iterable[str], step: int, seconds: float) -> str:
        larger = " and ".join(f"{name}=" for name in spent)
        return (
            f"{self.folder.path} is finished, at step {step:,} after {seconds / 60:.1f} minutes. "
            f"A larger {larger} extends it."
        )

    @property
    def _how_to_resume(self) -> str:
        if self.config.env.startswith(FROM_PYTHON) or self.config.network.kind == "custom":
            return (
                f"To go on: muzero.resume({str(self.folder.path)!r}), with your env= or networks="
            )
        return f"To go on: muzero resume {portable.quote(self.folder.path)}"

    def _what_is_left(self) -> str:
        with suppress(OSError, UsageError):
            self._find_folder()
        if self._saved_step < 0 or not checkpoints.latest(self.folder.checkpoints):
            return "The run stopped before its first checkpoint."
        return f"The checkpoint at step {self._saved_step:,} is intact. {self._how_to_resume}"
