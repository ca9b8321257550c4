"""Names the settings that a user has typed, but that have no effect on their run."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from fnmatch import fnmatch

import jax

from muzero.config import plugins
from muzero.devices.keys import abstract_key
from muzero.envs.base import Env
from muzero.models.base import Model
from muzero.networks.families import OwnNetworks, own_networks
from muzero.training.algorithm import algorithm_of

READ_BY_ALL = (
    "env algorithm seed steps minutes devices discount environment.* evaluation.* output.*"
)
BODIES = "latent hidden layers channels line glimpse glimpse_objects latent_norm prefix_memory"
PUCT = "search.pb_c_* search.dirichlet_* search.temperatures"


def remarks(
    typed: Collection[str], model: Model, env: Env, own: OwnNetworks | None = None
) -> list[str]:
    reasons = {
        key: why for keys, why in reversed([*_unused(typed, model, env, own)]) for key in keys
    }
    return [f"{key} has no effect on this run: {reasons[key]}." for key in typed if key in reasons]


def is_read(key: str, patterns: str) -> bool:
    """A pattern that begins with a minus takes keys out again."""
    matching = [x for x in f"{READ_BY_ALL} {patterns}".split() if fnmatch(key, x.removeprefix("-"))]
    return bool(matching) and not matching[-1].startswith("-")


def _unused(
    typed: Collection[str], model: Model, env: Env, own: OwnNetworks | None
) -> Iterator[tuple[list[str], str]]:
    config, fields = model.config, jax.tree.leaves(model.spec.observation)
    network, search, settings = config.network, config.search, algorithm_of(config).settings
    yield [key for key in typed if not is_read(key, settings)], "its algorithm does not read it"

    kind, _ = plugins.by_prefix(plugins.ENVIRONMENTS, config.env)
    special = {name for each in plugins.ENVIRONMENTS.values() for name in each.settings.split()}
    others = " ".join(
        f"environment.{x}" for x in special - set(kind.settings.split() if kind else ())
    )
    has_symmetries = env.spec.players == 2 and hasattr(env.rules and env.rules.env, "symmetries")
    bins = max(network.value_bins, network.reward_bins if model.unroll else 1)
    for patterns, has_effect, why in (
        (others, False, "its kind of environment does not read it"),
        ("environment.workers", not (env.rules or (kind and kind.pixels)), "it is for Gymnasium"),
        ("environment.channels", any(x.is_flags for x in fields), "it sees no board"),
        (
            "search.random_opening search.decided evaluation.rivals",
            env.spec.players == 2,
            "it has one player",
        ),
        ("loss.symmetries", has_symmetries, "its game lists no symmetries"),
        ("loss.shift", any(x.plane for x in fields), "it sees no images"),
        ("loss.intensity", any(x.plane and x.pixels for x in fields), "it sees no pixels"),
        ("network.standardise", any(x.varies for x in fields), "it sees only categories and flags"),
        (
            "loss.unroll loss.gradient_scale loss.reward loss.discount loss.consistency "
            "network.reward_bins network.predict_discount network.value_prefix network.projector",
            model.unroll,
            "it learns no dynamics",
        ),
        ("loss.discount", network.predict_discount, "network.predict_discount is off"),
        ("network.projector", config.loss.consistency, "loss.consistency is 0"),
        ("network.support", bins > 1, "its heads have no bins"),
        (PUCT, search.kind == "puct", "search.kind is not puct"),
        (
            "search.considered search.value_scale",
            search.kind == "gumbel",
            "search.kind is not gumbel",
        ),
        ("search.dirichlet_alpha", search.dirichlet_fraction, "search.dirichlet_fraction is 0"),
        ("replay.importance", config.replay.priority, "replay.priority is 0"),
        (
            "optimizer.smallest_matrix",
            config.optimizer.kind == "muon",
            "optimizer.kind is not muon",
        ),
        (
            "optimizer.*_rate optimizer.weight_decay optimizer.max_gradient",
            config.optimizer.kind != "custom",
            "it has your own optimiser",
        ),
        (
            "evaluation.every evaluation.max_steps",
            config.evaluation.episodes,
            "it is not evaluated",
        ),
        *model.conditions(),
    ):
        if not has_effect:
            yield [key for key in typed if any(fnmatch(key, x) for x in patterns.split())], why

    if asked := [name for name in BODIES.split() if f"network.{name}" in typed]:
        read = _read_by_networks(model, own)
        yield [f"network.{x}" for x in asked if x not in read], "none of its networks reads it"


def _read_by_networks(model: Model, own: OwnNetworks | None) -> set[str]:
    """Found by making them once more, with settings that note what is asked of them."""
    read: set[str] = set()

    class Watched:
        def __getattr__(self, name: str) -> object:
            read.add(name)
            return getattr(model.config.network, name)

    config = replace(model.config, network=Watched())  # type: ignore[arg-type]
    again = type(model)(config, model.spec, model.rules, own_networks(config, model.spec, own))
    jax.eval_shape(again.init, abstract_key())
    return read
