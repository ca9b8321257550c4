"""The command line. Each command imports what it needs, so that `--help` is instant."""

import argparse
import ctypes
import io
import json
import os
import platform
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import muzero
from muzero import config
from muzero.errors import UsageError, exit_status, printable
from muzero.system.files import user_path
from muzero.config.settings import ATARI

CACHE_BYTES = 2**30
MALLOC_OPTIONS = {-8: 1, -3: 2**28, -1: 2**29}  # M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD
PLAYERS = "a run, a weights file, pretrained:NAME, random, rollout:N, uct:N or gtp:COMMAND"


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # What the locale cannot show is spelled out.
            stream.reconfigure(errors="backslashreplace")
    options = parse(arguments)
    return exit_status(lambda: options.command(options))


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    # argparse leaves over the settings that follow an option.
    options, rest = parser.parse_known_args(arguments)
    if any(not hasattr(options, "settings") or word.startswith("-") for word in rest):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.settings = [*getattr(options, "settings", ()), *rest]
    return options


class _Once(argparse.Action):
    """Stores an argument, where argparse would let a second one win without a word."""

    def __call__(self, parser: Any, options: Any, value: Any, option: str | None = None) -> None:
        if vars(options).setdefault("given", {}).setdefault(self.dest, value) != value:
            parser.error(f"{option} is given twice. Keep one.")
        setattr(options, self.dest, value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="muzero", description=muzero.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: object) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        added.set_defaults(command=function)
        added.register("action", None, _Once)
        return added

    def add_settings(added: argparse.ArgumentParser) -> None:
        added.add_argument("settings", nargs="*", default=(), metavar="key=value", help="overrides")

    def add_cluster(added: argparse.ArgumentParser) -> None:
        hosts = added.add_argument_group("several hosts, each given the same command")
        hosts.add_argument(
            "--cluster", action="store_true", help="let JAX detect Slurm or Cloud TPU"
        )
        hosts.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
        hosts.add_argument("--processes", type=int, metavar="N", help="how many there are")
        hosts.add_argument("--process", type=int, metavar="N", help="this one's number, from 0")

    train = command("train", _train)
    train.add_argument("config", metavar="CONFIG", help="a preset's name or a TOML file")
    add_settings(train)
    train.add_argument("--out", metavar="DIR", help="the run's folder (default: new, under runs/)")
    add_cluster(train)

    resume = command("resume", _resume)
    resume.add_argument("run", metavar="DIR", help="a run's folder")
    add_settings(resume)
    add_cluster(resume)

    def add_play_options(added: argparse.ArgumentParser) -> None:
        add_settings(added)
        added.add_argument("--env", help="where to play (default: where the agent was trained)")
        added.add_argument("--simulations", type=int, metavar="N", help="0 is the bare policy")
        added.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")

    evaluate = command("eval", _evaluate)
    evaluate.add_argument("agent", metavar="AGENT", help=PLAYERS)
    add_play_options(evaluate)
    evaluate.add_argument("--episodes", type=int, default=100, metavar="N", help="default: 100")
    evaluate.add_argument("--max-steps", type=int, metavar="N", help="the cap on an episode")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")

    match = command("match", _match)
    match.add_argument("players", nargs=2, metavar="PLAYER", help=PLAYERS)
    add_play_options(match)
    match.add_argument("--games", type=int, default=100, metavar="N", help="default: 100")
    match.add_argument("--sgf", metavar="FILE", help="Go: save the games in this new file")
    match.add_argument("--json", action="store_true", help="print one JSON object")

    play = command("play", _play)
    play.add_argument("player", metavar="PLAYER", help=PLAYERS)
    add_play_options(play)
    play.add_argument("--second", action="store_true", help="let the agent move first")
    play.add_argument(
        "--gif", type=user_path, metavar="FILE", help="record it, with policy and value"
    )
    play.add_argument(
        "--tree", type=user_path, metavar="FILE", help="draw a search: .png, .svg, .pdf"
    )
    play.add_argument("--moves", type=int, metavar="N", help="stop here, and draw the next search")

    report = command("report", _report)
    report.add_argument("runs", nargs="+", metavar="DIR", help="runs, or folders that hold some")
    report.add_argument("--out", default="report.html", metavar="FILE", help="default: report.html")
    report.add_argument(
        "--checks", type=int, default=2, metavar="N", help="models to test by playing (default: 2)"
    )
    report.add_argument(
        "--episodes", type=int, default=16, metavar="N", help="for each test (default: 16)"
    )
    report.add_argument(
        "--max-steps", type=int, default=1000, metavar="N", help="the cap on them (default: 1000)"
    )

    gtp = command("gtp", _gtp)
    gtp.add_argument("player", metavar="AGENT", help=PLAYERS.replace(" or gtp:COMMAND", ""))
    add_play_options(gtp)

    sweep = command("sweep", _sweep)
    sweep.add_argument(
        "settings", nargs="+", metavar="CONFIG|key=value", help="configs, and overrides for all"
    )
    sweep.add_argument(
        "--seeds", type=int, nargs="+", default=[1, 2, 3], metavar="N", help="default: 1 2 3"
    )
    sweep.add_argument("--out", default="runs/sweep", metavar="DIR", help="default: runs/sweep")
    sweep.add_argument("--jobs", type=int, default=1, metavar="N", help="runs at once (default: 1)")
    sweep.add_argument("--together", action="store_true", help="a config's seeds share one device")
    sweep.add_argument("--json", action="store_true", help="print one JSON object")

    presets = command("presets", _presets)
    presets.add_argument("name", nargs="?", metavar="NAME", help="the preset to print")
    return parser


def _train(options: argparse.Namespace) -> None:
    """Train an agent."""
    overrides = config.parse_overrides(options.settings)
    settings = config.read(options.config, overrides)  # Reports a typo before JAX is imported.
    _keep_scratch_memory(settings.env)
    _join_or_cache(options)
    muzero.train(options.config, overrides, out=options.out)


def _resume(options: argparse.Namespace) -> None:
    """Go on with a run from its last checkpoint."""
    from muzero.storage.folder import RunFolder

    folder = RunFolder(options.run)
    folder.require_run()
    _keep_scratch_memory(folder.read_config().env)
    _join_or_cache(options)
    muzero.resume(options.run, config.parse_overrides(options.settings))


def _evaluate(options: argparse.Namespace) -> None:
    """Score an agent over whole episodes."""
    _cache_compilations()
    with redirect_stdout(sys.stderr):  # An environment may print.
        scores = muzero.evaluate(
            options.agent,
            options.env,
            episodes=options.episodes,
            simulations=options.simulations,
            seed=options.seed,
            max_steps=options.max_steps,
            overrides=_overrides(options),
            quiet=False,
        )
    names = ("mean", "stderr", "returns", "capped", "human_normalised", "distinct")
    figures = {name: value for name in names if (value := getattr(scores, name)) is not None}
    print(json.dumps(figures) if options.json else scores)


def _match(options: argparse.Namespace) -> None:
    """Play two players against each other, and give the first one's results."""
    _cache_compilations()
    with redirect_stdout(sys.stderr):
        result = muzero.match(
            options.players[0],
            options.players[1],
            options.env,
            games=options.games,
            simulations=options.simulations,
            seed=options.seed,
            sgf=options.sgf,
            overrides=_overrides(options),
            quiet=False,
        )
    names: tuple[str, ...] = ("wins", "draws", "losses", "elo", "elo_interval", "distinct_games")
    names += ("capped", "forfeits", "disputes")
    print(json.dumps({name: getattr(result, name) for name in names}) if options.json else result)


def _play(options: argparse.Namespace) -> None:
    """Watch an agent, or play against it in a game for two."""
    from muzero.viz.watching import play

    _cache_compilations()
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Gymnasium draws off screen, with pygame.
    names = ("simulations", "seed", "second", "gif", "tree", "moves")
    play(
        options.player,
        options.env,
        overrides=_overrides(options),
        **{name: getattr(options, name) for name in names},
    )


def _report(options: argparse.Namespace) -> None:
    """Write one offline HTML page about runs."""
    if options.checks:
        _cache_compilations()
    names = ("checks", "episodes", "max_steps")
    muzero.report(
        options.runs, options.out, quiet=False, **{name: getattr(options, name) for name in names}
    )
    print(printable(f"Wrote {options.out}"))


def _gtp(options: argparse.Namespace) -> None:
    """Be a Go engine on standard input and output."""
    from muzero.go.gtp import Engine

    _cache_compilations()
    engine = Engine(
        options.player,
        options.env,
        options.simulations,
        options.seed,
        overrides=_overrides(options),
    )
    for reply in engine.serve(line.decode(errors="replace") for line in sys.stdin.buffer):
        print(reply, end="", flush=True)


def _sweep(options: argparse.Namespace) -> None:
    """Train several configs and seeds, skip what is done, and print their scores."""
    from muzero.training.sweep import sweep
    from muzero.system.tables import print_table

    overrides = config.parse_overrides(word for word in options.settings if "=" in word)
    if "seed" in overrides:
        raise UsageError("A sweep takes its seeds from --seeds, not from seed=.")
    sources = [word for word in options.settings if "=" not in word]
    configs = {Path(source).stem: config.read(source, overrides) for source in sources}
    if not sources or len(configs) < len(sources):
        raise UsageError("Name one or more presets or TOML files, each with a different name.")
    if options.together:
        _cache_compilations()
    rows = sweep(configs, options.seeds, Path(options.out), options.jobs, options.together)
    if options.json:
        print(json.dumps({"rows": rows}))
    else:
        print_table("Final scores, with 95% intervals over seeds", rows)


def _presets(options: argparse.Namespace) -> None:
    """List the presets and shipped agents, or print one preset in full."""
    if options.name:
        # TOML is UTF-8 in any locale.
        text = config.to_toml(config.read(options.name))
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        return
    print("Presets:")
    for name in config.preset_names():
        heading = (config.PRESETS / f"{name}.toml").read_text(encoding="utf-8").partition("\n")[0]
        print(f"  {name:24}{heading.removeprefix('# ')}")
    print(
        "Shipped agents:", *(f"  pretrained:{name}" for name in config.pretrained_names()), sep="\n"
    )


def _overrides(options: argparse.Namespace) -> dict[str, Any]:
    """For a trained agent."""
    overrides = config.parse_overrides(options.settings)
    for key in overrides.keys() & {"seed", "env"}:
        raise UsageError(f"{key}= is for training. Write --{key} {overrides[key]}.")
    return overrides


def _join_or_cache(options: argparse.Namespace) -> None:
    """Only the first process would fill a cache, and XLA may wait for all to compile."""
    given = (options.coordinator, options.processes, options.process)
    if options.cluster or given != (None, None, None):
        from muzero.devices import cluster

        cluster.join(*given)
    else:
        _cache_compilations()


def _keep_scratch_memory(env: str) -> None:
    """An update on Atari's frames needs more scratch memory than glibc keeps between calls.

    Faulting it in anew each time takes a quarter of a run. This must come before JAX's threads.
    """
    if env.startswith(ATARI) and platform.libc_ver()[0] == "glibc":
        for option, value in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def _cache_compilations() -> None:
    """Lets a second launch skip compilation, unless the user has set JAX's cache up already."""
    import jax
    from platformdirs import user_cache_path

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("muzero") / "jax"))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
