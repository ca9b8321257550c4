"""Shows progress on standard error, as a bar or as plain lines, and prints tables."""

import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn
from rich.table import Table
from rich.text import Text

from muzero.errors import printable

Row = dict[str, Any]
SECONDS_PER_LINE = 5


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A run goes on when nobody is watching. Rich would exit."""
        self.quiet = True


class Display:
    def __init__(self, quiet: bool) -> None:
        self._console = _Console(
            stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False
        )
        self._bar = Progress(
            SpinnerColumn(),
            BarColumn(bar_width=16),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=1)
        self._last_line = -float("inf")
        if self._console.is_terminal:
            self._bar.start()

    def say(self, message: str) -> None:
        with suppress(OSError):
            self._console.print(printable(message), soft_wrap=True)

    def warn(self, message: str) -> None:
        """What even a quiet run has to say."""
        was_quiet, self._console.quiet = self._console.quiet, False
        self.say(message)
        self._console.quiet = was_quiet

    def working_on(self, activity: str) -> None:
        self._bar.update(self._task, description=printable(activity))
        if not self._console.is_terminal:
            self.say(activity)

    def training(
        self, done: float, step: int, figures: dict[str, float], speed: float, seconds_left: float
    ) -> None:
        shown = "".join(f"{name.replace('_', ' ')} {x:.4g}  " for name, x in figures.items())
        left = timedelta(seconds=round(min(seconds_left, 1e9)))
        self._progress(done, f"step {step:,}  {shown}{speed:,.0f} frames/s  {left} left")

    def playing(self, episodes: int, over: int, move: int) -> None:
        self._progress(over / episodes, f"{over:,} of {episodes:,} episodes over, at move {move:,}")

    def _progress(self, done: float, line: str) -> None:
        self._bar.update(self._task, completed=done, description=line)
        if not self._console.is_terminal and time.monotonic() > self._last_line + SECONDS_PER_LINE:
            self._last_line = time.monotonic()
            self.say(line)

    def close(self) -> None:
        if self._console.is_terminal:
            with suppress(OSError):
                self._bar.stop()


def print_table(title: str, rows: list[Row], *, stderr: bool = False) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    table = Table(*(name.replace("_", " ") for name in columns), title=Text(title))
    for row in rows:
        table.add_row(*(Text(cell(row.get(name))) for name in columns))
    console = Console(stderr=stderr)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else printable(str(value))
