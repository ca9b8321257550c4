"""The bodies of h, g and f that `network.kind` names, and a user's own in their place."""

import inspect
from collections.abc import Callable

import flax.linen as nn

from muzero.config import plugins
from muzero.config.settings import FROM_PYTHON, Config, Network
from muzero.config.trust import imported
from muzero.envs.spaces import Spec
from muzero.errors import UsageError, describe
from muzero.networks.boards import BoardDynamics, BoardFeatures, Planes
from muzero.networks.bodies import MLP, Encoder, Residual
from muzero.networks.maps import MapDynamics, MapEncoder, MapFeatures
from muzero.networks.modules import Networks

type OwnNetworks = Networks | Callable[..., Networks] | str


def auto(settings: Network, spec: Spec) -> Networks:
    if spec.is_board:
        return Networks(Planes(), BoardDynamics(settings), BoardFeatures(settings))
    return flat(settings, spec)


def flat(settings: Network, spec: Spec) -> Networks:
    h = Encoder(settings, spec.history)
    return Networks(h, Residual(settings), MLP(settings.hidden, settings.layers))


def residual(settings: Network, spec: Spec) -> Networks:
    h = MapEncoder(settings, spec.history)
    return Networks(h, MapDynamics(settings), MapFeatures(settings))


def completed(own: Networks, settings: Network, spec: Spec) -> list[nn.Module]:
    """With the family's bodies wherever the user has given none."""
    built_in = plugins.load(plugins.NETWORKS[settings.kind])(settings, spec)
    return [ours or theirs for ours, theirs in zip(own, built_in, strict=True)]


def own_networks(config: Config, spec: Spec, given: OwnNetworks | None) -> Networks:
    """Those from Python, or else from the file that the settings name. There may be none."""
    if given is None and config.networks.startswith(FROM_PYTHON):
        raise UsageError(
            "This agent's networks were given from Python. Pass them again as networks=, or on "
            "the command line as networks=file.py:NAME."
        )
    if not (source := given or config.networks):
        return Networks()
    found = imported(source, "networks") if isinstance(source, str) else source
    if callable(found) and not isinstance(found, nn.Module):
        wanted = inspect.signature(found).parameters
        known = {"settings": config.network, "spec": spec}
        try:
            found = found(**{name: value for name, value in known.items() if name in wanted})
        except Exception as error:
            raise UsageError(f"Making the networks raised {describe(error)}") from error
    if not (isinstance(found, Networks) and all(isinstance(x, nn.Module | None) for x in found)):
        raise UsageError(
            "networks must be a muzero.Networks of Flax Linen modules, such as "
            "Networks(prediction=Mine()), or a function that returns one."
        )
    return found
