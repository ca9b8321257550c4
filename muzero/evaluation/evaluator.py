"""Plays whole episodes for their raw scores.

Every episode that begins is played to its end. Taking the first to finish would favour short ones.
"""

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from jax import Array

from muzero.agent import Agent
from muzero.agent_env import fitting
from muzero.config import check
from muzero.system.display import Display
from muzero.envs import registry
from muzero.envs.compiled import CompiledEnv
from muzero.envs.faults import raise_first
from muzero.errors import UsageError
from muzero.evaluation.matches import contest
from muzero.evaluation.players import Entrant, as_agent, names_an_agent, seat
from muzero.evaluation.episodes import LANES, CompiledRound, HostedRound
from muzero.evaluation.scores import Scores
from muzero.evaluation.table import Table
from muzero.devices.jax_settings import lenient
from muzero.devices.keys import key_from
from muzero.config.settings import ATARI, ATARI_FRAMES
from muzero.types import Params, Timestep

LONGEST_QUEUE = 2**14  # Episodes in one round of a compiled environment.
_EVALUATION = 1  # Sets these seeds apart from training's.


class Evaluator:
    """Plays `episodes` episodes with any parameters of one agent, and compiles only once."""

    def __init__(
        self,
        agent: Agent,
        env: registry.Env,
        name: str,
        episodes: int,
        simulations: int | None = None,
        max_steps: int | None = None,
    ) -> None:
        settings, budget = agent.config.environment, agent.budget(simulations)
        self._name, self._episodes = name, episodes
        self._max_steps = max_steps or agent.config.step_cap
        if name.startswith(ATARI):  # A game that ALE cut off would not be counted as capped.
            self._max_steps = min(self._max_steps, ATARI_FRAMES // settings.frame_skip)
        at_once = min(settings.count, LANES) if settings.workers else LANES
        at_once = LONGEST_QUEUE if isinstance(env, CompiledEnv) else at_once
        self._rounds = -(-episodes // at_once)
        count = -(-episodes // max(self._rounds, 1))

        def policy(params: Params, key: Array, seen: Timestep) -> Array:
            decision = agent.decide(params, key, seen.observation, seen.legal, budget)
            return decision.action - env.spec.first_action

        self._round = (
            CompiledRound(env.settled(), policy, count, self._max_steps)
            if isinstance(env, CompiledEnv)
            else HostedRound(env, policy, count, self._max_steps)
        )

    def compile(self, params: Params) -> None:
        """Does ahead of time what the first `play` would. Only the parameters' shapes are read."""
        self._round.compile(params)

    def play(
        self,
        params: Params,
        seed: tuple[int, int],
        display: Display,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Scores | None:
        """None if it was told to stop."""
        returns: list[float] = []
        capped: list[bool] = []
        traces: list[int] = []
        for number in range(self._rounds):
            key = key_from(*seed, number, _EVALUATION)
            with closing(self._round.play(params, key)) as stages:
                for games in stages:
                    if should_stop():
                        return None
                    raise_first(games.faults)
                    if not games.playing.any():
                        break
                    over = len(returns) + int(np.sum(~np.asarray(games.playing)))
                    display.playing(self._episodes, min(over, self._episodes), int(games.steps))
            returns += np.asarray(games.score).tolist()
            capped += np.asarray(games.capped).tolist()
            traces += [] if games.traces is None else games.traces.tolist()
        # ALE has few ways to begin, and without sticky actions each leads to one game.
        distinct = len(set(traces[: self._episodes])) if self._name.startswith(ATARI) else None
        return Scores(
            returns[: self._episodes], sum(capped[: self._episodes]), self._name, distinct
        )


@lenient()
def evaluate(
    agent: Entrant,
    env: str | registry.Factory | None = None,
    *,
    episodes: int = 100,
    simulations: int | None = None,
    seed: int = 0,
    max_steps: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = True,
) -> Scores:
    """Plays the agent's best moves in `env`, by default the environment that it was trained in.

    It may be any player that `match` takes. In a game for two it plays against random moves, from
    each seat in turn. `overrides` are as for `load`.
    """
    if episodes < 1:
        raise UsageError(f"episodes must be at least 1, not {episodes}.")
    episodes, seed = check("evaluation.episodes", episodes, "episodes"), check("seed", seed)
    if max_steps is not None:
        max_steps = check("evaluation.max_steps", max_steps, "max_steps")
    with closing(Display(quiet)) as display:
        if names_an_agent(agent):
            agent = as_agent(agent, env, overrides=overrides)
            if agent.model.spec.players == 1:
                name, made = str(env or agent.env), fitting(agent, env)
                evaluator = Evaluator(agent, made, name, episodes, simulations, max_steps)
                scores = evaluator.play(agent.params, (seed, 0), display)
                assert scores
                return scores
        game, (player, other) = seat(
            [agent, "random"], env, simulations, for_two=False, overrides=overrides
        )
        table = Table(game, max_steps or player.step_cap)
        games = contest(
            table, (player, other), episodes, (seed,), partial(display.playing, episodes)
        )
        return games.scores
