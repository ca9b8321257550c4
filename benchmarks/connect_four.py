"""Wrong moves on solved Connect Four positions: `python -m benchmarks.connect_four FILE PLAYER...`.

FILE has the columns `set`, `moves` (columns 1-7 from the empty board) and `outcomes` (for each
column W, D or L for the side to move, or - if it is full). A move is wrong if another has a better
outcome. Lost positions stay in the count.
"""

import argparse
import csv
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.output import Row, show
from benchmarks.positions import choices
from muzero.errors import UsageError, exit_status
from muzero.evaluation.players import names_an_agent, seat

GAME = "pgx:connect_four"


class Positions(NamedTuple):
    sets: np.ndarray
    moves: np.ndarray  # [positions, 42], filled up with −1.
    outcomes: np.ndarray  # [positions, 7]: higher is better.


def read(path: Path) -> Positions:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    try:
        moves = [["1234567".index(column) for column in row["moves"]] for row in rows]
        return Positions(
            np.array([row["set"] for row in rows]),
            np.array([line + [-1] * (42 - len(line)) for line in moves], np.int32).reshape(-1, 42),
            np.array([["-LDW".index(mark) for mark in row["outcomes"]] for row in rows]),
        )
    except KeyError, ValueError, TypeError:
        raise UsageError(f"{path} needs the columns set, moves and outcomes. See --help.") from None


def measure(positions: Positions, name: str, simulations: int | None) -> Row:
    game, (player,) = seat([name], GAME, simulations, for_two=True)
    began = time.perf_counter()
    chosen = choices(game, player, positions.moves)
    wrong = positions.outcomes[np.arange(len(chosen)), chosen] < positions.outcomes.max(1)
    by_set = {
        str(each): 100 * float(wrong[positions.sets == each].mean())
        for each in dict.fromkeys(positions.sets)
    }
    return {
        "player": name,
        "simulations": simulations,
        **by_set,
        "mean": float(np.mean(list(by_set.values()))),
        "seconds": time.perf_counter() - began,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("players", nargs="+")
    parser.add_argument("--simulations", type=int, nargs="+", default=[0, 16, 100, 600])
    options = parser.parse_args()
    positions = read(options.file)
    rows = [
        measure(positions, name, simulations)
        for name in options.players
        for simulations in (options.simulations if names_an_agent(name) else [None])
    ]
    show("Per cent of wrong moves", rows)


if __name__ == "__main__":
    raise SystemExit(exit_status(main))
