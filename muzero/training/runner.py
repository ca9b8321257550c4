"""What every kind of run does around its work: resume, log, save, and stop cleanly."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import jax
import numpy as np

from muzero.agent import Agent
from muzero.config.settings import MAX_STEPS
from muzero.devices import cluster
from muzero.devices.jax_settings import lenient
from muzero.devices.mesh import DeviceMesh
from muzero.errors import Interrupted, RunError, UsageError, describe
from muzero.storage import weights
from muzero.storage.folder import RunFolder
from muzero.storage.metrics import MetricsLog, final_score, read_metrics
from muzero.system.display import Display
from muzero.system.signals import deferred_signals
from muzero.training import metrics
from muzero.training.algorithm import OwnCallback
from muzero.training.checkpointer import Checkpointer
from muzero.training.state import on_own_device
from muzero.types import Line, Params, PyTree


class Stopped(Exception):
    """A signal has ended an evaluation."""


class Runner[S: PyTree]:
    """Of a state `S`, which has `steps` and an `agent`."""

    def __init__(self, agent: Agent, mesh: DeviceMesh) -> None:
        self.agent, self.config, self._mesh = agent, agent.config, mesh
        self._last_step = self.config.steps or MAX_STEPS
        self._last_second = self.config.minutes * 60 or math.inf
        self._is_told_to_stop = False
        self._failure: Exception | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @lenient()
    def run(
        self,
        folder: RunFolder,
        display: Display,
        began: float,
        callbacks: Sequence[OwnCallback] = (),
        signals: list[int] | None = None,
    ) -> S:
        """Trains to the end of the budget, from the folder's checkpoint if it has one.

        `began` is the `time.monotonic()` at which this stretch was asked for.
        Outside the main thread it hears of signals through the list that `deferred_signals` gave.
        """
        self.folder, self.display, self._began, self._own = folder, display, began, callbacks
        self._checkpointer = saver = Checkpointer(self.agent.model, folder, display.warn)
        restored, step = None, 0
        if checkpoint := saver.latest():
            restored, seconds = self._restore(checkpoint)
            step, spent = int(restored.steps), self._spent(restored, seconds)
            if spent and cluster.from_first(lambda: self._is_wrapped_up(restored)):
                display.say(
                    f"{folder.path} is finished, at step {step:,} after {seconds / 60:.1f} "
                    f"minutes. A larger {' and '.join(f'{x}=' for x in spent)} extends it."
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
                cluster.from_first(saver.claim)
                self._saved_at = self.seconds
                display.say(f"Training on {self.config.env} from step {step:,}, on {self._mesh}.")
                for remark in self.agent.model.spec.remarks() + self._mesh.idle_hardware():
                    display.say(remark)
                state = self._work(restored, stack)
                saver.follow()
        except RunError as error:
            raise RunError(f"{error}. {saver.what_is_left()}") from error
        except jax.errors.JaxRuntimeError as error:  # Memory ran out, or another process died.
            raise RunError(f"JAX failed with {describe(error)}. {saver.what_is_left()}") from error
        except OSError as error:
            left = saver.what_is_left()
            raise RunError(f"Cannot write to {folder.path}: {error}. {left}") from error
        stopped = f"Stopped and saved at step {int(state.steps):,}. {saver.how_to_resume()}"
        if self._failure:
            self._failure.add_note(stopped)
            raise self._failure
        if self._signals:
            raise Interrupted(stopped, self._signals[0])
        display.say(f"Saved to {folder.path} after {self.seconds:.0f} s.")
        return state

    def _restore(self, checkpoint: Path) -> tuple[S, float]:
        raise NotImplementedError

    def _spent(self, state: S, seconds: float) -> list[str]:
        """The budgets that have ended the run, if any have."""
        raise NotImplementedError

    def _work(self, restored: S | None, stack: ExitStack) -> S:
        """Trains until the budget ends or a signal comes, saves, and evaluates."""
        raise NotImplementedError

    def _is_wrapped_up(self, state: S) -> bool:
        with suppress(UsageError):  # Weights that are lost, damaged or older are written again.
            stored = weights.read(self.folder.weights).as_params(self.agent.model)
            scored = final_score(read_metrics(self.folder.metrics)) is not None
            is_current = jax.tree.all(jax.tree.map(np.array_equal, stored, state.agent))
            return is_current and (scored or not self.config.evaluation.episodes)
        return False

    def _open_log(self, restored: S | None, stack: ExitStack) -> None:
        if not cluster.is_first():
            return
        saver = self._checkpointer
        saver.find_folder()
        log = MetricsLog(self.folder, int(restored.steps) if restored else 0)
        saver.log = stack.enter_context(closing(log))

        @stack.callback
        def undo_if_unsaved() -> None:
            if restored and not saver.has_saved:
                saver.find_folder()
                log.undo()

    def _write(self, state: S, figures: Line) -> None:
        """Logs a line and shows it to the user's callbacks. If one fails, the run saves first."""
        if not (log := self._checkpointer.log):
            return
        log.write(line := {"step": int(state.steps), "seconds": round(self.seconds, 3), **figures})
        if self._own and not self._failure:
            agent = self.agent.with_params(on_own_device(state.agent))
            try:
                answers = [callback(dict(line), agent) for callback in self._own]
            except Exception as error:
                answers, self._failure = [True], error
            self._is_told_to_stop |= any(map(_is_true, answers))

    def _watching(self, games: int, before: int = 0) -> Callable[[int, int], None]:
        """Shows the progress of games, and ends them with `Stopped` on a signal."""

        def progress(over: int, move: int) -> None:
            if self._signals:
                raise Stopped
            self.display.playing(games, before + over, move)

        return progress

    def _show(self, step: int, figures: dict[str, float], speed: float) -> None:
        done = max(step / self._last_step, self.seconds / self._last_second)
        left = min((self._last_step - step) / speed, self._last_second - self.seconds)
        self.display.training(done, step, figures, speed, max(left, 0))

    @property
    def _is_time_to_save(self) -> bool:
        return self.seconds - self._saved_at >= self.config.output.checkpoint_seconds

    def _save(self, state: S, trained: Params, also: Callable[[], None] = lambda: None) -> None:
        # The last update has not been through a search or a loss, which would have shown a NaN.
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trained)):
            raise RunError(metrics.FAULTS["search"])
        self._checkpointer.save(state, self.seconds, also)
        self._saved_at = self.seconds


def _is_true(answer: object) -> bool:
    """Not merely truthy, like the count that `file.write` returns."""
    return answer is True or (getattr(answer, "dtype", None) == bool and bool(answer))  # noqa: E721
