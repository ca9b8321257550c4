"""Plays whole episodes for their raw scores.

Each environment plays exactly one episode. Taking the first few to finish would favour short ones.
"""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from muzero.agent import Agent
from muzero.config import check
from muzero.envs import registry
from muzero.envs.compiled import CompiledEnv
from muzero.errors import RunError, UsageError
from muzero.settings import MAX_STEPS
from muzero.types import Params, Timestep

MOST_AT_ONCE = 128
STEPS_PER_CALL = 64
_EVALUATION = 1  # Sets these seeds apart from training's.


@dataclass(frozen=True)
class Scores:
    returns: list[float]
    capped: int  # Episodes cut off by the step cap. Their returns so far are counted.

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def stderr(self) -> float:
        count = len(self.returns)
        return float(np.std(self.returns, ddof=1) / np.sqrt(count)) if count > 1 else 0.0

    def __str__(self) -> str:
        cut = f", {self.capped} of them cut off by the step cap" if self.capped else ""
        return f"return {self.mean:.4g} ± {self.stderr:.2g} over {len(self.returns)} episodes{cut}"


class _Games(NamedTuple):
    """A batch of episodes under way. Its arrays are NumPy's or JAX's, as the environment's are."""

    timestep: Timestep
    steps: Any
    score: Any
    playing: Any
    cut_off: Any  # Whether the latest step left the episode unfinished.

    def after(self, timestep: Timestep) -> "_Games":
        score = self.score + timestep.reward * self.playing
        cut_off = self.playing & (timestep.discount != 0)
        return _Games(timestep, self.steps + 1, score, self.playing & ~timestep.final, cut_off)


class Evaluator:
    """Plays `episodes` episodes with any parameters of one agent, and compiles only once."""

    def __init__(
        self,
        agent: Agent,
        env: registry.Env,
        episodes: int,
        simulations: int | None = None,
        max_steps: int | None = None,
    ) -> None:
        config = agent.config
        self._agent, self._env, self._episodes = agent, env, episodes
        self._simulations = agent.budget(simulations)
        self._max_steps = max_steps or min(
            config.evaluation.max_steps, config.environment.max_steps or MAX_STEPS
        )
        self._rounds = -(-episodes // MOST_AT_ONCE)
        self._count = -(-episodes // max(self._rounds, 1))
        if isinstance(env, CompiledEnv):
            self._reset = jax.jit(lambda key: env.reset(key, self._count))
        self._choose, self._advance = jax.jit(self._choose_actions), jax.jit(self._compiled_steps)

    def compile(self, params: Params) -> None:
        """Does ahead of time what the first `play` would. Only the parameters' shapes are read."""
        key = jax.ShapeDtypeStruct((2,), np.uint32)
        if isinstance(self._env, CompiledEnv):
            episodes, timestep = self._reset.lower(key).compile().out_info
            self._advance.lower(params, key, episodes, self._begin(timestep)).compile()
        else:
            self._choose.lower(params, key, self._begin(self._env.blank(self._count))).compile()

    def play(
        self, params: Params, seed: tuple[int, int], should_stop: Callable[[], bool] = lambda: False
    ) -> Scores | None:
        """None if it was told to stop."""
        play_round = self._compiled if isinstance(self._env, CompiledEnv) else self._hosted
        returns, capped = [], []
        for number in range(self._rounds):
            entropy = (*seed, number, _EVALUATION)
            key = np.random.SeedSequence(entropy).generate_state(2)
            with closing(play_round(params, key, entropy)) as stages:
                for games in stages:
                    if should_stop():
                        return None
                    if not self._goes_on(games):
                        break
            returns += np.asarray(games.score).tolist()
            capped += np.asarray(games.cut_off & (games.steps == self._max_steps)).tolist()
        if not np.isfinite(returns).all():
            raise RunError("The environment gave a reward that is NaN or infinite")
        return Scores(returns[: self._episodes], sum(capped[: self._episodes]))

    def _goes_on(self, games: _Games) -> Any:
        return games.playing.any() & (games.steps < self._max_steps)

    def _choose_actions(self, params: Params, key: Array, games: _Games) -> Array:
        key, timestep = jax.random.fold_in(key, games.steps), games.timestep
        decision = self._agent.decide(
            params, key, timestep.observation, timestep.legal, self._simulations
        )
        return decision.action - self._env.spec.first_action

    def _hosted(self, params: Params, key: Any, entropy: tuple[int, ...]) -> Generator[_Games]:
        assert not isinstance(self._env, CompiledEnv)
        with closing(self._env.open(self._count)) as batch:
            games = self._begin(batch.reset(*entropy))
            while True:
                games = games.after(batch.step(self._choose(params, key, games)))
                yield games

    def _compiled(self, params: Params, key: Any, entropy: tuple[int, ...]) -> Generator[_Games]:
        episodes, timestep = self._reset(key)
        games = self._begin(timestep)
        while True:
            episodes, games = self._advance(params, key, episodes, games)
            yield games

    def _compiled_steps(self, params: Params, key: Array, episodes: Any, games: _Games) -> Any:
        env, last = self._env, games.steps + STEPS_PER_CALL
        assert isinstance(env, CompiledEnv)
        search_key, env_key = jax.random.split(jax.random.fold_in(key, _EVALUATION))

        def step(carry: tuple[Any, _Games]) -> tuple[Any, _Games]:
            episodes, games = carry
            actions = self._choose_actions(params, search_key, games)
            episodes, timestep = env.step(
                episodes, actions, jax.random.fold_in(env_key, games.steps)
            )
            return episodes, games.after(timestep)

        return jax.lax.while_loop(
            lambda carry: self._goes_on(carry[1]) & (carry[1].steps < last), step, (episodes, games)
        )

    def _begin(self, timestep: Timestep) -> _Games:
        playing = np.ones(self._count, bool)
        return _Games(timestep, np.int32(0), np.zeros(self._count, np.float32), playing, playing)


def evaluate(
    agent: Agent,
    env: str | registry.Factory | None = None,
    *,
    episodes: int = 100,
    simulations: int | None = None,
    seed: int = 0,
    max_steps: int | None = None,
) -> Scores:
    """Plays the agent's best moves in `env`, by default the environment that it was trained in."""
    if episodes < 1:
        raise UsageError(f"episodes must be at least 1, not {episodes}.")
    episodes, seed = check("evaluation.episodes", episodes, "episodes"), check("seed", seed)
    if max_steps is not None:
        max_steps = check("evaluation.max_steps", max_steps, "max_steps")
    source = env or agent.env
    if source is None:
        raise UsageError(
            f"These weights name the environment {agent.config.env!r}, and a weights file may not "
            "choose code to run. If you trust it, name it yourself with --env."
        )
    made = registry.make(source, replace(agent.config.environment, max_steps=0))
    if made.spec != agent.model.spec:
        raise UsageError(f"The agent needs {agent.model.spec}, but {source} has {made.spec}.")
    scores = Evaluator(agent, made, episodes, simulations, max_steps).play(agent.params, (seed, 0))
    assert scores
    return scores
