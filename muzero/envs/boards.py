"""What pgx does not say about its board games: symmetries, a picture, and the names of moves."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pgx

from muzero.types import PyTree

LETTERS = "abcdefghijklmnopqrstuvwxyz"

Pairs = list[tuple[np.ndarray, np.ndarray]]


class Extras(NamedTuple):
    symmetries: Callable[[np.ndarray, np.ndarray], Pairs] | None = None
    render: Callable[[pgx.State], str] | None = None
    move_name: Callable[[pgx.State, int], str] | None = None


def extras(game: pgx.Env) -> Extras:
    name = str(game.id)
    if name == "chess":
        return Extras(None, _chessboard, _chess_move)
    if name == "connect_four":
        return Extras(
            lambda board, policy: [(board[:, ::-1], policy[::-1])],
            lambda state: _grid(_stones(state), "1234567", [""] * 6),
            lambda state, action: str(action + 1),
        )
    if name == "hex":
        cells = Cells(LETTERS, last_move="swap", slant=True)
        return Extras(None, cells.render, cells.move_name)
    if name in ("tic_tac_toe", "othello"):
        cells = Cells(LETTERS)
        return Extras(square_symmetries, cells.render, cells.move_name)
    return Extras()


def square_symmetries(board: np.ndarray, policy: np.ndarray) -> Pairs:
    """All eight, where the first actions are the cells by rows. Later ones, like a pass, stay."""
    side = len(board)
    moves, rest = policy[: side**2].reshape(side, side), policy[side**2 :]
    return [
        (np.rot90(board[::flip], turns), np.append(np.rot90(moves[::flip], turns), rest))
        for flip in (1, -1)
        for turns in range(4)
    ]


class Cells(NamedTuple):
    """A square board on which a move names a cell."""

    letters: str
    upward: bool = False  # Whether row 1 is at the bottom.
    last_move: str = "pass"
    slant: bool = False

    def _rows(self, side: int) -> list[str]:
        return [str(side - row if self.upward else row + 1) for row in range(side)]

    def render(self, state: PyTree) -> str:
        stones = _stones(state)
        return _grid(stones, self.letters, self._rows(len(stones)), self.slant)

    def move_name(self, state: PyTree, action: int) -> str:
        side = len(state.observation)
        row, column = divmod(action, side)
        return self.letters[column] + self._rows(side)[row] if row < side else self.last_move


def _stones(state: PyTree) -> np.ndarray:
    """X has moved first. An observation's first two planes are the mover's and the other's."""
    board = np.asarray(state.observation)
    mine, theirs = "OX" if int(state._step_count) % 2 else "XO"
    return np.select([board[..., 0], board[..., 1]], [mine, theirs], ".")


def _grid(
    cells: Sequence[str] | np.ndarray, columns: str, rows: list[str], slant: bool = False
) -> str:
    lines = [f"   {' '.join(columns[: len(cells[0])])}"]
    for number, (label, row) in enumerate(zip(rows, cells, strict=True)):
        lines.append(f"{' ' * number * slant}{label:>2} {' '.join(row)}")
    return "\n".join(lines)


def _chessboard(state: PyTree) -> str:
    """White has the capitals, and is at the bottom."""
    from pgx.experimental.chess import to_fen

    sum_tree = to_fen(state).split()[0].split("/")
    cells = ["".join("." * int(c) if c.isdigit() else c for c in rank) for rank in sum_tree]
    return _grid(cells, LETTERS, list("87654321"))


def _chess_move(state: PyTree, action: int) -> str:
    """As in UCI: e2e4, or a7a8q. pgx numbers squares by file, from the mover's side."""
    from pgx._src.games.chess import FROM_PLANE

    start, plane = divmod(action, 73)
    end, is_black = int(FROM_PLANE[start, plane]), bool(state._x.color)
    squares = [LETTERS[s // 8] + str(8 - s % 8 if is_black else s % 8 + 1) for s in (start, end)]
    promotes = int(state._x.board[start]) == 1 and end % 8 == 7
    return "".join(squares) + ("rbn"[plane // 3] if plane < 9 else "q" * promotes)
