"""Judges players in every position of tic-tac-toe: `python -m benchmarks.tic_tac_toe PLAYER...`."""

import argparse
import functools

import numpy as np

from benchmarks.output import Row, show
from benchmarks.positions import choices
from muzero.errors import exit_status
from muzero.evaluation.players import Entrant, seat

LINES = ["012", "345", "678", "036", "147", "258", "048", "246"]
EMPTY = "." * 9  # A board has x for the side to move, and o for the other.


def after(board: str, move: int) -> str:
    return (board[:move] + "x" + board[move + 1 :]).translate(str.maketrans("xo", "ox"))


def is_lost(board: str) -> bool:
    return any(all(board[int(cell)] == "o" for cell in line) for line in LINES)


def moves_in(board: str) -> list[int]:
    return [] if is_lost(board) else [cell for cell in range(9) if board[cell] == "."]


@functools.cache
def value(board: str) -> int:
    return max((-value(after(board, move)) for move in moves_in(board)), default=-is_lost(board))


def positions() -> dict[str, list[int]]:
    """Every unfinished position that play can reach, with moves that lead to it."""
    found: dict[str, list[int]] = {EMPTY: []}
    queue = [EMPTY]
    for board in queue:
        for move in moves_in(board):
            if (child := after(board, move)) not in found and moves_in(child):
                found[child] = [*found[board], move]
                queue.append(child)
    return found


def measure(entrant: Entrant, simulations: int | None = None, every: int = 1) -> Row:
    """With `every` above 1 only that share of the positions is tried, and no games are."""
    game, (player,) = seat([entrant], "pgx:tic_tac_toe", simulations, for_two=True)
    boards = dict(list(positions().items())[::every])
    moves = np.array([line + [-1] * (8 - len(line)) for line in boards.values()], np.int32)
    chosen = dict(zip(boards, choices(game, player, moves).tolist(), strict=True))

    def lost_games(board: str, our_turn: bool) -> int:
        """Over every possible sequence of replies."""
        if not moves_in(board):
            return is_lost(board) and our_turn
        tried = [chosen[board]] if our_turn else moves_in(board)
        return sum(lost_games(after(board, move), not our_turn) for move in tried)

    best = [m in moves_in(b) and -value(after(b, m)) == value(b) for b, m in chosen.items()]
    row = {"player": str(entrant), "positions": len(best), "not_optimal": best.count(False)}
    if every > 1:
        return row
    return row | {"lost_first": lost_games(EMPTY, True), "lost_second": lost_games(EMPTY, False)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("players", nargs="+")
    parser.add_argument("--simulations", type=int, default=16, help="for agents; default: 16")
    options = parser.parse_args()
    show("Tic-tac-toe", [measure(name, options.simulations) for name in options.players])


if __name__ == "__main__":
    raise SystemExit(exit_status(main))
