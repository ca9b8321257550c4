"""What every kind of run does around its work: resume, log, save, and stop cleanly."""

import math
import shlex
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import jax
import numpy as np

from muzero import weights
from muzero.display import Display
from muzero.envs.registry import FROM_PYTHON
from muzero.errors import Interrupted, RunError, describe
from muzero.folder import RunFolder
from muzero.metrics import Metrics, MetricsLog, final_score, read_metrics
from muzero.models.base import Model
from muzero.settings import MAX_STEPS
from muzero.signals import deferred_signals
from muzero.training import checkpoints, cluster, tally
from muzero.training.layout import Layout, idle_hardware


class Keeper:
    """A state is any pytree with `steps`, and an `agent`'s parameters.

    `began` is the `time.monotonic()` at which this stretch of the run was asked for.
    """

    def __init__(
        self, model: Model, layout: Layout, folder: RunFolder, display: Display, began: float
    ) -> None:
        self.model, self.config, self.folder, self.display = model, model.config, folder, display
        self._layout, self._began = layout, began
        self._last_step = self.config.steps or MAX_STEPS
        self._last_second = self.config.minutes * 60 or math.inf

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def run(self, signals: list[int] | None = None) -> Any:
        """Trains to the end of the budget, from the folder's checkpoint if it has one.

        Outside the main thread it hears of signals through the list that `deferred_signals` gave.
        """
        restored = None
        if name := checkpoints.agreed_latest(self.folder.checkpoints):
            restored, seconds = self._restore(self.folder.checkpoints / name)
            if self._is_spent(restored, seconds) and cluster.from_first(self._is_wrapped_up):
                self.display.say(
                    f"{self.folder.path} is finished, at step {int(restored.steps):,}. "
                    "A larger steps= or minutes= extends it."
                )
                return restored
            self._began -= seconds
        try:
            with ExitStack() as stack:
                self._heard = (
                    stack.enter_context(deferred_signals()) if signals is None else signals
                )
                # Processes must stop at the same step, so they act on a signal only once all know.
                self._signals = self._heard if jax.process_count() == 1 else []
                cluster.from_first(lambda: self.folder.write_config(self.config))
                self._saved_at, step = self.seconds, int(restored.steps) if restored else 0
                self.display.say(
                    f"Training on {self.config.env} from step {step:,}, on {self._layout}."
                )
                for remark in idle_hardware(self.config, self._layout):
                    self.display.say(remark)
                state = self._work(restored, stack)
                if self._signals:
                    raise Interrupted(
                        f"Stopped and saved at step {int(state.steps):,}. {self._how_to_resume}",
                        self._signals[0],
                    )
                self.display.say(f"Saved to {self.folder.path} after {self.seconds:.0f} s.")
        except RunError as error:
            raise RunError(f"{error}. {self._what_is_left}") from error
        except jax.errors.JaxRuntimeError as error:  # Memory ran out, or another process died.
            raise RunError(f"JAX failed with {describe(error)}. {self._what_is_left}") from error
        except OSError as error:
            message = f"Cannot write to {self.folder.path}: {error}. {self._what_is_left}"
            raise RunError(message) from error
        return state

    def _restore(self, checkpoint: Path) -> tuple[Any, float]:
        raise NotImplementedError

    def _is_spent(self, state: Any, seconds: float) -> bool:
        raise NotImplementedError

    def _work(self, restored: Any, stack: ExitStack) -> Any:
        """Trains until the budget ends or a signal comes, saves, and evaluates."""
        raise NotImplementedError

    def _is_wrapped_up(self) -> bool:
        scored = final_score(read_metrics(self.folder.metrics)) is not None
        return self.folder.weights.exists() and (scored or not self.config.evaluation.episodes)

    def _open_log(self, restored: Any, stack: ExitStack) -> None:
        step = int(restored.steps) if restored else 0
        if cluster.is_first():
            self._log = stack.enter_context(closing(MetricsLog(self.folder, step)))

    def _write(self, step: int, figures: Metrics) -> None:
        if cluster.is_first():
            self._log.write({"step": step, "seconds": round(self.seconds, 3), **figures})

    def _show(self, step: int, figures: dict[str, float], speed: float) -> None:
        done = max(step / self._last_step, self.seconds / self._last_second)
        left = min((self._last_step - step) / speed, self._last_second - self.seconds)
        self.display.training(done, step, figures, speed, max(left, 0))

    @property
    def _is_time_to_save(self) -> bool:
        return self.seconds - self._saved_at >= self.config.output.checkpoint_seconds

    def _save(self, state: Any, trained: Any) -> None:
        # The last update has not been through a search or a loss, which would have shown a NaN.
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trained)):
            raise RunError(tally.FAULTS["search"])
        # At any moment weights have a checkpoint beside them, and are no older than it.
        if not checkpoints.agreed_latest(self.folder.checkpoints):
            checkpoints.save(self.folder.checkpoints, state, self.seconds)
        cluster.from_first(lambda: weights.save(self.folder.weights, self.model, state.agent))
        checkpoints.save(self.folder.checkpoints, state, self.seconds)
        self._saved_at = self.seconds

    @property
    def _how_to_resume(self) -> str:
        if self.config.env.startswith(FROM_PYTHON) or self.config.network.kind == "custom":
            return (
                f"To go on: muzero.resume({str(self.folder.path)!r}), with your env= or networks="
            )
        return f"To go on: muzero resume {shlex.quote(str(self.folder.path))}"

    @property
    def _what_is_left(self) -> str:
        checkpoint = checkpoints.latest(self.folder.checkpoints)
        if not checkpoint:
            return "The run stopped before its first checkpoint."
        return f"The checkpoint at step {int(checkpoint.name):,} is intact. {self._how_to_resume}"
