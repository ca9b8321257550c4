"""What a run does every so many steps, between compiled calls. Evaluation is one such thing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from muzero.agent import Agent
from muzero.config.settings import MAX_STEPS
from muzero.devices import cluster
from muzero.envs.base import Env
from muzero.evaluation.evaluator import Evaluator
from muzero.evaluation.matches import Match, contest
from muzero.evaluation.players import AgentPlayer
from muzero.evaluation.table import Player, RandomPlayer, Table
from muzero.training.state import Rivals, State, copied, on_own_device
from muzero.types import Line, Params

type Progress = Callable[[int, int], None]  # Of the games that are over, and the move.


class Result(NamedTuple):
    state: State
    metrics: Line
    summary: str


class Callback:
    every: int
    games: int  # That it plays, for the display.
    # If so it is called once more before the last checkpoint, and a signal waits for it, so that a
    # resumed run misses no call. If not, its last call follows that checkpoint.
    decides_the_agent = False

    def __init__(self, agent: Agent, env: Env) -> None:
        self._agent, self._env, self._config = agent, env, agent.config
        self.every = agent.config.evaluation.every or MAX_STEPS
        self.games = agent.config.evaluation.episodes

    def compile(self, params: Params) -> None:
        """Does ahead of time what it can of the first call's work."""

    def __call__(self, state: State, progress: Progress) -> Result:
        raise NotImplementedError

    def last_word(self, lines: Sequence[Line]) -> str | None:
        """What the user should know of a run that logged these metrics."""
        return None


class EpisodeEvaluation(Callback):
    def __init__(self, agent: Agent, env: Env) -> None:
        super().__init__(agent, env)
        self._evaluator = Evaluator(agent, env, self.games)

    def compile(self, params: Params) -> None:
        self._evaluator.compile(params)

    def __call__(self, state: State, progress: Progress) -> Result:
        seed = (self._config.seed, int(state.steps))
        scores = self._evaluator.play(on_own_device(state.agent), seed, progress)
        return Result(state, scores.metrics, str(scores))


class GameEvaluation(Callback):
    """The return is against random play. Elo is 0 for the untrained agent."""

    def __call__(self, state: State, progress: Progress) -> Result:
        rivals = state.rivals.params if state.rivals else ()
        first, *others = (
            self._match(state, state.agent, opponent, 1 + number, progress)
            for number, opponent in enumerate([RandomPlayer(self._env), *map(self._player, rivals)])
        )
        metrics, summary = first.scores.metrics, f"against random, {first}"
        if not state.rivals:
            return Result(state, metrics, summary)
        ratings = np.asarray(state.rivals.ratings)
        rating = float(cluster.from_each(np.mean(ratings + [each.elo for each in others]))[0, 0])
        latest = Rivals((copied(state.agent), *rivals[:-1]), np.float32([rating, *ratings[:-1]]))
        summary = f"Elo {rating:.0f} above the untrained agent; {summary}"
        return Result(state._replace(rivals=latest), metrics | {"elo": rating}, summary)

    def _player(self, params: Params) -> Player:
        return AgentPlayer(self._agent, params=on_own_device(params))

    def _match(
        self, state: State, params: Params, opponent: Player, number: int, progress: Progress
    ) -> Match:
        table = Table(self._env, self._config.step_cap)
        seed = (self._config.seed, int(state.steps), number)
        return contest(table, (self._player(params), opponent), self.games, seed, progress)


def evaluation_for(agent: Agent, env: Env) -> list[Callback]:
    kind = GameEvaluation if env.spec.players == 2 else EpisodeEvaluation
    return [kind(agent, env)] if agent.config.evaluation.episodes else []
