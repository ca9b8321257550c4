"""Makes the environment that a name or a factory stands for.

Gymnasium and pgx are imported only when used: each takes a while, and pgx starts JAX's backend.
"""

import inspect
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from muzero.config import trust
from muzero.envs.compiled import CompiledEnv
from muzero.envs.mazes import Maze
from muzero.envs.rules import NativeEnv, is_for_two
from muzero.envs.trial import require_fit_for_two
from muzero.config.user_files import FromFile
from muzero.errors import UsageError, describe
from muzero.devices.jax_settings import lenient
from muzero.config.settings import ATARI, FROM_PYTHON, LEFT_OUT, Environment

if TYPE_CHECKING:
    from muzero.envs.hosted import HostedEnv

type Env = CompiledEnv | HostedEnv
type Factory = Callable[..., Any]

# Roughly the least memory that one instance on the host takes.
BYTES_IN_PROCESS, BYTES_OF_A_WORKER, BYTES_OF_ATARI = 10**4, 3 * 10**7, 10**6


@lenient()
def make(source: str | Factory, settings: Environment, *, kwargs_optional: bool = False) -> Env:
    """`source` must be the user's own choice, or trusted already.

    With `kwargs_optional`, a factory that has no parameters is called without them.
    """
    settings = settings.resolved_for(source)
    if isinstance(source, str) and source.startswith(ATARI):
        return _atari(source.removeprefix(ATARI), settings)
    factory = _factory(source, settings) if isinstance(source, str) else source
    if not callable(factory):
        raise UsageError("env must be a name, or a class or function that makes the environment.")
    if settings.kwargs and (not kwargs_optional or inspect.signature(factory).parameters):
        if missing := [name for name, value in settings.kwargs.items() if value == LEFT_OUT]:
            raise UsageError(
                "Weights are made for sharing, so they leave out text that was passed to the "
                "environment. Give it again, on the command line or among load's overrides: "
                + " ".join(f"environment.kwargs.{name}=..." for name in missing)
            )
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


def _gymnasium(factory: Factory, sample: Any, settings: Environment) -> HostedEnv:
    from muzero.envs.gymnasium_envs import try_out, vectorise
    from muzero.envs.hosted import HostedEnv, layout_of

    with closing(sample):
        layout_of(sample.observation_space)  # Refuses a space before the trial stumbles on it.
        try_out(sample)
    space, size = sample.observation_space, BYTES_OF_A_WORKER * settings.workers + BYTES_IN_PROCESS
    batches = partial(vectorise, factory, space, settings)
    return HostedEnv(batches, space, sample.action_space, settings, may_mask=True, bytes_each=size)


def _atari(game: str, settings: Environment) -> HostedEnv:
    from muzero.envs.atari import Atari
    from muzero.envs.hosted import HostedEnv

    if settings.kwargs:
        raise UsageError("Atari takes no environment.kwargs. Its options are settings.")
    with closing(Atari(game, settings, 1)) as sample:
        spaces = sample.single_observation_space, sample.single_action_space
    batches = partial(Atari, game, settings)
    return HostedEnv(batches, *spaces, settings, may_mask=False, bytes_each=BYTES_OF_ATARI)


def _is_from(library: str, env: Any) -> bool:
    return isinstance(env, getattr(sys.modules.get(library), "Env", ()))


def _factory(name: str, settings: Environment) -> Factory:
    if parts := trust.file_and_name(name):
        factory = FromFile(*parts)
        trust.remember(name)
        return factory
    kind, _, game = name.partition(":")
    if kind == "gymnasium":
        from muzero.envs.gymnasium_envs import make_registered

        trust.remember(name)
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
