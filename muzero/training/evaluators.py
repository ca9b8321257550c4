"""Measures the agent during a run, and in AlphaGo Zero decides who the agent is."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from muzero.agent import Agent
from muzero.system.display import Display
from muzero.envs import registry
from muzero.envs.compiled import CompiledEnv
from muzero.evaluation.evaluator import Evaluator
from muzero.evaluation.matches import Match, contest
from muzero.evaluation.players import AgentPlayer
from muzero.evaluation.scores import Scores
from muzero.evaluation.table import Player, RandomPlayer, Table
from muzero.storage.metrics import Line
from muzero.devices import cluster
from muzero.training.state import Rivals, State, copied, on_own_device
from muzero.types import Params


class Verdict(NamedTuple):
    state: State
    figures: Line
    summary: str


class Judge:
    def compile(self, params: Params) -> None:
        """Does ahead of time what it can of the first evaluation's work."""

    def evaluate(
        self, state: State, display: Display, should_stop: Callable[[], bool]
    ) -> Verdict | None:
        """None if it was told to stop."""
        raise NotImplementedError

    def challenge(self, state: State, display: Display) -> Verdict:
        raise NotImplementedError


class EpisodeJudge(Judge):
    def __init__(self, agent: Agent, env: registry.Env) -> None:
        self._config = config = agent.config
        self._evaluator = Evaluator(agent, env, config.env, config.evaluation.episodes)

    def compile(self, params: Params) -> None:
        self._evaluator.compile(params)

    def evaluate(
        self, state: State, display: Display, should_stop: Callable[[], bool]
    ) -> Verdict | None:
        seed = (self._config.seed, int(state.steps))
        scores = self._evaluator.play(on_own_device(state.agent), seed, display, should_stop)
        return Verdict(state, figures_of(scores), str(scores)) if scores else None


class Stopped(Exception):
    pass


def watching(
    display: Display, games: int, should_stop: Callable[[], bool], before: int = 0
) -> Callable[[int, int], None]:
    """Shows a contest's progress, and ends it with `Stopped` when it should."""

    def progress(over: int, move: int) -> None:
        if should_stop():
            raise Stopped
        display.playing(games, before + over, move)

    return progress


class GameJudge(Judge):
    """The return is against random play. Elo is 0 for the untrained agent."""

    def __init__(self, agent: Agent, env: CompiledEnv) -> None:
        self._agent, self._config, self._random = agent, agent.config, RandomPlayer(env)
        self._table = Table(env, agent.config.step_cap)

    def evaluate(
        self, state: State, display: Display, should_stop: Callable[[], bool]
    ) -> Verdict | None:
        games = self._config.evaluation.episodes
        progress = watching(display, games, should_stop)
        opponents = [self._random, *map(self._player, state.rivals.params if state.rivals else ())]
        try:
            first, *others = (
                self._match(state, state.agent, opponent, games, 1 + number, progress)
                for number, opponent in enumerate(opponents)
            )
        except Stopped:
            return None
        figures, summary = (
            figures_of(first.scores),
            f"against random, {first}",
        )
        if not state.rivals:
            return Verdict(state, figures, summary)
        ratings = np.asarray(state.rivals.ratings)
        rating = cluster.from_each(np.mean(ratings + [each.elo for each in others]))[0, 0]
        rivals = Rivals(
            (copied(state.agent), *state.rivals.params[:-1]),
            np.array([rating, *ratings[:-1]], np.float32),
        )
        return Verdict(
            state._replace(rivals=rivals),
            figures | {"elo": float(rating)},
            f"Elo {rating:.0f} above the untrained agent; {summary}",
        )

    def challenge(self, state: State, display: Display) -> Verdict:
        """The trained network takes the champion's place only by beating it.

        A signal waits for the result, so that a resumed run misses no challenge.
        """
        gate, challenger = self._config.gate, state.learner.params
        progress = partial(display.playing, gate.games)
        result = self._match(state, challenger, self._player(state.agent), gate.games, 0, progress)
        wins = cluster.from_each(result.share)[0, 0] >= gate.threshold
        return Verdict(
            state._replace(champion=copied(challenger)) if wins else state,
            {"challenger_share": result.share, "promoted": int(wins)},
            f"the challenger scores {result.share:.0%} and is {'promoted' if wins else 'rejected'}",
        )

    def _player(self, params: Params) -> Player:
        return AgentPlayer(self._agent, params=on_own_device(params))

    def _match(
        self,
        state: State,
        params: Params,
        opponent: Player,
        games: int,
        number: int,
        *progress: Any,
    ) -> Match:
        seed = (self._config.seed, int(state.steps), number)
        return contest(self._table, (self._player(params), opponent), games, seed, *progress)


def judge_for(agent: Agent, env: registry.Env) -> Judge:
    if isinstance(env, CompiledEnv) and env.spec.players == 2:
        return GameJudge(agent, env)
    return EpisodeJudge(agent, env)


def figures_of(scores: Scores) -> Line:
    figures = {
        "eval_return": scores.mean,
        "eval_stderr": scores.stderr,
        "eval_capped": scores.capped,
        "eval_human_normalised": scores.human_normalised,
    }
    return {name: value for name, value in figures.items() if value is not None}
