"""AlphaGo's training, stage by stage. A step is a position that is learned from or played."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from numpy.random import Generator

from muzero.algorithms.alphago import lessons
from muzero.algorithms.alphago.games import AT_RANDOM, Examples, Trail, play
from muzero.algorithms.alphago.lessons import Figures, Lesson
from muzero.algorithms.alphago.model import AlphaGoModel
from muzero.algorithms.alphago.records import Records
from muzero.devices.keys import draw_key, seed_key
from muzero.types import Key, Params, PyTree

ALPHAGO_STAGES = ("supervised", "rollout", "reinforced", "self_play", "value")
UPDATES_PER_CALL = 16
ROLLOUT_BATCH = 512
RATED_ROUNDS = 2  # Of each colour, between the two policies.


class Work(NamedTuple):
    """All that a run needs to go on."""

    agent: Params
    optimizers: dict[str, PyTree]
    opponents: tuple[PyTree, ...]  # The reinforced policy as it was at even points of its stage.
    moves: np.ndarray  # The recorded games.
    train: tuple[Examples, ...]  # One position from each game of self-play, in parts.
    test: tuple[Examples, ...]
    done: dict[str, int]  # Each stage's steps.
    spent: dict[str, float]  # Its seconds.

    @property
    def steps(self) -> int:
        return int(sum(self.done.values()))

    def joined(self) -> Work:
        """With its positions in one part."""
        train, test = (x if len(x) < 2 else (Examples.joined(x),) for x in (self.train, self.test))
        return self._replace(train=train, test=test)

    def network(self, name: str) -> PyTree:
        return self.agent["networks"][name]

    def with_network(self, name: str, network: PyTree) -> Work:
        networks = self.agent["networks"] | {name: network}
        return self._replace(agent=self.agent | {"networks": networks})


Advance = tuple[Work, int, Figures]  # With the steps that it took.


class Stages:
    """For each of `ALPHAGO_STAGES`, a method that does a short stretch of it."""

    records: Records

    def __init__(self, model: AlphaGoModel) -> None:
        self._model, self._settings, usual = model, model.config.alphago, model.config.optimizer
        fast = replace(
            usual, kind="adamw", batch=ROLLOUT_BATCH, learning_rate=self._settings.rollout_rate
        )
        gentle = replace(usual, learning_rate=self._settings.reinforced_rate)
        self.lessons = {
            "supervised": Lesson(model, lessons.imitation, usual),
            "rollout": Lesson(model, lessons.fast_imitation, fast),
            "reinforced": Lesson(model, lessons.policy_gradient, gentle),
            "value": Lesson(model, lessons.regression, usual),
        }

    def first(self, seed: Key) -> Work:
        """Without games or positions."""
        agent = self._model.init(seed_key(seed))
        networks, count = agent["networks"], self._settings.opponents
        optimizers = {n: lesson.optimizer.init(networks[n]) for n, lesson in self.lessons.items()}
        done, spent = dict.fromkeys(ALPHAGO_STAGES, 0), dict.fromkeys(ALPHAGO_STAGES, 0.0)
        opponents = (networks["reinforced"],) * count
        return Work(agent, optimizers, opponents, np.zeros(0, np.int16), (), (), done, spent)

    def supervised(self, work: Work, progress: float, random: Generator) -> Advance:
        return self._learn("supervised", work, self.records.train, progress, random)

    def rollout(self, work: Work, progress: float, random: Generator) -> Advance:
        return self._learn("rollout", work, self.records.train, progress, random)

    def reinforced(self, work: Work, progress: float, random: Generator) -> Advance:
        """A round against an earlier self, and updates on some of its own moves there."""
        if not work.done["reinforced"]:
            work = work.with_network("reinforced", work.network("supervised"))
        earlier, newest = work.opponents, work.network("reinforced")
        reached = int(progress * len(earlier)) + 1 if work.done["reinforced"] else 0
        work = work._replace(opponents=earlier[:reached] + (newest,) * (len(earlier) - reached))
        colour, opponent = int(random.integers(2)), work.opponents[random.integers(max(reached, 1))]
        trail = self._duel(newest, opponent, colour, random)
        is_own = trail.was_played & (np.arange(self._model.go.max_moves) % 2 == colour)
        examples = trail.examples.take(is_own)
        work, steps, figures = self._learn("reinforced", work, examples, progress, random)
        return work, steps + int(trail.length.sum()), figures | {"wins": _wins(trail, colour)}

    def self_play(self, work: Work, progress: float, random: Generator) -> Advance:
        trail, start = self.value_games(work, random)
        kept = trail.examples.take((trail.length > start, start))
        if len(kept.action) > 1:
            tested = max(round(self._settings.test_share * len(kept.action)), 1)
            train, test = kept.take(np.s_[tested:]), kept.take(np.s_[:tested])
            work = work._replace(train=(*work.train, train), test=(*work.test, test))
        return work, int(trail.length.sum()), {"game_length": trail.length.mean()}

    def value(self, work: Work, progress: float, random: Generator) -> Advance:
        if not work.done["value"]:
            work = work.with_network("value", work.network("supervised"))
        work = work.joined()
        return self._learn("value", work, work.train[0], progress, random)

    def value_games(self, work: Work, random: Generator) -> tuple[Trail, int]:
        """The supervised policy opens, one move is random, and the reinforced policy plays on
        from the move that is returned too."""
        start = int(random.integers(1, self._model.go.pass_move + 1))
        movers = (np.arange(self._model.go.max_moves) >= start).astype(np.int32)
        movers[start - 1] = AT_RANDOM
        networks = (work.network("supervised"), work.network("reinforced"))
        return self._play(networks, movers, random), start

    def figures(self, stage: str, work: Work, random: Generator) -> Figures:
        """What a stage has come to."""
        if stage == "self_play":
            return {"positions": sum(len(part.action) for part in work.train + work.test)}
        if stage == "reinforced":
            policies = (work.network("reinforced"), work.network("supervised"))
            colours = (0, 1) * RATED_ROUNDS
            wins = [_wins(self._duel(*policies, colour, random), colour) for colour in colours]
            return {"wins_against_supervised": np.mean(wins)}
        recorded = (self.records.train, self.records.test)
        parts = work.train + work.test if stage == "value" else recorded
        return {
            f"{part}_{name}": figure
            for part, examples in zip(("train", "test"), parts, strict=True)
            for name, figure in self.lessons[stage].measure(work.network(stage), examples).items()
        }

    def _learn(
        self, name: str, work: Work, examples: Examples, progress: float, random: Generator
    ) -> Advance:
        lesson, before = self.lessons[name], (work.network(name), work.optimizers[name])
        network, state, figures = lesson.learn(
            *before, examples, UPDATES_PER_CALL, progress, random
        )
        work = work.with_network(name, network)._replace(optimizers=work.optimizers | {name: state})
        return work, UPDATES_PER_CALL * lesson.batch, figures

    def _duel(self, ours: PyTree, theirs: PyTree, colour: int, random: Generator) -> Trail:
        movers = (np.arange(self._model.go.max_moves) % 2 != colour).astype(np.int32)
        return self._play((ours, theirs), movers, random)

    def _play(self, networks: PyTree, movers: np.ndarray, random: Generator) -> Trail:
        return jax.device_get(play(self._model, networks, movers, draw_key(random)))


def _wins(trail: Trail, colour: int) -> float:
    """A draw counts half."""
    return float(trail.examples.result[:, colour].mean() + 1) / 2
