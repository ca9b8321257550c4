"""What the commands have in common."""

from argparse import Action, ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable

CACHE_BYTES = 2**30
type Commands = _SubParsersAction[ArgumentParser]


class _Once(Action):
    """Stores an argument, where argparse would let a second one win without a word."""

    def __call__(
        self, parser: ArgumentParser, options: Namespace, value: object, option: str | None = None
    ) -> None:
        if vars(options).setdefault("given", {}).setdefault(self.dest, value) != value:
            parser.error(f"{option} is given twice. Keep one.")
        setattr(options, self.dest, value)


def add_command(
    commands: Commands, name: str, run: Callable[[Namespace], None], *first: tuple[str, str]
) -> Callable[..., Action]:
    """Gives its `add_argument`. If it has `first` arguments, by name and help, overrides follow."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(command=run)
    parser.register("action", None, _Once)
    for argument, meaning in first:
        parser.add_argument(argument.lower(), metavar=argument, help=meaning)
    if first:
        parser.add_argument(
            "settings", nargs="*", default=(), metavar="key=value", help="overrides"
        )
    return parser.add_argument


def cache_compilations() -> None:
    """Lets a second launch skip compilation, unless the user has set JAX's cache up already."""
    import jax
    from platformdirs import user_cache_path

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("muzero") / "jax"))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
