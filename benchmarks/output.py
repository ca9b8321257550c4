"""How every benchmark reports: a table for people on stderr, JSON for programs on stdout."""

import json
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

Row = dict[str, Any]


def show(title: str, rows: list[Row]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    table = Table(*(name.replace("_", " ") for name in columns), title=Text(title))
    for row in rows:
        table.add_row(*(Text(_cell(row.get(name, ""))) for name in columns))
    Console(stderr=True, width=160).print(table)
    print(json.dumps({"benchmark": title, "rows": rows}), flush=True)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value)
