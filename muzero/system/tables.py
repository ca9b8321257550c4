"""Prints rows of figures as a table."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from muzero.errors import printable

Row = dict[str, Any]


def print_table(title: str, rows: list[Row], *, stderr: bool = False) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    table = Table(*(name.replace("_", " ") for name in columns), title=Text(title))
    for row in rows:
        table.add_row(*(Text(cell(row.get(name))) for name in columns))
    console = Console(stderr=stderr)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else printable(str(value))
