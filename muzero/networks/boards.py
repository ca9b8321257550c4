"""Networks for a board game whose observation is planes of stones.

Such a board is a whole state already, and a small one, so h hands it on as the latent. g learns
what a move does to the planes, and f does the thinking.
"""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.config.settings import Network

SHARPNESS = 4  # Drives g's cells towards 0 or 1, so that errors do not build up in a deep search.
ACTION_WEIGHT = 3  # A move counts as much as several stones.
OUTCOME_CHANNELS = 4
SMALL_BOARD = 2**18  # Up to this size, a product with a constant gathers faster than indexing.


def straight_lines(rows: int, columns: int, length: int) -> np.ndarray:
    """[length, lines]: the cells of every run across, down or along a diagonal."""
    steps = np.arange(length)
    return np.transpose(
        [
            (y + down * steps) * columns + x + across * steps
            for down, across in ((0, 1), (1, 0), (1, 1), (1, -1))
            for y in range(rows - down * steps[-1])
            for x in range(columns)
            if 0 <= x + across * steps[-1] < columns
        ]
    )


class Lines(nn.Module):
    """[B, lines, channels]: what each straight line of cells holds.

    All lines share their weights, so a threat is learned once for every place and direction.
    """

    channels: int
    length: int

    @nn.compact
    def __call__(self, board: Array) -> Array:
        batch, rows, columns, planes = board.shape
        lines = straight_lines(rows, columns, min(self.length, max(rows, columns)))
        cells = (2 * board - 1).reshape(batch, -1, planes)
        if rows * columns * lines.size * planes**2 > SMALL_BOARD:
            stones = cells[:, lines.T]
        else:
            places = (lines.T[..., None] * planes + np.arange(planes)).ravel()
            stones = cells.reshape(batch, -1) @ np.eye(cells[0].size, dtype=board.dtype)[:, places]
        return nn.relu(nn.Dense(self.channels)(stones.reshape(batch, lines.shape[1], -1)))


class Planes(nn.Module):
    def __call__(self, board: Array) -> Array:
        return board


class BoardDynamics(nn.Module):
    settings: Network

    @nn.compact
    def __call__(self, board: Array, action: Array) -> tuple[Array, Array]:
        cells = board.reshape(len(board), -1)
        hidden = nn.Dense(self.settings.hidden)(jnp.concatenate([cells, ACTION_WEIGHT * action], 1))
        change = nn.Dense(cells.shape[1])(nn.relu(hidden))
        # The view passes to the other player, which treats every cell alike.
        turn = self.param("turn", nn.initializers.zeros, (board.shape[-1],) * 2)
        turned = ((2 * board - 1)[..., None] * turn).sum(-2)
        board = nn.sigmoid(SHARPNESS * (turned + change.reshape(board.shape)))
        lines = Lines(OUTCOME_CHANNELS, self.settings.line)(board)
        totals = jnp.concatenate([lines.max(1), lines.mean(1), board.mean((1, 2))], 1)
        return board, nn.relu(nn.Dense(self.settings.latent)(SHARPNESS * totals))


class BoardFeatures(nn.Module):
    """Lines, and then a residual MLP. On a CPU this learns sooner than convolutions."""

    settings: Network

    @nn.compact
    def __call__(self, board: Array) -> Array:
        width, lines = self.settings.hidden, Lines(self.settings.channels[0], self.settings.line)
        seen = [part.reshape(len(board), -1) for part in (lines(board), 2 * board - 1)]
        x = nn.Dense(width)(jnp.concatenate(seen, 1))
        for _ in range(self.settings.layers):
            x += nn.Dense(width)(nn.relu(nn.Dense(width)(nn.LayerNorm()(x))))
        return nn.relu(nn.LayerNorm()(x))
