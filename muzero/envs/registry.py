"""Makes the environment that a name or a factory stands for.

Gymnasium and pgx are imported only when used: each takes a while, and pgx starts JAX's backend.
"""

import inspect
import sys
from dataclasses import replace
from functools import partial

from muzero.config import plugins, trust
from muzero.config.settings import FROM_PYTHON, LEFT_OUT, Config, Environment
from muzero.config.trust import FromFile
from muzero.devices.jax_settings import lenient
from muzero.envs.base import Env, Factory, Source
from muzero.envs.compiled import CompiledEnv
from muzero.envs.rules import NativeEnv, is_for_two
from muzero.envs.spaces import Spec
from muzero.envs.trial import require_fit_for_two
from muzero.errors import UsageError, describe


@lenient()
def make(source: Source, settings: Environment, *, kwargs_optional: bool = False) -> Env:
    """`source` must be the user's own choice, or trusted already.

    With `kwargs_optional`, a factory that has no parameters is called without them.
    """
    factory = _named(source, settings) if isinstance(source, str) else source
    if isinstance(factory, Env):
        return factory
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
        return _adapted(factory, replace(settings, history=settings.history or 1))
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Trying out {source} raised {describe(error)}") from error


def make_fitting(config: Config, spec: Spec, source: Source | None) -> Env:
    """For an agent of that `spec`. It has no cap on episodes, which is training's affair."""
    if source is None:
        raise UsageError(trust.refusal(config.env, "--env "))
    made = make(source, replace(config.environment, max_steps=0), kwargs_optional=True)
    if made.spec != spec:
        raise UsageError(f"The agent needs {spec}, but {source} has {made.spec}.")
    return made


def _adapted(factory: Factory, settings: Environment) -> Env:
    made = factory()
    for path, adapter in plugins.ADAPTERS.items():
        module, _, name = path.rpartition(".")
        if isinstance(made, getattr(sys.modules.get(module), name, ())):
            return plugins.load(adapter)(made, factory, settings)
    if not isinstance(made, NativeEnv):
        raise UsageError(
            f"env made a {type(made).__name__}, which is not a Gymnasium or pgx environment, "
            "nor a native one with num_actions, reset, step and observe."
        )
    if is_for_two(made):
        require_fit_for_two(made)
    return CompiledEnv(made, settings)


def _named(name: str, settings: Environment) -> Factory | Env:
    if trust.file_and_name(name):
        return FromFile(name)
    kind, rest = plugins.by_prefix(plugins.ENVIRONMENTS, name)
    if kind:
        trust.remember(name)
        return plugins.load(kind.maker)(rest, settings)
    if name.startswith(FROM_PYTHON):
        raise UsageError(
            f"The environment {name.removeprefix(FROM_PYTHON)} was given from Python. Pass it "
            "again as env=, or on the command line as file.py:NAME."
        )
    raise UsageError(
        f"Unknown environment {name!r}. Write gymnasium:ID, atari:GAME, minatar:GAME, pgx:GAME, "
        "maze:NAME or path/to/file.py:NAME, such as gymnasium:CartPole-v1."
    )
