"""The model that an algorithm plans in."""

from muzero.training.recognition import recognise
from muzero.envs.registry import Env
from muzero.envs.rules import Rules
from muzero.errors import UsageError
from muzero.algorithms.alphago.model import AlphaGoModel
from muzero.algorithms.dyna.model import DynaModel
from muzero.models.learned import LearnedModel
from muzero.models.networked import Networked
from muzero.models.rules import RulesModel
from muzero.networks.modules import Networks
from muzero.config.settings import Config
from muzero.envs.spaces import Spec


def model_for(
    config: Config, env: Env, networks: Networks | None = None, known: Spec | None = None
) -> DynaModel | Networked:
    """For training. A `known` spec says how an earlier agent read the same observations."""
    if known != env.spec:
        may_turn = not (networks and networks.representation)
        known = recognise(env, config.environment, may_turn=may_turn)
    assert known
    return make_model(config, known, env.rules, networks)


def make_model(
    config: Config, spec: Spec, rules: Rules | None, networks: Networks | None = None
) -> DynaModel | Networked:
    if config.is_dyna:
        if networks:
            raise UsageError("Dyna has no h, g and f, so leave networks= out.")
        return DynaModel(config, spec)
    if config.knows_rules:
        if spec.players == 1 or rules is None:
            raise UsageError(
                f"{config.algorithm} needs a game for two players, and {config.env} is for one. "
                "Choose a game such as pgx:connect_four, or algorithm=muzero."
            )
        kind = AlphaGoModel if config.algorithm == "alphago" else RulesModel
        return kind(config, spec, rules, networks)
    if spec.players == 2 and (config.network.value_prefix or not config.network.predict_discount):
        raise UsageError(
            "In a game for two, g must say whose turn it is and whose each reward is. Set "
            "network.predict_discount=true and network.value_prefix=false."
        )
    return LearnedModel(config, spec, networks)
