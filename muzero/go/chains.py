"""Go's chains of stones and their liberties, on batches of boards [batch, rows, columns].

Stones are 1 for the player to move, −1 for the other, and 0 on an empty point. A set of points is
the bits of a few words, on a first axis. Each stone knows the set of points beside its chain, so
liberties, captures and joins take a few operations on bits and no search.
"""

import math
from functools import cache, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

SIDES = ((1, 0), (-1, 0), (0, 1), (0, -1))
CORNERS = ((1, 1), (-1, 1), (1, -1), (-1, -1))
WORD = 32


def shifted(x: Array, rows: int, columns: int, fill: int = 0) -> Array:
    """Moves the boards down and to the right. What comes in over the edge is `fill`."""
    moves = [(0, 0, 0), (rows, -rows, 0), (columns, -columns, 0)] + [(0, 0, 0)] * (x.ndim - 3)
    return lax.pad(x, jnp.array(fill, x.dtype), moves)


def label(stones: Array) -> Array:
    """A number for each chain, and another for each empty point."""
    joined = [(shifted(stones, *side) == stones) & (stones != 0) for side in SIDES]

    def spread(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        heard = [shifted(carry[0], *side) * link for side, link in zip(SIDES, joined, strict=True)]
        labels = reduce(jnp.maximum, heard, carry[0])
        return labels, jnp.any(labels != carry[0])

    numbers = 1 + np.arange(stones[0].size, dtype=np.int16).reshape(stones.shape[1:])
    start = (jnp.broadcast_to(numbers, stones.shape), jnp.bool_(True))
    return lax.while_loop(lambda carry: carry[1], spread, start)[0]


def together(labels: Array) -> Array:
    """[batch, points, points]: whether two points have one label."""
    labels = labels.reshape(len(labels), -1)
    return labels[:, :, None] == labels[:, None, :]


class Chains(NamedTuple):
    stones: Array  # [batch, points]
    reach: Array  # [words, batch, points]: the set beside each stone's chain.
    empty: Array  # [words, batch, 1]: the set of empty points.

    @classmethod
    def of(cls, stones: Array, is_joined: Array) -> Chains:
        """`is_joined` is `together` of the stones' labels."""
        stones = stones.reshape(len(stones), -1).astype(jnp.int32)
        beside = _sets(stones.shape[1])[1]
        reach = jnp.stack([lax.reduce_or(word * is_joined, (2,)) for word in beside])
        return cls(stones, reach, _set_of(stones == 0))

    @property
    def side(self) -> int:
        return math.isqrt(self.stones.shape[1])

    @property
    def liberties(self) -> Array:
        """Of each stone's chain."""
        return _size(self.reach & self.empty)

    def liberties_after(self, player: int) -> Array:
        """Of this player's new stone on each point, before it captures anything."""
        own, beside = _sets(self.stones.shape[1])
        friends = (self.reach * (self.stones == player)).reshape(-1, self.side, self.side)
        joined = [shifted(friends, *side).reshape(self.reach.shape) for side in SIDES]
        return _size(reduce(jnp.bitwise_or, joined, jnp.asarray(beside)) & ~own & self.empty)

    def captured_by(self) -> Array:
        """The point where the mover would capture each stone, or −1."""
        left = self.reach & self.empty
        place = WORD * np.arange(len(left))[:, None, None] + lax.population_count(left - 1)
        point = jnp.where(left != 0, place, 0).sum(0, dtype=jnp.int32)
        return jnp.where((self.stones < 0) & (self.liberties == 1), point, -1)

    def after(self, point: Array) -> tuple[Chains, Array]:
        """The other player's view after a legal move, and the point that ko then forbids, or −1.

        `point` is [batch], and one beyond the board is a pass.
        """
        points = np.arange(self.stones.shape[1])
        own, beside = (
            jnp.pad(x[:, 0], ((0, 0), (0, 1)))[:, point, None] for x in _sets(len(points))
        )
        is_new = points == point[:, None]
        joins = (self.stones > 0) & (_size(self.reach & own) > 0)
        merged = beside | lax.reduce_or(self.reach * joins, (2,))[..., None]
        dies = (self.stones < 0) & (_size(self.reach & self.empty & ~own) == 0)
        freed = _set_of(dies)
        empty = self.empty & ~own | freed
        chains = Chains(
            jnp.where(dies, 0, -self.stones - is_new),
            jnp.where(joins | is_new, merged, self.reach),
            empty,
        )
        is_ko = (_size(freed) == 1) & (_size(merged & empty) == 1) & (_size(merged & own) == 0)
        return chains, jnp.where(is_ko[:, 0], jnp.argmax(dies, 1), -1)


@cache
def _sets(points: int) -> tuple[np.ndarray, np.ndarray]:
    """[words, 1, points] twice: each point as a set, and the set of its neighbours."""
    word, bit = np.divmod(np.arange(points), WORD)
    own = ((word == np.arange(word[-1] + 1)[:, None]) << bit).astype(np.uint32)
    places = np.stack(np.divmod(np.arange(points), math.isqrt(points)), -1)
    is_beside = np.abs(places[:, None] - places).sum(-1) == 1
    return own[:, None], (own @ is_beside)[:, None]


def _set_of(flags: Array) -> Array:
    return lax.reduce_or(_sets(flags.shape[1])[0] * flags, (2,))[..., None]


def _size(sets: Array) -> Array:
    return sum(map(lax.population_count, sets), np.uint32(0)).astype(jnp.int32)
