"""Recorded games, checked against the rules and split for training and testing."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import psutil

from muzero.algorithms.alphago.games import STOP, Examples, replay
from muzero.algorithms.alphago.model import AlphaGoModel
from muzero.errors import UsageError
from muzero.go import sgf

AT_ONCE = 256


class Records(NamedTuple):
    moves: np.ndarray  # [games, max_moves], filled up with `STOP`.
    train: Examples
    test: Examples
    skipped: Counter[str]

    @classmethod
    def read(cls, model: AlphaGoModel, path: Path) -> Records:
        """Moves after the game's end, by two passes or by pgx's cap, are left out."""
        games, skipped = sgf.read(path, model.go.side)
        moves = np.full((len(games), model.go.max_moves), STOP, np.int16)
        for row, game in zip(moves, games, strict=True):
            row[: len(game)] = game[: len(row)]
        return cls.of(model, moves, skipped, str(path))

    @classmethod
    def of(
        cls, model: AlphaGoModel, moves: np.ndarray, skipped: Counter[str], source: str
    ) -> Records:
        # Positions are packed as bits, and held twice while they are split.
        needed = np.sum(moves != STOP) * (model.spec.blank(1).size + model.spec.num_actions) / 4
        if needed > (free := psutil.virtual_memory().available):
            raise UsageError(
                f"The games in {source} need {needed / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB is "
                "free. Use fewer."
            )
        parts, lengths = [], []
        for start in range(0, len(moves), AT_ONCE):
            some = moves[start : start + AT_ONCE]
            padded = np.pad(some, ((0, AT_ONCE - len(some)), (0, 0)), constant_values=STOP)
            trail = jax.device_get(replay(model, padded))
            parts.append(trail.examples.take(trail.was_played & ~trail.is_illegal[:, None]))
            lengths += (trail.length * ~trail.is_illegal)[: len(some)].tolist()
        is_legal = np.array(lengths) > 0
        skipped = skipped + Counter({sgf.ILLEGAL: int(np.sum(~is_legal))})
        moves, lengths_kept = moves[is_legal], np.array(lengths, int)[is_legal]
        distinct, which = np.unique(moves, axis=0, return_inverse=True)
        if len(distinct) < 2:
            raise UsageError(
                f"{source} holds {len(distinct)} different usable games on {model.go.side}×"
                f"{model.go.side}, and training needs 2 or more. Skipped: {listed(skipped)}."
            )
        # Copies of a game fall on one side, and the split is the same for every seed.
        tested = round(model.config.alphago.test_share * len(distinct))
        order = np.random.default_rng(0).permutation(len(distinct))
        is_test = np.repeat(order[which] < np.clip(tested, 1, len(distinct) - 1), lengths_kept)
        examples, parts = Examples.joined(parts), []
        return cls(moves, examples.take(~is_test), examples.take(is_test), skipped)

    def __str__(self) -> str:
        return (
            f"{len(self.moves):,} games give {len(self.train.action):,} positions to train on and "
            f"{len(self.test.action):,} to test on. Skipped: {listed(self.skipped)}."
        )


def listed(skipped: Counter[str]) -> str:
    return ", ".join(f"{count:,} ({cause})" for cause, count in skipped.most_common()) or "none"
