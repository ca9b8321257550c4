"""The players that a name stands for, and the game that they meet in."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from muzero import config
from muzero.agent import Agent
from muzero.config import Overrides, plugins
from muzero.envs import registry
from muzero.envs.base import Boards, Source
from muzero.envs.compiled import CompiledEnv
from muzero.errors import UsageError
from muzero.evaluation.kept import KeptTrees
from muzero.evaluation.planners import Order, Planner
from muzero.evaluation.table import Player, RandomPlayer
from muzero.types import Moves, Params, PyTree

LEAST_SIMULATIONS = 16  # Fewer are not worth compiling beside the bare policy.
Entrant = Agent | str | Path


class AgentPlayer(Player):
    """Plays by `params` if given. All players of one agent share its compiled search."""

    def __init__(
        self, agent: Agent, simulations: int | None = None, params: Params | None = None
    ) -> None:
        self._agent, self._params = agent, params or agent.params
        self._simulations, self.step_cap = agent.budget(simulations), agent.config.step_cap

    def move(self, key: np.ndarray, boards: Boards, turn: np.ndarray) -> Moves:
        self.decision = self._agent.compiled_decide(
            self._params, key, self._position(boards), boards.timestep.legal, self._simulations
        )
        return self.decision.action

    def cheaper(self, factor: int) -> Player | None:
        if not self._simulations:
            return None
        fewer = self._simulations // factor
        return player_for(self._agent, fewer if fewer >= LEAST_SIMULATIONS else 0)

    def _position(self, boards: Boards) -> PyTree:
        return self._agent.model.position(boards.timestep.observation, boards.episodes.state)


class TreeKeeper(AgentPlayer):
    """Each search adds to what the last one found below the moves made since."""

    most_at_once = 16

    def __init__(self, agent: Agent, simulations: int | None = None) -> None:
        super().__init__(agent, simulations)
        self._kept, self._root = KeptTrees(self._simulations), jax.jit(agent.model.root)

    def begin(self) -> None:
        self._kept.forget()

    def observe(self, actions: np.ndarray) -> None:
        self._kept.follow(actions)

    def move(self, key: np.ndarray, boards: Boards, turn: np.ndarray) -> Moves:
        position, legal = self._position(boards), boards.timestep.legal
        if self._kept.trees is None:
            self._kept.plant(self._root(self._params, position))
        self.decision, trees = self._agent.compiled_think(
            self._params, key, position, legal, self._simulations, subtree=self._kept.trees
        )
        self._kept.note(trees, turn)
        return self.decision.action


def player_for(agent: Agent, simulations: int | None = None) -> AgentPlayer:
    keeps = agent.model.keeps_its_tree and agent.config.search.kind == "puct"
    return (TreeKeeper if keeps and agent.budget(simulations) else AgentPlayer)(agent, simulations)


def is_external(entrant: Entrant) -> bool:
    return bool(plugins.by_prefix(plugins.PLAYERS, entrant)[0])


def names_an_agent(entrant: Entrant) -> bool:
    return entrant != "random" and not is_external(entrant) and not Order.read(entrant)


def as_agent(
    source: Entrant, env: Source | None, overrides: Overrides | None = None, alone: bool = True
) -> Agent:
    if isinstance(source, Agent):
        if overrides and alone:
            raise UsageError("overrides are for an agent that is named. Give them to muzero.load.")
        return source
    # The accelerator benchmark evaluates without the packages that this needs.
    from muzero.storage.loading import load, load_among_others

    return (load if alone else load_among_others)(source, overrides, env=env)


def seat(
    entrants: Sequence[Entrant],
    env: Source | None,
    simulations: int | None,
    *,
    for_two: bool,
    overrides: Overrides | None = None,
) -> tuple[CompiledEnv, list[Player]]:
    """The game, by default that of the first agent among them, and a player for each.

    `overrides` change each agent that is loaded or, if there is no agent, the game.
    """
    orders = [Order.read(each) for each in entrants]
    sources = [
        order.options.agent if order else each if names_an_agent(each) else None
        for each, order in zip(entrants, orders, strict=True)
    ]
    alone = sum(map(bool, sources)) == 1 or all(isinstance(x, Agent) for x in sources)
    agents = [as_agent(each, env, overrides, alone) if each else None for each in sources]
    env = env or next((agent.env for agent in agents if agent and agent.env), None)
    games = [agent.make_env(env) for agent in agents if agent]
    if not (games or env):
        raise UsageError("No player is an agent, so name the game: --env pgx:connect_four.")
    game, *_ = games or [registry.make(env or "", config.build(overrides or {}).environment)]
    if for_two and game.spec.players != 2:
        raise UsageError(f"{env} is not a game for two. `muzero eval` scores a player in it.")
    if not isinstance(game, CompiledEnv):
        raise UsageError(f"{entrants[0]} plays only in environments written in JAX, unlike {env}.")

    def player(entrant: Entrant, order: Order | None, agent: Agent | None) -> Player:
        outside, rest = plugins.by_prefix(plugins.PLAYERS, entrant)
        if outside:
            return plugins.load(outside)(rest, game)
        if order:
            return Planner(order, game, agent)
        return player_for(agent, simulations) if agent else RandomPlayer(game)

    return game, list(map(player, entrants, orders, agents, strict=True))
