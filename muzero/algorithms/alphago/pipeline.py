"""Runs AlphaGo's stages in order, each on its share of the budget, and then tries the search."""

import itertools
import math
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import cast

import jax
import numpy as np

from muzero.agent import Agent
from muzero.algorithms.alphago.games import Examples
from muzero.algorithms.alphago.lessons import Figures
from muzero.algorithms.alphago.model import AlphaGoModel
from muzero.algorithms.alphago.records import Records
from muzero.algorithms.alphago.stages import ALPHAGO_STAGES, Stages, Work
from muzero.config.settings import MAX_STEPS
from muzero.devices.keys import abstract_key, seed_halves
from muzero.devices.mesh import DeviceMesh
from muzero.envs.base import Env
from muzero.errors import RunError, UsageError
from muzero.evaluation.matches import Match, against_bare_policy, contest
from muzero.evaluation.table import Table
from muzero.go import gtp_player, sgf
from muzero.go.scoresheet import Scoresheet
from muzero.storage import checkpoints
from muzero.training import metrics
from muzero.training.drivers import shapes
from muzero.training.footprint import require_fit, working_memory
from muzero.training.runner import Runner, Stopped
from muzero.types import Line

TEACHER = f"{gtp_player.GNU_GO} --level 1 --never-resign"
RECORDED = "games.sgf"
STEPS_PER_RECORDED_GAME = 20_000
RECORDED_AT_ONCE = 8
RECORDING_SHARE = 0.25  # Of `minutes`, at most.


def find_records(model: AlphaGoModel) -> Records | None:
    """The user's games, read before anything is written. None if GNU Go is to record some."""
    if model.config.games:
        return Records.read(model, Path(model.config.games))
    if not gtp_player.find(TEACHER.split()[0]):
        raise UsageError(
            "AlphaGo learns from recorded games. Name some with games=PATH (an SGF file, or a "
            "folder or archive of them), or install GNU Go (`apt install gnugo`) to record some."
        )
    return None


def restore(stages: Stages, checkpoint: Path) -> tuple[Work, float]:
    stored = shapes(checkpoints.contents(checkpoint))
    # These arrays have grown to their sizes, or are not there yet.
    parts = {
        part: (Examples(*(stored[f"{part}.0.{name}"] for name in Examples._fields)),)
        for part in ("train", "test")
        if f"{part}.0.action" in stored
    }
    like = jax.eval_shape(stages.first, seed_halves(0))._replace(moves=stored["moves"], **parts)
    return checkpoints.restore(checkpoint, like)


class Pipeline(Runner[Work]):
    def __init__(self, agent: Agent, env: Env, is_new: bool) -> None:
        super().__init__(agent, DeviceMesh.for_run(agent.config, may_split=False))
        if len(self.config.alphago.shares) != len(ALPHAGO_STAGES):
            raise UsageError(f"alphago.shares needs one for each of {', '.join(ALPHAGO_STAGES)}.")
        self.model, self._env = cast(AlphaGoModel, agent.model), env
        params = jax.eval_shape(self.model.init, abstract_key())
        require_fit(working_memory(self.model, params, 1), self.model, self._mesh)
        self._records = find_records(self.model) if is_new else None
        self._stages, self._table = Stages(self.model), Table(env, MAX_STEPS)
        shares = np.array(self.config.alphago.shares) / sum(self.config.alphago.shares)
        self._shares = dict(zip(ALPHAGO_STAGES, shares.tolist(), strict=True))

    def _restore(self, checkpoint: Path) -> tuple[Work, float]:
        return restore(self._stages, checkpoint)

    def _spent(self, work: Work, seconds: float) -> list[str]:
        each = [self._spent_in(stage, work) for stage in ALPHAGO_STAGES]
        return list(dict.fromkeys(itertools.chain(*each))) if all(each) else []

    def _spent_in(self, stage: str, work: Work) -> list[str]:
        # The value network needs something to learn from, however small the budget.
        if not work.done[stage] or (stage == "self_play" and not work.train):
            return []
        share = self._shares[stage]
        return self.config.spent(work.done[stage] / share, work.spent[stage] / share)

    def _work(self, restored: Work | None, stack: ExitStack) -> Work:
        self._open_log(restored, stack)
        self.display.working_on("Preparing the games...")
        if restored:
            work, records = restored, Records.of(self.model, restored.moves, Counter(), "the run")
        else:
            work = jax.device_get(jax.jit(self._stages.first)(seed_halves(self.config.seed)))
            if not (found := self._records or find_records(self.model) or self._record()):
                return work
            records = found
            self.display.say(str(records))
            skipped = {f"skipped_{cause}": count for cause, count in records.skipped.items()}
            self._write(work, {"games": len(records.moves), **skipped})
            # The time that this took comes out of every stage's share.
            spent = {stage: share * self.seconds for stage, share in self._shares.items()}
            work = work._replace(moves=records.moves, spent=spent)
        self._stages.records = records
        for stage in ALPHAGO_STAGES:
            work = self._run_stage(stage, work)
        self._save(work.joined(), work.agent)
        if self.config.evaluation.episodes and not self._signals:
            self._try_search(work)
        return work

    def _record(self) -> Records | None:
        """Adds to the run's own file of games. None if a signal comes first."""
        path, go = self.folder.path / RECORDED, self.model.go
        wanted = self._last_step // STEPS_PER_RECORDED_GAME
        count = len(sgf.read(path, go.side)[0]) if path.exists() else 0
        deadline = RECORDING_SHARE * self._last_second
        self.display.say(f"GNU Go is recording games in {path}. Stronger ones teach more.")

        def keep(games: Match) -> None:
            self._checkpointer.follow()
            Scoresheet(self.folder.path / RECORDED, go, ("GNU Go", "GNU Go")).add(games)

        with suppress(Stopped):
            while not count or (count < wanted and self.seconds < deadline):
                seeds = np.random.default_rng((self.config.seed, count)).integers(1, 2**31, size=2)
                a, b = (gtp_player.GtpPlayer(f"{TEACHER} --seed {x}", self._env) for x in seeds)
                progress = self._watching(max(wanted, 1), count)
                seed = (self.config.seed, count)
                contest(self._table, (a, b), RECORDED_AT_ONCE, seed, progress, keep)
                count += RECORDED_AT_ONCE
            return Records.read(self.model, self.folder.path / RECORDED)
        return None

    def _run_stage(self, stage: str, work: Work) -> Work:
        share, lines, first = self._shares[stage], [], (work.steps, self.seconds)
        while not (self._signals or self._is_told_to_stop or self._spent_in(stage, work)):
            began, done, spent = self.seconds, int(work.done[stage]), float(work.spent[stage])
            used = done / self._last_step if self.config.steps else spent / self._last_second
            random = self._random(stage, done)
            work, steps, figures = getattr(self._stages, stage)(work, min(used / share, 1), random)
            lines.append({name: float(figure) for name, figure in figures.items()})
            if not all(map(math.isfinite, lines[-1].values())):
                raise RunError(f"{metrics.FAULTS['search']} (in the stage {stage})")
            work = work._replace(
                done=work.done | {stage: done + steps},
                spent=work.spent | {stage: spent + self.seconds - began},
            )
            speed = (work.steps - first[0]) / (self.seconds - first[1])
            self._show(work.steps, _named(stage, lines[-1]), speed)
            if work.steps % self.config.output.log_every < steps or self._spent_in(stage, work):
                means = {name: float(np.mean([x[name] for x in lines])) for name in lines[0]}
                self._write(work, _named(stage, means) | {"frames_per_second": round(speed, 1)})
                lines = []
            if self._spent_in(stage, work):
                figures = self._stages.figures(stage, work, self._random(stage, done + steps))
                self._write(work, _named(stage, figures))
                listed = (f"{name} {figure:.4g}" for name, figure in figures.items())
                self.display.say(f"{stage}: {', '.join(listed)}".replace("_", " "))
            if self._is_time_to_save:
                work = work.joined()
                self._save(work, work.agent)
        return work

    def _random(self, stage: str, done: int) -> np.random.Generator:
        return np.random.default_rng((self.config.seed, ALPHAGO_STAGES.index(stage), done))

    def _try_search(self, work: Work) -> None:
        self.display.working_on("Playing the search against its bare policy...")
        agent = self.agent.with_params(jax.device_put(work.agent))
        games, seed = self.config.evaluation.episodes, (self.config.seed, work.steps)
        progress = self._watching(games)
        with suppress(Stopped):
            result = against_bare_policy(self._table, agent, None, games, seed, progress)
            self._write(work, result.scores.metrics)
            self.display.say(f"search: against its bare policy, {result}")


def _named(stage: str, figures: Figures) -> Line:
    return {f"{stage}_{name}": figure for name, figure in figures.items()}
