"""How every benchmark reports: a table for people on stderr, JSON for programs on stdout."""

import json

from muzero.system.display import Row, print_table

__all__ = ["Row", "show"]


def show(title: str, rows: list[Row]) -> None:
    print_table(title, rows, stderr=True)
    print(json.dumps({"benchmark": title, "rows": rows}), flush=True)
