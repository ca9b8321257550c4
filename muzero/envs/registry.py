"""Makes the environment that a name or a factory stands for.

Gymnasium and pgx are imported only when used: each takes a while, and pgx starts JAX's backend.
"""

import inspect
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from muzero.envs.compiled import CompiledEnv
from muzero.envs.mazes import Maze
from muzero.envs.rules import NativeEnv, is_for_two
from muzero.envs.trial import require_fit_for_two
from muzero.envs.user_files import FromFile
from muzero.errors import UsageError, describe
from muzero.settings import ATARI, Environment

if TYPE_CHECKING:
    from muzero.envs.hosted import HostedEnv

Env: TypeAlias = "CompiledEnv | HostedEnv"
Factory = Callable[..., Any]

BUILT_IN = ("gymnasium", "atari", "minatar", "pgx", "maze")
FROM_PYTHON = "python:"  # Stands in a run's settings for a factory, which cannot be stored.


def make(source: str | Factory, settings: Environment, *, kwargs_optional: bool = False) -> Env:
    """With `kwargs_optional`, a factory that has no parameters is called without them."""
    settings = settings.resolved_for(source)
    if isinstance(source, str) and source.startswith(ATARI):
        return _atari(source.removeprefix(ATARI), settings)
    factory = _factory(source, settings) if isinstance(source, str) else source
    if not callable(factory):
        raise UsageError("env must be a name, or a class or function that makes the environment.")
    if settings.kwargs and (not kwargs_optional or inspect.signature(factory).parameters):
        factory = partial(factory, **settings.kwargs)
    try:
        env = factory()
        if _is_from("gymnasium", env):
            return _gymnasium(factory, env, settings)
        if isinstance(env, NativeEnv):
            if is_for_two(env):
                require_fit_for_two(env)
            return CompiledEnv(env, settings)
        if _is_from("pgx", env):
            from muzero.envs.pgx_games import adapt

            return CompiledEnv(adapt(env), settings)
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
    return name.count(":") == 1 and name.partition(":")[0] in BUILT_IN


def _gymnasium(factory: Factory, sample: Any, settings: Environment) -> "HostedEnv":
    from muzero.envs.gymnasium_envs import try_out, vectorise
    from muzero.envs.hosted import HostedEnv, layout_of

    with closing(sample):
        layout_of(sample.observation_space)  # Refuses a space before the trial stumbles on it.
        try_out(sample)
    spaces = sample.observation_space, sample.action_space
    return HostedEnv(partial(vectorise, factory, settings), *spaces, settings, may_mask=True)


def _atari(game: str, settings: Environment) -> "HostedEnv":
    from muzero.envs.atari import Atari
    from muzero.envs.hosted import HostedEnv

    if settings.kwargs:
        raise UsageError("Atari takes no environment.kwargs. Its options are settings.")
    with closing(Atari(game, settings, 1)) as sample:
        spaces = sample.single_observation_space, sample.single_action_space
    return HostedEnv(partial(Atari, game, settings), *spaces, settings, may_mask=False)


def _is_from(library: str, env: Any) -> bool:
    return isinstance(env, getattr(sys.modules.get(library), "Env", ()))


def _factory(name: str, settings: Environment) -> Factory:
    file, _, attribute = name.rpartition(":")
    if file.endswith(".py"):
        return FromFile(Path(file).expanduser(), attribute)
    kind, _, game = name.partition(":")
    if kind == "gymnasium":
        from muzero.envs.gymnasium_envs import make_registered

        return partial(make_registered, game)
    if kind == "maze":
        return partial(Maze, game)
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
        f"Unknown environment {name!r}. Write gymnasium:ID, atari:GAME, minatar:GAME, pgx:GAME, "
        "maze:NAME or path/to/file.py:NAME, such as gymnasium:CartPole-v1."
    )
