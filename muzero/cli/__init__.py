"""The command line. Each command imports what it needs, so that `--help` is instant."""

import argparse
import io
import sys
from collections.abc import Sequence

import muzero
from muzero.cli import playing, training
from muzero.errors import exit_status


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # What the locale cannot show is spelled out.
            stream.reconfigure(errors="backslashreplace")
    options = parse(arguments)
    return exit_status(lambda: options.command(options))


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="muzero", description=muzero.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    training.add_commands(commands)
    playing.add_commands(commands)
    # argparse leaves over the settings that follow an option.
    options, rest = parser.parse_known_args(arguments)
    if any(not hasattr(options, "settings") or word.startswith("-") for word in rest):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.settings = [*getattr(options, "settings", ()), *rest]
    return options
