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

import jax
import numpy as np

from benchmarks.output import Row, show
from muzero.envs.compiled import CompiledEnv
from muzero.errors import UsageError, exit_status
from muzero.evaluation.players import seat
from muzero.evaluation.table import Boards, Player

GAME = "pgx:connect_four"
BATCH = 250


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
    except (KeyError, ValueError, TypeError):
        raise UsageError(f"{path} needs the columns set, moves and outcomes. See --help.") from None


def set_up(game: CompiledEnv, moves: np.ndarray) -> Boards:
    key = jax.random.PRNGKey(0)
    boards = jax.device_get(Boards(*game.reset(key, len(moves))))
    for actions in moves.T:
        after = jax.device_get(Boards(*game.step(boards.episodes, actions.clip(0), key)))
        boards = jax.tree.map(lambda a, b: np.where(actions < 0, a.T, b.T).T, boards, after)  # noqa: B023
    return boards


def wrong_moves(game: CompiledEnv, player: Player, positions: Positions) -> np.ndarray:
    boards, count = set_up(game, positions.moves), len(positions.sets)
    chosen = []
    for start in range(0, count, BATCH):
        batch = jax.tree.map(lambda x: x[start : start + BATCH], boards)  # noqa: B023
        player.begin()
        turn = np.ones(len(batch.timestep.final), bool)
        chosen.append(player.move(np.array([0, start], np.uint32), batch, turn))
    outcome = positions.outcomes[np.arange(count), np.concatenate(chosen)]
    return outcome < positions.outcomes.max(1)


def measure(positions: Positions, name: str, simulations: int) -> Row:
    game, (player,) = seat([name], GAME, simulations)
    began = time.perf_counter()
    wrong = wrong_moves(game, player, positions)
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
    rows = [measure(positions, name, n) for name in options.players for n in options.simulations]
    show("Per cent of wrong moves", rows)


if __name__ == "__main__":
    raise SystemExit(exit_status(main))
