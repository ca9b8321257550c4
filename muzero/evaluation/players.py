"""The players that a name stands for, and the game that they meet in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from muzero.agent import Agent
from muzero.agent_env import fitting
from muzero.envs import registry
from muzero.envs.compiled import CompiledEnv
from muzero.errors import UsageError
from muzero.evaluation.table import Boards, Player, RandomPlayer
from muzero.loading import load
from muzero.settings import Environment
from muzero.types import Decision, Params

Entrant = Agent | str | Path


class AgentPlayer(Player):
    """Plays by `params` if given. All players of one agent share its compiled search."""

    def __init__(
        self, agent: Agent, simulations: int | None = None, params: Params | None = None
    ) -> None:
        self._agent, self._params = agent, params or agent.params
        self._simulations = agent.budget(simulations)
        self.decision: Decision | None = None  # The latest.

    def move(self, key: Any, boards: Boards, turn: np.ndarray) -> Any:
        seen = boards.timestep
        position = self._agent.model.position(seen.observation, boards.episodes.state)
        self.decision = self._agent.compiled_decide(
            self._params, key, position, seen.legal, self._simulations
        )
        return self.decision.action


def seat(
    entrants: Sequence[Entrant], env: str | registry.Factory | None, simulations: int | None
) -> tuple[CompiledEnv, list[Player]]:
    """The game, by default that of the first agent among them, and a player for each."""
    loaded = [
        each if isinstance(each, Agent) or each == "random" else load(each, env=env)
        for each in entrants
    ]
    agents = [each for each in loaded if isinstance(each, Agent)]
    if agents:
        env = env or next((agent.env for agent in agents if agent.env), None)
        game = [fitting(agent, env) for agent in reversed(agents)][-1]
    elif env:
        game = registry.make(env, Environment())
    else:
        raise UsageError("No player is an agent, so name the game: --env pgx:connect_four.")
    if game.spec.players != 2 or not isinstance(game, CompiledEnv):
        raise UsageError(f"{env} is not a game for two. `muzero eval` scores an agent in it.")
    return game, [
        AgentPlayer(each, simulations) if isinstance(each, Agent) else RandomPlayer(game)
        for each in loaded
    ]
