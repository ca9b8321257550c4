"""The host's side of a run: it advances the driver, and logs, evaluates and saves in between."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import jax
import numpy as np

from muzero.training.creating import inherited
from muzero.system.display import Display
from muzero.errors import RunError
from muzero.storage.folder import RunFolder
from muzero.devices.jax_settings import lenient
from muzero.storage.metrics import read_metrics, read_unlogged, write_unlogged
from muzero.config.settings import MAX_STEPS
from muzero.storage import checkpoints
from muzero.devices import cluster
from muzero.training import metrics
from muzero.training.drivers import Driver
from muzero.training.evaluators import Judge, Verdict
from muzero.training.runner import Runner
from muzero.training.state import Schedule, State

# Calls stay short, for Ctrl-C and because XLA's memory on a CPU grows for as long as one runs.
SECONDS_PER_CALL = 0.25
MOST_TICKS_PER_CALL = 64


class Loop(Runner):
    def __init__(
        self,
        driver: Driver,
        judge: Judge,
        folder: RunFolder,
        display: Display,
        began: float,
    ) -> None:
        super().__init__(driver.trainer.model, driver.layout, folder, display, began)
        self.driver, self.judge = driver, judge
        self._shown: dict[str, float] = {}
        self._warned_of_clipping = False

    def _restore(self, checkpoint: Path) -> tuple[State, float]:
        state, seconds = self.driver.restore(checkpoint)
        unlogged = read_unlogged(self.folder).get(checkpoint.name)
        return state.with_metrics(metrics.empty(state.learner.metrics, unlogged)), seconds

    def _spent(self, state: State, seconds: float) -> list[str]:
        return self.config.spent(int(state.steps), seconds)

    def _work(self, restored: State | None, stack: ExitStack) -> State:
        state = self._train(self._start(restored, stack))
        self._checkpoint(state)
        self._evaluate(state)
        self._agree()  # A process that left early would take the others down.
        self._warn_if_untrained(state)
        return state

    def _start(self, restored: State | None, stack: ExitStack) -> State:
        self.display.working_on("Compiling search and learning, which takes some seconds...")
        if self.driver.replay_layout is not self.driver.layout:
            self.display.say("Replay is kept in main memory, which is slower than on the devices.")
        with ThreadPoolExecutor() as pool:
            self.driver.compile(pool)
            started = pool.submit(self.driver.start, restored)
            self._open_log(restored, stack)
            checkpoints.orbax()
        if self.config.evaluation.episodes:
            background = stack.enter_context(ThreadPoolExecutor())
            params = self.driver.abstract_state.learner.params
            self._judge_compiled = background.submit(lenient()(self.judge.compile), params)
        given = None if restored else inherited(self.model)
        return started.result().begun_with(given) if given else started.result()

    def _train(self, state: State) -> State:
        output, every = self.config.output, self.config.evaluation.every or MAX_STEPS
        periods = (output.log_every, every, self.config.gate.every if state.champion else MAX_STEPS)
        step, ticks = int(state.steps), 1
        first = self._logged = (step, self.seconds)
        now = self._agree(self.seconds)[0]
        is_over = self.config.spent(step, now)
        while not (self._signals or is_over):
            log_at, evaluate_at, challenge_at = ((step // n + 1) * n for n in periods)
            until, before = min(log_at, evaluate_at, challenge_at, self._last_step), self.seconds
            state = self.driver.advance(state, self._schedule(now), ticks, until)
            step, fault = int(state.steps), int(state.learner.metrics.fault)
            if fault >= 0:
                raise RunError(f"{list(metrics.FAULTS.values())[fault]} (by step {step:,})")
            now, is_quick, is_time_to_save = self._agree(
                self.seconds, self.seconds - before < SECONDS_PER_CALL, self._is_time_to_save
            )
            ticks = min(2 * ticks, MOST_TICKS_PER_CALL) if is_quick else max(ticks // 2, 1)
            is_over = self.config.spent(step, now)
            if step >= until or is_over:
                state = self._write_metrics(state)
            if state.champion and (step >= challenge_at or is_over):
                state = self._announce(self.judge.challenge(state, self.display))
            if step >= evaluate_at and not is_over:
                state = self._evaluate(state)
            if is_time_to_save:
                self._checkpoint(state)
            if step > first[0]:
                self._show(step, self._shown, (step - first[0]) / (self.seconds - first[1]))
        return state

    def _checkpoint(self, state: State) -> None:
        sums = jax.tree.map(lambda x: np.asarray(x).tolist(), state.learner.metrics.sums)
        self._save(
            self.driver.to_store(state),
            state.learner.params,
            lambda: write_unlogged(self.folder, int(state.steps), sums),
        )

    def _agree(self, *readings: float) -> list[float]:
        """The first process's readings of its clock. All hear of any one's signal too."""
        rows = cluster.from_each(max(self._heard, default=0), *readings)
        if rows[:, 0].any() and not self._signals:
            self._signals.append(int(rows[:, 0].max()))
        return rows[0, 1:].tolist()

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

    def _schedule(self, now: float) -> Schedule:
        if self.config.steps:
            return Schedule(np.float32(1 / self.config.steps), np.float32(0))
        return Schedule(np.float32(0), np.float32(now / self._last_second))

    def _write_metrics(self, state: State) -> State:
        """Logs the metrics, and returns the state with it emptied."""
        learner, step, now = state.learner, int(state.steps), self.seconds
        row: dict[str, Any] = {
            "updates": int(learner.updates),
            "frames_per_second": round((step - self._logged[0]) / (now - self._logged[1]), 1),
            **{name: float(x) for name, x in learner.params.items() if name == "reward_unit"},
            **metrics.means(learner.metrics),
        }
        self._write(step, row)
        self._logged = (step, now)
        self._shown |= {name: row[name] for name in ("return", "game_length") if name in row}
        if row.get("clipped_targets", 0) > 0.01 and not self._warned_of_clipping:
            self._warned_of_clipping = True
            self.display.say("Values lie beyond the value head's bins. Raise network.support.")
        return state.with_metrics(metrics.empty(learner.metrics))

    def _evaluate(self, state: State) -> State:
        if self._signals or not self.config.evaluation.episodes:
            return state
        self.display.working_on("Evaluating...")
        self._judge_compiled.result()
        verdict = self.judge.evaluate(state, self.display, lambda: bool(self._signals))
        return self._announce(verdict) if verdict else state

    def _announce(self, verdict: Verdict) -> State:
        step = int(verdict.state.steps)
        self._write(step, verdict.figures)
        self.display.say(f"Step {step:,}: {verdict.summary}")
        return verdict.state
