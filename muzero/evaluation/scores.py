"""The returns of whole episodes, summed up."""

from dataclasses import dataclass

import numpy as np

from muzero.types import Line


@dataclass(frozen=True)
class Scores:
    returns: list[float]
    capped: int  # Episodes cut off by the step cap. Their returns so far are counted.
    baselines: tuple[float, float] | None = None  # The scores of random play and of a human.
    distinct: int | None = None  # Where episodes can be repeats of one game: how many differ.

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def stderr(self) -> float:
        """A game played twice is no new evidence, and counts once."""
        count = self.distinct or len(self.returns)
        return float(np.std(self.returns) / np.sqrt(count - 1)) if count > 1 else 0.0

    @property
    def human_normalised(self) -> float | None:
        """0 for random play and 1 for a human's."""
        random, human = self.baselines or (0, 0)
        return (self.mean - random) / (human - random) if self.baselines else None

    @property
    def metrics(self) -> Line:
        figures = (self.mean, self.stderr, self.capped, self.human_normalised)
        named = zip(("return", "stderr", "capped", "human_normalised"), figures, strict=True)
        return {f"eval_{name}": figure for name, figure in named if figure is not None}

    def __str__(self) -> str:
        human = self.human_normalised
        return (
            f"return {self.mean:.4g} ± {self.stderr:.2g} over {len(self.returns)} episodes"
            + (f", {self.distinct} of them distinct" if self.distinct else "")
            + (f", {self.capped} of them cut off by the step cap" if self.capped else "")
            + ("" if human is None else f"; human-normalised {human:.2f}")
        )
