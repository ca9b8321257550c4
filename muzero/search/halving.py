"""The timetable of Sequential Halving. It depends only on counts, so it is plain Python."""

import itertools
from typing import NamedTuple

import numpy as np


def sweeps(candidates: int, simulations: int) -> list[int]:
    """How many candidates each sweep visits. A sweep visits the best survivors once each.

    Every round gets an equal share of the budget, but at least one sweep. Rounds of two
    candidates use up what is left, and the last sweep stops when the budget does.
    """
    if candidates <= 1:
        return [1] * simulations
    rounds = (candidates - 1).bit_length()
    sizes: list[int] = []
    left = simulations
    while left:
        for _ in range(max(1, simulations // (rounds * candidates))):
            if left:
                sizes.append(min(candidates, left))
                left -= sizes[-1]
        candidates = max(2, candidates // 2)
    return sizes


def timetable(candidates: int, simulations: int) -> np.ndarray:
    """Entries [:, m, i] are simulation i's sweep and its place in it, with m candidates."""
    rows = (enumerate(sweeps(m, simulations)) for m in range(candidates + 1))
    table = [[(sweep, place) for sweep, size in row for place in range(size)] for row in rows]
    return np.moveaxis(np.array(table, np.int32), -1, 0)


class Run(NamedTuple):
    """Consecutive waves of one width, which share compiled code."""

    start: int  # The first simulation.
    first_sweep: int
    width: int
    waves: int


def runs(candidates: int, simulations: int) -> list[Run]:
    """The sweeps as waves, grouped by width."""
    found, start, sweep = [], 0, 0
    for width, group in itertools.groupby(sweeps(candidates, simulations)):
        waves = len(list(group))
        found.append(Run(start, sweep, width, waves))
        start, sweep = start + width * waves, sweep + waves
    return found
