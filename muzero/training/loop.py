"""The host's side of a run: it advances the driver, and logs, evaluates and saves in between."""

import math
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import jax
import numpy as np

from muzero import weights
from muzero.display import Display
from muzero.envs.registry import FROM_PYTHON
from muzero.errors import Interrupted, RunError
from muzero.folder import RunFolder
from muzero.settings import MAX_STEPS
from muzero.training import checkpoints, tally
from muzero.training.drivers import Driver
from muzero.training.judges import Judge, Verdict
from muzero.training.metrics import MetricsLog, final_score, read_metrics
from muzero.training.signals import deferred_signals
from muzero.training.state import Schedule, State

# Calls stay short, for Ctrl-C and because XLA's memory on a CPU grows for as long as one runs.
SECONDS_PER_CALL = 0.25
MOST_TICKS_PER_CALL = 64


class Loop:
    """`began` is the `time.monotonic()` at which this stretch of the run was asked for."""

    def __init__(
        self,
        driver: Driver,
        judge: Judge,
        folder: RunFolder,
        display: Display,
        began: float,
    ) -> None:
        self.driver, self.judge, self.folder, self.display = driver, judge, folder, display
        self.model, self.config = driver.trainer.model, driver.trainer.config
        self._began = began
        self._last_step = self.config.steps or MAX_STEPS
        self._last_second = self.config.minutes * 60 or math.inf
        self._shown: dict[str, float] = {}
        self._warned_of_clipping = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def run(self) -> State:
        """Trains to the end of the budget, from the folder's checkpoint if it has one."""
        restored = None
        if checkpoint := checkpoints.latest(self.folder.checkpoints):
            restored, seconds = checkpoints.restore(checkpoint, self.driver.abstract_state)
            if self._is_finished(int(restored.steps), seconds):
                self.display.say(
                    f"{self.folder.path} is finished, at step {int(restored.steps):,}. "
                    "A larger steps= or minutes= extends it."
                )
                return restored
            self._began -= seconds
        try:
            with ExitStack() as stack:
                self._signals = stack.enter_context(deferred_signals())
                self.folder.write_config(self.config)
                state = self._start(restored, stack)
                state = self._train(state)
                self._save(state)
                self._evaluate(state)
                self._warn_if_untrained(state)
                if self._signals:
                    raise Interrupted(
                        f"Stopped and saved at step {int(state.steps):,}. {self._how_to_resume}",
                        self._signals[0],
                    )
                self.display.say(f"Saved to {self.folder.path} after {self.seconds:.0f} s.")
        except RunError as error:
            raise RunError(f"{error}. {self._what_is_left}") from error
        except OSError as error:
            message = f"Cannot write to {self.folder.path}: {error}. {self._what_is_left}"
            raise RunError(message) from error
        return state

    def _start(self, restored: State | None, stack: ExitStack) -> State:
        step = int(restored.steps) if restored else 0
        device = jax.devices()[0].device_kind
        self.display.say(f"Training on {self.config.env} from step {step:,}, on {device}.")
        self.display.working_on("Compiling search and learning, which takes some seconds...")
        with ThreadPoolExecutor() as pool:
            self.driver.compile(pool)
            started = pool.submit(self.driver.start, restored)
            self._log = stack.enter_context(closing(MetricsLog(self.folder, step)))
            checkpoints.checkpointer()
        if self.config.evaluation.episodes:
            background = stack.enter_context(ThreadPoolExecutor())
            params = self.driver.abstract_state.learner.params
            self._judge_compiled = background.submit(self.judge.compile, params)
        return started.result()

    def _train(self, state: State) -> State:
        output, every = self.config.output, self.config.evaluation.every or MAX_STEPS
        periods = (output.log_every, every, self.config.gate.every if state.champion else MAX_STEPS)
        step, ticks = int(state.steps), 1
        first = self._logged = (step, self.seconds)
        saved_at = self.seconds
        is_over = self.config.is_spent(step, self.seconds)
        while not (self._signals or is_over):
            log_at, evaluate_at, challenge_at = ((step // n + 1) * n for n in periods)
            until, before = min(log_at, evaluate_at, challenge_at, self._last_step), self.seconds
            state = self.driver.advance(state, self._schedule(), ticks, until)
            step, fault = int(state.steps), int(state.learner.tally.fault)
            if fault >= 0:
                raise RunError(f"{list(tally.FAULTS.values())[fault]} (by step {step:,})")
            is_quick = self.seconds - before < SECONDS_PER_CALL
            ticks = min(2 * ticks, MOST_TICKS_PER_CALL) if is_quick else max(ticks // 2, 1)
            is_over = self.config.is_spent(step, self.seconds)
            if step >= until or is_over:
                state = self._write_metrics(state)
            if state.champion and (step >= challenge_at or is_over):
                state = self._announce(self.judge.challenge(state, self.display))
            if step >= evaluate_at and not is_over:
                state = self._evaluate(state)
            if self.seconds - saved_at >= output.checkpoint_seconds:
                self._save(state)
                saved_at = self.seconds
            if step > first[0]:
                self._show(step, (step - first[0]) / (self.seconds - first[1]))
        return state

    def _warn_if_untrained(self, state: State) -> None:
        if not state.learner.updates:
            self.display.say(
                "The agent is untrained: the run ended before the first update, which "
                f"comes after replay.warmup = {self.config.replay.warmup:,} steps."
            )
        elif state.champion and not any(
            row.get("promoted") for row in read_metrics(self.folder.metrics)
        ):
            self.display.say("The agent is untrained: no challenger has beaten the first network.")

    def _is_finished(self, step: int, seconds: float) -> bool:
        scored = final_score(read_metrics(self.folder.metrics)) is not None
        wrapped_up = self.folder.weights.exists() and (
            scored or not self.config.evaluation.episodes
        )
        return wrapped_up and self.config.is_spent(step, seconds)

    def _schedule(self) -> Schedule:
        if self.config.steps:
            return Schedule(np.float32(1 / self.config.steps), np.float32(0))
        return Schedule(np.float32(0), np.float32(self.seconds / self._last_second))

    def _show(self, step: int, speed: float) -> None:
        done = max(step / self._last_step, self.seconds / self._last_second)
        left = min((self._last_step - step) / speed, self._last_second - self.seconds)
        self.display.training(done, step, self._shown, speed, max(left, 0))

    def _write_metrics(self, state: State) -> State:
        """Logs the tally, and returns the state with it emptied."""
        learner, step, now = state.learner, int(state.steps), self.seconds
        row: dict[str, Any] = {
            "step": step,
            "seconds": round(now, 3),
            "updates": int(learner.updates),
            "frames_per_second": round((step - self._logged[0]) / (now - self._logged[1]), 1),
            **{name: float(x) for name, x in learner.params.items() if name == "reward_unit"},
            **tally.means(learner.tally),
        }
        self._log.write(row)
        self._logged = (step, now)
        self._shown |= {name: row[name] for name in ("return", "game_length") if name in row}
        if row.get("clipped_targets", 0) > 0.01 and not self._warned_of_clipping:
            self._warned_of_clipping = True
            self.display.say("Values lie beyond the value head's bins. Raise network.support.")
        empty = jax.device_put(jax.tree.map(np.zeros_like, learner.tally.sums))
        return state._replace(learner=learner._replace(tally=learner.tally._replace(sums=empty)))

    def _evaluate(self, state: State) -> State:
        if self._signals or not self.config.evaluation.episodes:
            return state
        self.display.working_on("Evaluating...")
        self._judge_compiled.result()
        verdict = self.judge.evaluate(state, self.display, lambda: bool(self._signals))
        return self._announce(verdict) if verdict else state

    def _announce(self, verdict: Verdict) -> State:
        step = int(verdict.state.steps)
        self._log.write({"step": step, "seconds": round(self.seconds, 3), **verdict.figures})
        self.display.say(f"Step {step:,}: {verdict.summary}")
        return verdict.state

    def _save(self, state: State) -> None:
        # The last update has not been through a search or a loss, which would have shown a NaN.
        params = state.learner.params
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
            raise RunError(tally.FAULTS["search"])
        # At any moment weights have a checkpoint beside them, and are no older than it.
        if not checkpoints.latest(self.folder.checkpoints):
            checkpoints.save(self.folder.checkpoints, state, self.seconds)
        weights.save(self.folder.weights, self.model, state.agent)
        checkpoints.save(self.folder.checkpoints, state, self.seconds)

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
