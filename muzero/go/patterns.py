"""The fast rollout policy, a linear softmax over local features, and games played out by it.

Rollouts run on `Chains`, since a step of pgx costs tens of times as much. They obey simple ko.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.go.chains import CORNERS, SIDES, Chains, label, together
from muzero.go.networks import recent_moves, stones_in

EDGE = 2  # Beside the stones −1, 0 and 1.
DISTANCES = 8  # Rows plus columns plus the larger of the two, from 2 up. The last is all beyond.
TABLES = {
    "shape": 4**4 * 3**4 * 2,  # The 3×3 pattern, by whether the last move lies within it.
    "liberties": 8**4 * 3,  # Each side's stone with 1, 2 or more liberties, by how near that is.
    "distances": DISTANCES**2,  # From the last move and the one before.
}
LARGEST_LOGIT = 40.0  # Sums of exponentials stay within 32 bits.

Tables = dict[str, Array]


class Board(NamedTuple):
    chains: Chains
    last: Array  # [2, batch]: the last move and the one before. A pass is beyond the board.
    barred: Array  # [batch, points]: by ko.

    @classmethod
    def of(cls, observations: Array, legal: Array) -> Board:
        stones = stones_in(observations)
        placed = jnp.stack(recent_moves(observations)[:2]).reshape(2, len(stones), -1)
        last = jnp.where(placed.any(-1), placed.argmax(-1), placed.shape[-1])
        return cls(Chains.of(stones, together(label(stones))), last, ~legal[:, :-1])

    def after(self, point: Array) -> Board:
        chains, ko = self.chains.after(point)
        barred = np.arange(self.barred.shape[1]) == ko[:, None]
        return Board(chains, jnp.stack([point, self.last[0]]), barred)


def blank_tables() -> Tables:
    return {name: jnp.zeros(size, jnp.float32) for name, size in TABLES.items()}


def judge(tables: Tables, board: Board) -> tuple[Array, Array]:
    """[batch, points] twice: the logits, and whether a move is legal and fills no own eye."""
    chains = board.chains
    stones, liberties = chains.stones, jnp.minimum(chains.liberties, 3)
    # −3 to 3 is a stone's colour times its liberties, and 4 the edge.
    around = _around(stones * liberties, chains.side, 2 * EDGE)
    sides, corners = around[:4], around[4:]
    colours = [jnp.where(x == 2 * EDGE, EDGE, jnp.sign(x)) for x in around]
    near, older = jnp.asarray(_distances(chains.side))[board.last]
    shape = _number([x + 1 for x in colours[:4]], 4) * 3**4
    shape += _number([jnp.where(x == EDGE, 0, x) + 1 for x in colours[4:]], 3)
    indices = {
        "shape": 2 * shape + (near < 2),
        "liberties": 3 * _number([x + 3 for x in sides], 8) + (near < 2) + (near < 5),
        "distances": DISTANCES * near + older,
    }
    logits = sum(tables[name].at[x].get(mode="promise_in_bounds") for name, x in indices.items())

    breathes = sum((x == 0) | (x == -1) | (x == 2) | (x == 3) for x in sides) > 0
    flaws = sum(x < 0 for x in corners) + (sum(x == 2 * EDGE for x in corners) > 0)
    is_eye = (sum(x > 1 for x in sides) == len(sides)) & (flaws < 2)
    return jnp.asarray(logits), (stones == 0) & ~board.barred & breathes & ~is_eye


def choose(tables: Tables, board: Board, draw: Array) -> Array:
    """A move for each uniform `draw`. It passes only if no other move is sensible."""
    logits, sensible = judge(tables, board)
    weights = jnp.where(sensible, jnp.exp(logits.clip(-LARGEST_LOGIT, LARGEST_LOGIT)), 0)
    points = np.arange(weights.shape[1])
    from_here = jnp.matmul(weights, np.tri(len(points), dtype=np.float32), precision="highest")
    reached = sensible & (from_here >= draw[:, None] * from_here[:, :1] * (1 - 1e-6))
    point = jnp.max(jnp.where(reached, points, -1), 1)
    return jnp.where(point < 0, len(points), point)


def play_out(tables: Tables, key: Array, board: Board) -> Array:
    """[batch]: by how much area the player to move leads when both have passed, without komi."""
    batch, points = board.barred.shape
    draws = jax.random.uniform(key, (2 * points, batch))

    def going(carry: tuple[Array, Board]) -> Array:
        moves, board = carry
        return (moves < len(draws)) & ((moves < 2) | jnp.any(board.last != points))

    def move(carry: tuple[Array, Board]) -> tuple[Array, Board]:
        moves, board = carry
        return moves + 1, board.after(choose(tables, board, draws[moves]))

    moves, board = lax.while_loop(going, move, (jnp.int32(0), board))
    # Only lone points are left empty, and each belongs to whoever alone surrounds it.
    stones = board.chains.stones
    sides = jnp.stack(_around(stones, board.chains.side, 0)[:4])
    area = jnp.where(stones == 0, jnp.int32((sides > 0).any(0)) - (sides < 0).any(0), stones)
    return area.sum(1) * (1 - 2 * (moves % 2))


def _around(x: Array, side: int, fill: int) -> list[Array]:
    """What lies on each point's sides and corners, each [batch, points]."""
    rows, columns = np.divmod(np.arange(side**2), side)
    # Without the barrier XLA computes `x` anew for each neighbour.
    padded = lax.optimization_barrier(jnp.pad(x, ((0, 0), (side + 1, side + 1))))
    found = []
    for down, right in SIDES + CORNERS:
        is_inside = np.isin(rows + down, rows) & np.isin(columns + right, columns)
        start = (1 + down) * side + 1 + right
        found.append(jnp.where(is_inside, padded[:, start : start + side**2], fill))
    return found


def _distances(side: int) -> np.ndarray:
    """[points + 1, points]. All are far from a pass."""
    places = np.stack(np.divmod(np.arange(side**2), side), -1)
    apart = np.abs(places[:, None] - places)
    classes = (apart.sum(-1) + apart.max(-1) - 2).clip(0, DISTANCES - 1)
    return np.pad(np.int32(classes), ((0, 1), (0, 0)), constant_values=DISTANCES - 1)


def _number(digits: list[Array], base: int) -> Array:
    return jnp.asarray(sum(digit * base**place for place, digit in enumerate(digits)))
