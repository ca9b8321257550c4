"""Settings as they go into what is made for sharing: weights and the report."""

import re
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any

from muzero.config.settings import LEFT_OUT, Config
from muzero.config.trust import file_and_name, is_built_in


def shareable(config: Config) -> Config:
    """Without the author's paths, and without any text that was passed to their own code."""
    kwargs = {
        name: value if _is_public(config.env, value) else LEFT_OUT
        for name, value in config.environment.kwargs.items()
    }
    # A Windows path ends at either kind of slash.
    env, own = (
        PureWindowsPath(x).name if file_and_name(x) else x for x in (config.env, config.networks)
    )
    environment = replace(config.environment, kwargs=kwargs)
    return replace(config, env=env, networks=own, games="", start_from="", environment=environment)


def _is_public(env: str, value: Any) -> bool:
    """Text is so only if it is a plain word, such as a map's name, for a library's own code."""
    if isinstance(value, dict):
        return all(_is_public(env, each) for each in (*value, *value.values()))
    if isinstance(value, list | tuple):
        return all(_is_public(env, each) for each in value)
    if not isinstance(value, str):
        return True
    return bool(re.fullmatch(r"[\w-]*", value)) and _is_a_librarys(env)


def _is_a_librarys(env: str) -> bool:
    """Anyone can register an environment with Gymnasium."""
    kind, _, name = env.partition(":")
    if kind != "gymnasium" or not is_built_in(env):
        return is_built_in(env)
    import gymnasium

    entry = getattr(gymnasium.registry.get(name), "entry_point", None)
    return isinstance(entry, str) and entry.startswith("gymnasium.envs.")
