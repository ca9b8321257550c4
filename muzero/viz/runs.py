"""Reads runs, groups those that differ only in their seeds, and averages their curves."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from muzero import config as configs
from muzero.config.sharing import shareable
from muzero.errors import UsageError
from muzero.storage.folder import RunFolder
from muzero.storage.metrics import read_metrics
from muzero.training.sweep import interval

MOST_RUNS = 1000
MOST_LINES, LEAST_LINES = 50_000, 1000  # Longer logs are thinned: in all, and for one run.
POINTS = 100


class Run(NamedTuple):
    folder: RunFolder
    settings: dict[str, Any]
    rows: list[dict[str, Any]]

    def series(self, x: str, y: str) -> np.ndarray:
        """[2, at most POINTS]: the means of runs of lines that have both figures."""
        pairs = [(row[x], row[y]) for row in self.rows if isinstance(row.get(y), int | float)]
        found = np.array(pairs, float).reshape(-1, 2)
        found = found[np.isfinite(found).all(1)]
        starts = np.unique(np.arange(POINTS) * len(found) // POINTS)[: len(found)]
        return (np.add.reduceat(found, starts) / np.diff([*starts, len(found)])[:, None]).T


class Curve(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    half_width: np.ndarray  # Of the 95% interval over seeds; 0 with one.


class Group(NamedTuple):
    name: str
    runs: list[Run]

    def curve(self, x: str, y: str) -> Curve | None:
        """Where all seeds have figures, so that its course does not jump when one of them ends."""
        series = [each for run in self.runs if (each := run.series(x, y)).size]
        if not series:
            return None
        start, end = max(each[0, 0] for each in series), min(each[0, -1] for each in series)
        grid = np.linspace(start, end, min(each.shape[1] for each in series) if start < end else 1)
        grid = series[0][0] if len(series) == 1 else grid
        values = np.array([np.interp(grid, *each) for each in series])
        half_width = np.array([interval(at) or 0 for at in values.T.tolist()])
        return Curve(grid, values.mean(0), half_width)


def read_groups(paths: Sequence[str | Path], say: Callable[[str], None] = print) -> list[Group]:
    """A folder that is no run stands for all the runs below it."""
    folders: dict[Path, None] = {}
    for path in paths:
        if not (found := _runs_in(RunFolder(path))):
            raise UsageError(f"{path} is not a run folder, and has none below it.")
        folders |= dict.fromkeys(found)
    if len(folders) > MOST_RUNS:
        raise UsageError(f"These are {len(folders):,} runs, and a report takes {MOST_RUNS:,}.")
    alike: dict[tuple[str, int], list[Run]] = {}
    copies, unread = Counter[str](), []
    for path in folders:
        folder = RunFolder(path)
        try:
            config = folder.read_config()
        except UsageError as error:
            unread.append(error)
            continue
        rows = read_metrics(folder.metrics, max(MOST_LINES // len(folders), LEAST_LINES))
        # Runs with the same seed too differ in what Python gave them, or are repeats.
        copies[repr(config)] += 1
        kind = (repr(replace(config, seed=0)), copies[repr(config)])
        settings = configs.flatten(asdict(shareable(config)))
        alike.setdefault(kind, []).append(Run(folder, settings, rows))
    if not alike:
        raise unread[0]
    for fault in unread:
        say(f"A run is left out: {fault}")
    return list(map(Group, _names(list(alike.values())), alike.values(), strict=True))


def _runs_in(folder: RunFolder) -> list[Path]:
    """One that has not begun has no metrics, but neither has a project with its own config."""
    logs = [folder.metrics] if folder.metrics.is_file() else folder.path.rglob(folder.metrics.name)
    paths = sorted(log.parent for log in logs) or [folder.path]
    return [path.resolve() for path in paths if RunFolder(path).config.is_file()]


def _names(groups: list[list[Run]]) -> list[str]:
    """The shortest endings of their paths that tell them apart, as a page may be shared."""
    paths = [runs[0].folder.path for runs in groups]
    parts = [(path.parent if path.name.startswith("seed-") else path).parts for path in paths]
    if len(set(parts)) < len(parts):
        parts = [path.parts for path in paths]
    length = next(
        n for n in range(1, 1 + max(map(len, parts))) if len({p[-n:] for p in parts}) == len(parts)
    )
    return ["/".join(each[-length:]) for each in parts]
