"""What the names in settings stand for. Each is imported when it is first used.

A new algorithm, kind of environment, family of networks or kind of player is one more line here.
"""

from importlib import import_module
from typing import Any, NamedTuple

ALGORITHMS = {
    "muzero": "algorithms.muzero:MUZERO",
    "alphazero": "algorithms.alphazero:ALPHAZERO",
    "alphago_zero": "algorithms.alphago_zero:ALPHAGO_ZERO",
    "alphago": "algorithms.alphago:ALPHAGO",
    "dyna_q": "algorithms.dyna:DYNA_Q",
    "dyna_q_plus": "algorithms.dyna:DYNA_Q_PLUS",
}
NETWORKS = {
    "auto": "networks.families:auto",
    "residual": "networks.families:residual",
    "go": "go.networks:family",
    "custom": "networks.families:flat",
}
PLAYERS = {"gtp:": "go.gtp_player:GtpPlayer"}
RECORDS = "go.scoresheet:Scoresheet"  # What saves the games of a match.


class EnvKind(NamedTuple):
    maker: str  # Of the rest of the name and the settings. It gives a factory or an `Env`.
    settings: str = ""  # Those of `environment` that only some kinds read.
    pixels: bool = False


_MINATAR = EnvKind("envs.pgx_games:minatar", "sticky_actions")
ENVIRONMENTS = {
    "gymnasium:": EnvKind("envs.gymnasium_envs:registered"),
    "atari:": EnvKind(
        "envs.atari:make",
        "sticky_actions frame_skip max_pool frame_size crop_top crop_bottom grey noops life_loss",
        pixels=True,
    ),
    "minatar:": _MINATAR,
    "pgx:minatar-": _MINATAR,
    "pgx:go_": EnvKind("go.rules:named"),
    "pgx:": EnvKind("envs.pgx_games:named"),
    "maze:": EnvKind("envs.mazes:named"),
}
# By the class of what a factory makes.
ADAPTERS = {
    "gymnasium.Env": "envs.hosted:adapt",
    "pgx.go.Go": "go.rules:adapt",
    "pgx.Env": "envs.pgx_games:adapt",
}


def load(target: str) -> Any:
    module, _, name = target.partition(":")
    return getattr(import_module(f"muzero.{module}"), name)


def by_prefix[T](table: dict[str, T], name: object) -> tuple[T | None, str]:
    """The first entry that begins the name, if it is text, and the rest of the name."""
    for prefix, entry in table.items():
        if isinstance(name, str) and name.startswith(prefix):
            return entry, name.removeprefix(prefix)
    return None, ""
