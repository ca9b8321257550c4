"""The commands `eval`, `match`, `play`, `gtp` and `report`."""

import json
import os
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from typing import Any

import muzero
from muzero import config
from muzero.cli.shared import Commands, add_command, cache_compilations
from muzero.errors import UsageError, printable
from muzero.system.files import user_path

PLAYERS = "a run, a weights file, pretrained:NAME, random, rollout:N, uct:N or gtp:COMMAND"


def add_commands(commands: Commands) -> None:
    evaluate = add_command(commands, "eval", _evaluate, ("AGENT", PLAYERS))
    match = add_command(commands, "match", _match, ("A", PLAYERS), ("B", "another such player"))
    play = add_command(commands, "play", _play, ("AGENT", PLAYERS))
    gtp = add_command(commands, "gtp", _gtp, ("AGENT", PLAYERS.removesuffix(" or gtp:COMMAND")))
    for add in (evaluate, match, play, gtp):
        add("--env", help="where to play (default: where the agent was trained)")
        add("--simulations", type=int, metavar="N", help="0 is the bare policy")
        add("--seed", type=int, default=0, metavar="N", help="default: 0")
    evaluate("--episodes", type=int, default=100, metavar="N", help="default: 100")
    evaluate("--max-steps", type=int, metavar="N", help="the cap on an episode")
    match("--games", type=int, default=100, metavar="N", help="default: 100")
    match("--sgf", metavar="FILE", help="Go: save the games in this new file")
    for add in (evaluate, match):
        add("--json", action="store_true", help="print one JSON object")
    play("--second", action="store_true", help="let the agent move first")
    play("--gif", type=user_path, metavar="FILE", help="record it, with policy and value")
    play("--tree", type=user_path, metavar="FILE", help="draw a search: .png, .svg, .pdf")
    play("--moves", type=int, metavar="N", help="stop here, and draw the next search")

    add = add_command(commands, "report", _report)
    add(
        "settings", nargs="+", metavar="DIR", help="runs, or folders of them; networks=file.py:NAME"
    )
    add("--out", default="report.html", metavar="FILE", help="default: report.html")
    add("--checks", type=int, default=2, metavar="N", help="models to test by playing (default: 2)")
    add("--episodes", type=int, default=16, metavar="N", help="for each test (default: 16)")
    add("--max-steps", type=int, default=1000, metavar="N", help="the cap on them (default: 1000)")


def _evaluate(options: Namespace) -> None:
    """Score an agent over whole episodes."""
    given = _for_playing(options, "episodes", "max_steps")
    with redirect_stdout(sys.stderr):  # An environment may print.
        scores = muzero.evaluate(options.agent, quiet=False, **given)
    names = ("mean", "stderr", "returns", "capped", "human_normalised", "distinct")
    figures = {name: value for name in names if (value := getattr(scores, name)) is not None}
    print(json.dumps(figures) if options.json else scores)


def _match(options: Namespace) -> None:
    """Play two players against each other, and give the first one's results."""
    given = _for_playing(options, "games", "sgf")
    with redirect_stdout(sys.stderr):
        result = muzero.match(options.a, options.b, quiet=False, **given)
    names: tuple[str, ...] = ("wins", "draws", "losses", "elo", "elo_interval", "distinct_games")
    names += ("capped", "forfeits", "disputes")
    print(json.dumps({name: getattr(result, name) for name in names}) if options.json else result)


def _play(options: Namespace) -> None:
    """Watch an agent, or play against it in a game for two."""
    from muzero.viz.watching import play

    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Gymnasium draws off screen, with pygame.
    play(options.agent, **_for_playing(options, "second", "gif", "tree", "moves"))


def _gtp(options: Namespace) -> None:
    """Be a Go engine on standard input and output."""
    from muzero.go.gtp import Engine

    engine = Engine(options.agent, **_for_playing(options))
    for reply in engine.serve(line.decode(errors="replace") for line in sys.stdin.buffer):
        print(reply, end="", flush=True)


def _report(options: Namespace) -> None:
    """Write one offline HTML page about runs."""
    if options.checks:
        cache_compilations()
    named = [word for word in options.settings if word.startswith("networks=")]
    given = {name: getattr(options, name) for name in ("checks", "episodes", "max_steps")}
    runs = [word for word in options.settings if word not in named]
    muzero.report(runs, options.out, quiet=False, **given, **config.parse_overrides(named))
    print(printable(f"Wrote {options.out}"))


def _for_playing(options: Namespace, *names: str) -> dict[str, Any]:
    """The options that all of these commands take, and those named."""
    overrides = config.parse_overrides(options.settings)
    for key in overrides.keys() & {"seed", "env"}:
        raise UsageError(f"{key}= is for training. Write --{key} {overrides[key]}.")
    cache_compilations()
    given = {name: getattr(options, name) for name in ("env", "simulations", "seed", *names)}
    return given | {"overrides": overrides}
