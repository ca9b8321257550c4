"""Reads a value as people type it on a command line: as TOML, as Python, or as plain text."""

import ast
import re
import tomllib
import warnings
from contextlib import suppress
from datetime import date, time
from typing import Any

from muzero.errors import UsageError

LONGEST = 100_000  # Characters.
CONSTANTS = {"true": True, "false": False, "none": None, "null": None}
SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


def as_setting(text: str, kind: object) -> Any:
    """For a setting of a known type, which settles what would otherwise be unclear."""
    if kind is str:
        return _parsed(text) if text[:1] in ("'", '"') else text
    if kind is bool and text.strip().lower() in SWITCHES:
        return SWITCHES[text.strip().lower()]
    return _parsed(text)


def as_argument(key: str, text: str) -> Any:
    """For a user's own code, which could take text or any other type."""
    word = text.strip().lower()
    value = _parsed(text)
    if word in SWITCHES:
        other = str(SWITCHES[word]).lower()
    elif word in ("none", "null", "nil") and text != "None":
        other = "None"
    elif re.fullmatch(r"[+-]?0\d+", word):
        other = str(int(word))
    elif re.fullmatch(r"(([+-]?[\d.]+|true|false|none)(, ?|$)){2,}", word):
        other = f"[{text}] for a list, or a number without commas"
    elif value is text and word[:1] in ("[", "(", "{"):
        other = 'a list such as [1, "a"] or a table such as {a = 1}'
    else:
        return value
    raise UsageError(
        f"{key}={text[:80]} could be text or not. Write {other}; or, for text, "
        f"'{key}=\"{text[:80]}\"'."
    )


def _parsed(text: str) -> Any:
    """The text itself, if it is nothing else."""
    if len(text) > LONGEST:
        raise UsageError(f"A value may have {LONGEST:,} characters, and one has {len(text):,}.")
    word = text.strip()
    if word.lower() in CONSTANTS:
        return CONSTANTS[word.lower()]
    for number in (int, float):
        with suppress(ValueError):
            return number(word)
    with suppress(ValueError, RecursionError):
        # The brackets keep a `#` from passing for a comment.
        (table,) = tomllib.loads(f"value = [{word}]").values()
        (value,) = table
        return text if isinstance(value, date | time) or word.endswith(",") else value
    if word[:1] in ("[", "(", "{"):
        with (
            suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return ast.literal_eval(_Constants().visit(ast.parse(word, mode="eval")))
    return text


class _Constants(ast.NodeTransformer):
    """Lets Python's syntax hold `true`, `FALSE` and `null`."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(CONSTANTS[node.id.lower()]) if node.id.lower() in CONSTANTS else node
