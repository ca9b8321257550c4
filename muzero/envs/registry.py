"""Makes the environment that a name or a factory stands for.

Gymnasium and pgx are imported only when used: each takes a while, and pgx starts JAX's backend.
"""

import importlib.util
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from muzero.envs.compiled import CompiledEnv, NativeEnv
from muzero.errors import UsageError, describe, suggest
from muzero.settings import Environment

if TYPE_CHECKING:
    from muzero.envs.hosted import HostedEnv

Env: TypeAlias = "CompiledEnv | HostedEnv"
Factory = Callable[[], Any]

FROM_PYTHON = "python:"  # Stands in a run's settings for a factory, which cannot be stored.


def make(source: str | Factory, settings: Environment) -> Env:
    factory = _factory(source, settings) if isinstance(source, str) else source
    if not callable(factory):
        raise UsageError("env must be a name, or a class or function that makes the environment.")
    try:
        env = factory()
        if _is_from("gymnasium", env):
            from muzero.envs.hosted import HostedEnv

            with closing(env):
                return HostedEnv(factory, env, settings.max_steps)
        if isinstance(env, NativeEnv):
            return CompiledEnv(env, settings)
        if _is_from("pgx", env):
            from muzero.envs.pgx_games import PgxEnv

            return CompiledEnv(PgxEnv(env), settings)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Trying out {source} raised {describe(error)}") from error
    raise UsageError(
        f"{source} made a {type(env).__name__}, which is not a Gymnasium or pgx environment, "
        "nor a native one with num_actions, reset, step and observe."
    )


def is_built_in(name: str) -> bool:
    """Whether making this environment imports nothing that the name itself chooses.

    A second colon would: Gymnasium imports the `module` of `module:Id`.
    """
    return name.count(":") == 1 and name.partition(":")[0] in ("gymnasium", "minatar", "pgx")


def _is_from(library: str, env: Any) -> bool:
    return isinstance(env, getattr(sys.modules.get(library), "Env", ()))


def _factory(name: str, settings: Environment) -> Factory:
    file, _, attribute = name.rpartition(":")
    if file.endswith(".py"):
        return _from_file(Path(file).expanduser(), attribute)
    kind, _, game = name.partition(":")
    if kind == "gymnasium":
        from muzero.envs.hosted import make_registered

        return partial(make_registered, game)
    if kind in ("minatar", "pgx"):
        from muzero.envs.pgx_games import MINATAR, make_game, make_minatar

        if kind == "pgx" and not game.startswith(MINATAR):
            return partial(make_game, game)
        return partial(make_minatar, game.removeprefix(MINATAR), settings.sticky_actions)
    if name.startswith(FROM_PYTHON):
        raise UsageError(
            f"The environment {game} was given from Python. Pass it again as env=, "
            "or on the command line as file.py:NAME."
        )
    raise UsageError(
        f"Unknown environment {name!r}. Write gymnasium:ID, minatar:GAME, pgx:GAME or "
        "path/to/file.py:NAME, such as gymnasium:CartPole-v1."
    )


def _from_file(path: Path, name: str) -> Factory:
    if not path.is_file():
        raise UsageError(
            f"The environment's file {path} does not exist. Name the right one as env."
        )
    spec = importlib.util.spec_from_file_location(f"muzero_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # So that it can import its neighbours.
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise UsageError(f"Importing {path} raised {describe(error)}") from error
    if not hasattr(module, name):
        public = [known for known in vars(module) if not known.startswith("_")]
        raise UsageError(f"{path} defines no {name!r}. {suggest(name, public)}")
    return getattr(module, name)
