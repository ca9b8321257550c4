"""The commands `train`, `resume`, `sweep` and `presets`."""

import ctypes
import json
import platform
import sys
from argparse import Namespace
from pathlib import Path

import muzero
from muzero import config
from muzero.cli.shared import Commands, add_command, cache_compilations
from muzero.config import plugins
from muzero.errors import UsageError

MALLOC_OPTIONS = {-8: 1, -3: 2**28, -1: 2**29}  # M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD


def add_commands(commands: Commands) -> None:
    train = add_command(commands, "train", _train, ("CONFIG", "a preset's name or a TOML file"))
    train("--out", metavar="DIR", help="the run's folder (default: new, under runs/)")
    for add in (train, add_command(commands, "resume", _resume, ("DIR", "a run's folder"))):
        add("--cluster", action="store_true", help="several hosts: detect Slurm or Cloud TPU")
        add("--coordinator", metavar="HOST:PORT", help="several hosts: where process 0 listens")
        add("--processes", type=int, metavar="N", help="how many there are")
        add("--process", type=int, metavar="N", help="this one's number, from 0")

    add = add_command(commands, "sweep", _sweep)
    add("settings", nargs="+", metavar="CONFIG|key=value", help="configs, and overrides for all")
    add("--seeds", type=int, nargs="+", default=[1, 2, 3], metavar="N", help="default: 1 2 3")
    add("--out", default="runs/sweep", metavar="DIR", help="default: runs/sweep")
    add("--jobs", type=int, default=1, metavar="N", help="runs at once (default: 1)")
    add("--together", action="store_true", help="a config's seeds share one device")
    add("--json", action="store_true", help="print one JSON object")

    add = add_command(commands, "presets", _presets)
    add("name", nargs="?", metavar="NAME", help="the preset to print")


def _train(options: Namespace) -> None:
    """Train an agent."""
    overrides = config.parse_overrides(options.settings)
    _set_up(options, config.read(options.config, overrides).env)  # A typo shows before JAX loads.
    muzero.train(options.config, overrides, out=options.out)


def _resume(options: Namespace) -> None:
    """Go on with a run from its last checkpoint."""
    from muzero.storage.folder import RunFolder

    folder = RunFolder(options.dir)
    folder.require_run()
    _set_up(options, folder.read_config().env)
    muzero.resume(options.dir, config.parse_overrides(options.settings))


def _sweep(options: Namespace) -> None:
    """Train several configs and seeds, skip what is done, and print their scores."""
    from muzero.system.display import print_table
    from muzero.training.sweep import sweep

    overrides = config.parse_overrides(word for word in options.settings if "=" in word)
    if "seed" in overrides:
        raise UsageError("A sweep takes its seeds from --seeds, not from seed=.")
    sources = [word for word in options.settings if "=" not in word]
    configs = {Path(source).stem: config.read(source, overrides) for source in sources}
    if not sources or len(configs) < len(sources):
        raise UsageError("Name one or more presets or TOML files, each with a different name.")
    if options.together:
        cache_compilations()
    typed = {Path(source).stem: config.typed(source, overrides) for source in sources}
    rows = sweep(configs, options.seeds, Path(options.out), options.jobs, options.together, typed)
    if options.json:
        print(json.dumps({"rows": rows}))
    else:
        print_table("Final scores, with 95% intervals over seeds", rows)


def _presets(options: Namespace) -> None:
    """List the presets and shipped agents, or print one preset in full."""
    if options.name:
        text = config.to_toml(config.read(options.name))
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))  # UTF-8 in any locale.
        return
    print("Presets:")
    for name in config.preset_names():
        heading = (config.PRESETS / f"{name}.toml").read_text(encoding="utf-8").partition("\n")[0]
        print(f"  {name:24}{heading.removeprefix('# ')}")
    print("Shipped agents:", *(f"  pretrained:{x}" for x in config.pretrained_names()), sep="\n")


def _set_up(options: Namespace, env: str) -> None:
    """What must come before any other use of JAX."""
    kind, _ = plugins.by_prefix(plugins.ENVIRONMENTS, env)
    # An update on pixels needs more scratch memory than glibc keeps between calls, and faulting
    # it in anew each time takes a quarter of a run.
    if kind and kind.pixels and platform.libc_ver()[0] == "glibc":
        for option, value in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
    given = (options.coordinator, options.processes, options.process)
    if options.cluster or given != (None, None, None):
        from muzero.devices import cluster

        cluster.join(*given)  # Only the first would fill a cache, and XLA may wait for all.
    else:
        cache_compilations()
