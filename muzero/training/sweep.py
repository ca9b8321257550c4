"""Trains several configs and seeds, and sums up their scores."""

import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from scipy.special import stdtrit

from muzero import config as configs
from muzero.config.settings import Config
from muzero.errors import Interrupted, RunError, UsageError, printable
from muzero.storage.folder import RunFolder
from muzero.storage.metrics import final_score, read_metrics
from muzero.system import portable
from muzero.system.display import Row
from muzero.system.signals import deferred_signals

LOG = "sweep.log"
HUMAN = "eval_human_normalised"
ALWAYS_USED = {"env", "algorithm", "steps", "minutes", "discount"}


def sweep(
    named: Mapping[str, Config],
    seeds: Sequence[int],
    out: Path,
    jobs: int = 1,
    together: bool = False,
    typed: Mapping[str, Collection[str]] | None = None,
) -> list[Row]:
    """One row for each config. Finished runs under `out` are kept, and unfinished ones resumed.

    `typed` has for each config the keys that the user wrote.
    """
    if jobs < 1:
        raise UsageError(f"jobs must be at least 1, not {jobs}.")
    if together and jobs > 1:
        raise UsageError("Choose --jobs or --together, not both.")
    seeds = [configs.check("seed", seed) for seed in dict.fromkeys(seeds)]
    runs = [
        (run_folder(out, name, seed), replace(config, seed=seed))
        for seed in seeds
        for name, config in named.items()
    ]
    runs = [(folder, _checked(folder, config)) for folder, config in runs]
    waiting = [(folder, config) for folder, config in runs if not _is_done(folder, config)]
    for name, keys in (typed or {}).items() if waiting else ():
        _name_unused(name, named[name], keys)
    print(f"{len(runs) - len(waiting)} of {len(runs)} runs are done already.", file=sys.stderr)
    if together:
        _train_together(waiting)
    else:
        _train_all(waiting, jobs)
    return [_summarise(name, [run_folder(out, name, seed) for seed in seeds]) for name in named]


def run_folder(out: Path, name: str, seed: int) -> RunFolder:
    return RunFolder(out / name / f"seed-{seed}")


def interval(scores: Sequence[float]) -> float | None:
    """Half the width of Student's 95% interval for the mean."""
    if len(scores) < 2:
        return None
    return float(stdtrit(len(scores) - 1, 0.975) * np.std(scores, ddof=1) / len(scores) ** 0.5)


def _checked(folder: RunFolder, config: Config) -> Config:
    """A run that an earlier release began keeps the way in which it reads observations."""
    if not config.evaluation.episodes:
        raise UsageError("A sweep compares final scores, so evaluation.episodes cannot be 0.")
    if not folder.config.exists():
        folder.require_unused()
        return config
    stored = folder.read_config()
    for key in configs.differences(stored, config):
        if key != "environment.recognise" or stored.environment.recognise:
            raise UsageError(f"{folder.path} holds a run with another {key}. Choose another --out.")
    return stored


def _name_unused(name: str, config: Config, typed: Collection[str]) -> None:
    """In a process of its own, as this one must leave the accelerators to the runs."""
    if set(typed) - ALWAYS_USED:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for remark in pool.submit(_remarks, config, list(typed)).result():
                print(printable(f"{name}: {remark}"), file=sys.stderr)


def _remarks(config: Config, typed: Collection[str]) -> list[str]:
    from muzero.training import assembly, unused

    return unused.remarks(typed, *assembly.model_and_env(config, assembly.NO_PARTS, None))


def _is_done(folder: RunFolder, config: Config) -> bool:
    rows = read_metrics(folder.metrics)
    is_scored = final_score(rows) is not None
    return is_scored and bool(config.spent(rows[-1]["step"], rows[-1]["seconds"]))


def _train_all(waiting: list[tuple[RunFolder, Config]], jobs: int) -> None:
    running: dict[int, tuple[RunFolder, subprocess.Popen]] = {}
    with deferred_signals() as signals:
        try:
            while (waiting or running) and not signals:
                for slot in range(jobs):
                    if slot in running and running[slot][1].poll() is not None:
                        _report(*running.pop(slot))
                    if slot not in running and waiting:
                        folder, config = waiting.pop(0)
                        running[slot] = folder, _launch(folder, config, slot, jobs)
                time.sleep(0.1)
        finally:
            for _, process in running.values():
                portable.ask_to_stop(process)  # It saves.
            for _, process in running.values():
                process.wait()
    if signals:
        raise Interrupted("Stopped and saved. The same command goes on.", signals[0])


def _train_together(waiting: list[tuple[RunFolder, Config]]) -> None:
    from muzero.training.run import prepare_together, resume_together

    groups: dict[Path, list[tuple[RunFolder, Config]]] = {}
    for folder, config in waiting:
        groups.setdefault(folder.path.parent, []).append((folder, config))
    for runs in groups.values():
        prepare_together(runs[0][1], len(runs))  # Refuses any config before the first one trains.
    for runs in groups.values():
        for folder, config in runs:
            _announce(folder, config)
        resume_together([folder for folder, _ in runs])


def _announce(folder: RunFolder, config: Config) -> None:
    with folder.locked():
        folder.write_config(config)
    print(printable(f"Training {folder.path}"), file=sys.stderr)


def _launch(folder: RunFolder, config: Config, slot: int, jobs: int) -> subprocess.Popen:
    _announce(folder, config)
    with (folder.path / LOG).open("ab") as log:
        command = [sys.executable, "-m", "muzero", "resume", str(folder.path.resolve())]
        command += [f"{key}={getattr(config, key)}" for key in configs.CODE]  # The user named them.
        process = subprocess.Popen(command, stdout=log, stderr=log, **portable.stoppable())
    # Runs side by side are faster on cores of their own. macOS cannot assign cores.
    with suppress(AttributeError):
        cores = psutil.Process().cpu_affinity()
        psutil.Process(process.pid).cpu_affinity(cores[slot::jobs] or cores)
    return process


def _report(folder: RunFolder, process: subprocess.Popen) -> None:
    if process.returncode:
        log = (folder.path / LOG).read_text("utf-8", "replace").strip()
        cause = log.rpartition("\n")[2].removeprefix("muzero: ")
        raise (UsageError if process.returncode == 2 else RunError)(f"{folder.path}: {cause}")


def _summarise(name: str, folders: list[RunFolder]) -> Row:
    for folder in folders:
        if not folder.metrics.exists():
            raise RunError(f"{folder.path} was moved while it trained. Its {LOG} says where to.")
    finals = [read_metrics(folder.metrics)[-1] for folder in folders]
    scores = [row["eval_return"] for row in finals]
    human = [row[HUMAN] for row in finals if HUMAN in row]
    return {
        "config": name,
        "mean": statistics.fmean(scores),
        **({"human_normalised": statistics.fmean(human)} if human else {}),
        "interval": interval(scores),
        "scores": scores,
        "capped_episodes": sum(row["eval_capped"] for row in finals),
        "longest_seconds": max(row["seconds"] for row in finals),
    }
