"""Scores an agent, or any other player, over whole episodes."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import jax
import numpy as np
from jax import Array

from muzero.agent import Agent
from muzero.config import Overrides, check
from muzero.devices.jax_settings import lenient
from muzero.devices.keys import abstract_key
from muzero.envs.base import Env, Source
from muzero.errors import UsageError
from muzero.evaluation.episodes import EpisodeLoop, Lanes
from muzero.evaluation.matches import contest
from muzero.evaluation.players import Entrant, as_agent, names_an_agent, seat
from muzero.evaluation.scores import Scores
from muzero.evaluation.table import Table
from muzero.system.display import Display
from muzero.types import Key, Params, Timestep

LANES = 128
EVALUATION = 1  # Sets these seeds apart from training's.


class Evaluator:
    """Plays `episodes` episodes with any parameters of one agent, and compiles only once."""

    def __init__(
        self,
        agent: Agent,
        env: Env,
        episodes: int,
        simulations: int | None = None,
        max_steps: int | None = None,
    ) -> None:
        settings, budget = agent.config.environment, agent.budget(simulations)
        self._env, self._episodes = env.settled(), episodes
        most = min(settings.count, LANES) if settings.workers else LANES
        self._lanes = -(-episodes // -(-episodes // most)) if episodes else 1

        @jax.jit
        def choose(params: Params, key: Key, seen: Timestep) -> Array:
            key = jax.random.fold_in(key, 1)  # The environment has the key itself.
            return agent.think(params, key, seen.observation, seen.legal, budget)[0].action

        def policy(params: Params, key: Key, now: Lanes) -> Array:
            actions = choose(params, key, now.boards.timestep)
            return actions if env.rules else jax.device_get(actions)

        # An episode that the environment cut off would not be counted as capped.
        cap = min(max_steps or agent.config.step_cap, env.step_limit)
        self._choose, self._loop = choose, EpisodeLoop(self._env, policy, cap, is_pure=True)

    def compile(self, params: Params) -> None:
        """Does ahead of time what the first `play` would. Only the parameters' shapes are read."""
        key, env, lanes = abstract_key(), self._env, self._lanes
        if env.rules:
            self._loop.compile(params, key, jax.eval_shape(lambda x: env.reset(x, lanes), key))
        else:
            self._choose.lower(params, key, jax.eval_shape(lambda: env.blank(lanes))).compile()

    def play(
        self, params: Params, seed: tuple[int, int], progress: Callable[[int, int], None]
    ) -> Scores:
        """`progress` hears how many episodes are over, and how long the longest of the rest is."""
        played = self._loop.play(params, self._episodes, (*seed, EVALUATION), lanes=self._lanes)
        with closing(played):
            for now, outcomes, over in played:  # noqa: B007
                progress(over, max(int(np.max(now.lengths)), 1))
        distinct = len(np.unique(outcomes.traces)) if self._env.repeats_games else None
        returns, capped = outcomes.returns.tolist(), int(outcomes.capped.sum())
        return Scores(returns, capped, self._env.baselines, distinct)


@lenient()
def evaluate(
    agent: Entrant,
    env: Source | None = None,
    *,
    episodes: int = 100,
    simulations: int | None = None,
    seed: int = 0,
    max_steps: int | None = None,
    overrides: Overrides | None = None,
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
        progress = partial(display.playing, episodes)
        if names_an_agent(agent):
            agent, overrides = as_agent(agent, env, overrides), None
            if agent.model.spec.players == 1:
                evaluator = Evaluator(agent, agent.make_env(env), episodes, simulations, max_steps)
                return evaluator.play(agent.params, (seed, 0), progress)
        game, (a, b) = seat([agent, "random"], env, simulations, for_two=False, overrides=overrides)
        table = Table(game, max_steps or a.step_cap)
        return contest(table, (a, b), episodes, (seed,), progress).scores
