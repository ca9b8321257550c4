"""The host's side of a run: it advances the driver, and logs, evaluates and saves in between."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import jax
import numpy as np

from muzero.agent import Agent
from muzero.devices import cluster
from muzero.devices.jax_settings import lenient
from muzero.errors import RunError
from muzero.storage import checkpoints
from muzero.storage.metrics import read_metrics, read_unlogged, write_unlogged
from muzero.training import metrics
from muzero.training.algorithm import algorithm_of
from muzero.training.callbacks import Callback, evaluation_for
from muzero.training.drivers import Driver
from muzero.training.runner import Runner, Stopped
from muzero.training.state import Schedule, State
from muzero.types import Line

# Calls stay short, for Ctrl-C and because XLA's memory on a CPU grows for as long as one runs.
SECONDS_PER_CALL = 0.25
MOST_TICKS_PER_CALL = 64


class Loop(Runner[State]):
    """A new run starts from the agent's parameters, if it has any."""

    def __init__(self, agent: Agent, driver: Driver) -> None:
        super().__init__(agent, driver.mesh)
        self.driver, self._warned_of_clipping = driver, False
        own = [make(agent, driver.env) for make in algorithm_of(self.config).callbacks]
        self._called_at = dict.fromkeys(own + evaluation_for(agent, driver.env), -1)
        self._shown: dict[str, float] = {}

    def _restore(self, checkpoint: Path) -> tuple[State, float]:
        return self.driver.restore(checkpoint, read_unlogged(self.folder).get(checkpoint.name))

    def _spent(self, state: State, seconds: float) -> list[str]:
        return self.config.spent(int(state.steps), seconds)

    def _work(self, restored: State | None, stack: ExitStack) -> State:
        state = self._train(self._start(restored, stack))
        self._checkpoint(state)
        for callback in self._called_at:
            if not callback.decides_the_agent:
                self._call(callback, state)
        self._agree()  # A process that left early would take the others down.
        if not state.learner.updates:
            self.display.say(
                "The agent is untrained: the run ended before the first update, which "
                f"comes after replay.warmup = {self.config.replay.warmup:,} steps."
            )
        for callback in (each for each in self._called_at if each.decides_the_agent):
            if word := callback.last_word(read_metrics(self.folder.metrics)):
                self.display.say(word)
        return state

    def _start(self, restored: State | None, stack: ExitStack) -> State:
        self.display.working_on("Compiling search and learning, which takes some seconds...")
        if self.driver.replay_mesh is not self.driver.mesh:
            self.display.say("Replay is kept in main memory, which is slower than on the devices.")
        with ThreadPoolExecutor() as pool:
            self.driver.compile(pool)
            started = pool.submit(self.driver.start, restored)
            self._open_log(restored, stack)
            checkpoints.orbax()
        pool, params = stack.enter_context(ThreadPoolExecutor()), self.driver.abstract_state.agent
        self._compiled = {x: pool.submit(lenient()(x.compile), params) for x in self._called_at}
        state = started.result()
        return state.begun_with(self.agent.params) if self.agent.params and not restored else state

    def _train(self, state: State) -> State:
        step, ticks, log_every = int(state.steps), 1, self.config.output.log_every
        first = self._logged = (step, self.seconds)
        now = self._agree(self.seconds)[0]
        is_over = bool(self.config.spent(step, now))
        while not (self._signals or is_over):
            due = {callback: _next(step, callback.every) for callback in self._called_at}
            until = min(_next(step, log_every), self._last_step, *due.values())
            before = self.seconds
            state = self.driver.advance(state, self._schedule(now), ticks, until)
            step = int(state.steps)
            if fault := metrics.fault(state.learner.metrics):
                raise RunError(f"{fault} (by step {step:,})")
            now, is_quick, is_time_to_save = self._agree(
                self.seconds, self.seconds - before < SECONDS_PER_CALL, self._is_time_to_save
            )
            ticks = min(2 * ticks, MOST_TICKS_PER_CALL) if is_quick else max(ticks // 2, 1)
            is_over = bool(self.config.spent(step, now))
            if step >= until or is_over:
                state = self._write_metrics(state)
                for callback, due_at in due.items():
                    is_over |= bool(self._agree(self._is_told_to_stop)[0])
                    if callback.decides_the_agent if is_over else step >= due_at:
                        state = self._call(callback, state)
                is_over |= bool(self._agree(self._is_told_to_stop)[0])
            if is_time_to_save:
                self._checkpoint(state)
            if step > first[0]:
                self._show(step, self._shown, (step - first[0]) / (self.seconds - first[1]))
        return state

    def _call(self, callback: Callback, state: State) -> State:
        step, is_needed = int(state.steps), callback.decides_the_agent
        if self._called_at[callback] == step or (self._signals and not is_needed):
            return state
        self._called_at[callback] = step
        self.display.working_on("Evaluating...")
        self._compiled[callback].result()
        games = callback.games
        progress = partial(self.display.playing, games) if is_needed else self._watching(games)
        with suppress(Stopped):
            state, figures, summary = callback(state, progress)
            self._write(state, figures)
            self.display.say(f"Step {step:,}: {summary}")
        return state

    def _checkpoint(self, state: State) -> None:
        sums = jax.tree.map(lambda x: np.asarray(x).tolist(), state.learner.metrics.sums)
        keep_sums = partial(write_unlogged, self.folder, int(state.steps), sums)
        self._save(self.driver.to_store(state), state.learner.params, keep_sums)

    def _agree(self, *readings: float) -> list[float]:
        """The first process's readings. All hear of any one's signal too."""
        rows = cluster.from_each(max(self._heard, default=0), *readings)
        if rows[:, 0].any() and not self._signals:
            self._signals.append(int(rows[:, 0].max()))
        return rows[0, 1:].tolist()

    def _schedule(self, now: float) -> Schedule:
        if self.config.steps:
            return Schedule(np.float32(1 / self.config.steps), np.float32(0))
        return Schedule(np.float32(0), np.float32(now / self._last_second))

    def _write_metrics(self, state: State) -> State:
        """Logs the means since the last line, and starts their sums again."""
        learner, step, now = state.learner, int(state.steps), self.seconds
        line: Line = {
            "updates": int(learner.updates),
            "frames_per_second": round((step - self._logged[0]) / (now - self._logged[1]), 1),
            **{name: float(x) for name, x in learner.params.items() if name == "reward_unit"},
            **metrics.means(learner.metrics),
        }
        self._write(state, line)
        self._logged = (step, now)
        self._shown |= {name: line[name] for name in ("return", "game_length") if name in line}
        if line.get("clipped_targets", 0) > 0.01 and not self._warned_of_clipping:
            self._warned_of_clipping = True
            self.display.say("Values lie beyond the value head's bins. Raise network.support.")
        return state.with_metrics(metrics.empty(learner.metrics))


def _next(step: int, every: int) -> int:
    return (step // every + 1) * every
