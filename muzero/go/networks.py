"""Networks for Go, in which each point hears from its neighbours, its chain and the board.

A chain's stones live and die together however far it winds, which convolutions take many layers
to find out.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from muzero.config.settings import Network
from muzero.envs.spaces import Spec
from muzero.errors import UsageError
from muzero.go.chains import CORNERS, SIDES, Chains, label, shifted, together
from muzero.networks.convolution import Convolution
from muzero.networks.heads import ByPoint
from muzero.networks.maps import MapDynamics
from muzero.networks.modules import Networks

RECENT_MOVES, PLANES = 3, 17


def family(settings: Network, spec: Spec) -> Networks:
    side = math.isqrt(spec.num_actions - 1)
    if not (spec.is_board and spec.observation.encoded_shape == (side, side, PLANES)):
        raise UsageError("network.kind 'go' is for pgx's Go alone. Choose 'auto'.")
    return Networks(GoEncoder(settings), MapDynamics(settings), GoFeatures(settings))


def stones_in(board: Array) -> Array:
    """pgx shows the mover's and the other's stones, newest first, and then the mover's colour."""
    return jnp.int8(board[..., 0]) - board[..., 1]


def recent_moves(board: Array) -> list[Array]:
    """A plane for each, newest first. That of a pass is empty."""
    taken = [board[..., 2 * age] | board[..., 2 * age + 1] for age in range(RECENT_MOVES + 1)]
    return [taken[age] & ~taken[age + 1] for age in range(RECENT_MOVES)]


def planes(board: Array, chains: Chains) -> Array:
    stones, recent = stones_in(board), recent_moves(board)
    empty, was_taken = stones == 0, board[..., 2] | board[..., 3]
    passed = jnp.broadcast_to(~recent[0].any((1, 2), keepdims=True), stones.shape)
    found = [stones > 0, stones < 0, empty, board[..., -1], *recent, passed, empty & was_taken]
    liberties = chains.liberties.reshape(stones.shape)
    for player in (1, -1):
        found += [(stones == player) & (liberties == count) for count in (1, 2, 3)]
        after = chains.liberties_after(player).reshape(stones.shape)
        found += [empty & (after == count) for count in (0, 1, 2, 3)]
    return jnp.stack(found, -1)


class GoEncoder(nn.Module):
    settings: Network

    @nn.compact
    def __call__(self, observation: Array) -> Array:
        board, width = observation > 0.5, self.settings.latent
        is_joined = together(label(stones_in(board)))
        pooling = is_joined * jax.lax.rsqrt(is_joined.sum(-1, observation.dtype, keepdims=True))
        x = planes(board, Chains.of(stones_in(board), is_joined)).astype(observation.dtype)
        x = Convolution(width)(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))))
        x += self.param("place", nn.initializers.zeros, x.shape[1:])
        for _ in range(self.settings.layers):
            x += _messages(nn.relu(x), pooling) / 2
        return x


def _messages(x: Array, pooling: Array) -> Array:
    """Half of the channels go to the sides, a quarter to the corners, the rest along the chain."""
    batch, width = len(x), x.shape[-1]
    sideways, diagonal, chained = jnp.split(x, [width // 2, 3 * width // 4], -1)
    heard = [
        x,
        sum(shifted(sideways, *side) for side in SIDES) / 2,
        sum(shifted(diagonal, *corner) for corner in CORNERS) / 2,
        (pooling @ chained.reshape(batch, len(pooling[0]), -1)).reshape(chained.shape),
    ]
    whole = nn.Dense(width)(x.mean((1, 2), keepdims=True))
    return nn.Dense(width)(nn.relu(nn.Dense(width)(jnp.concatenate(heard, -1)) + whole))


class GoFeatures(nn.Module):
    settings: Network

    @nn.compact
    def __call__(self, latent: Array) -> ByPoint:
        points = nn.relu(latent)
        return ByPoint(points, nn.relu(nn.Dense(self.settings.hidden)(points.mean((1, 2)))))
