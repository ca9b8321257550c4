"""Refuses work that cannot fit in memory, from an estimate and before any of it is done."""

import math
from collections.abc import Mapping

import jax
import mctx

from muzero.errors import UsageError
from muzero.types import PyTree

BYTES_OF_AN_EDGE, BYTES_OF_A_NODE = 12, 40


def bytes_of(shapes: PyTree) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def bytes_per_device(shapes: PyTree, shardings: PyTree) -> int:
    pairs = zip(jax.tree.leaves(shapes), jax.tree.leaves(shardings), strict=True)
    return sum(math.prod(each.shard_shape(x.shape)) * x.dtype.itemsize for x, each in pairs)


def tree_bytes(root: mctx.RootFnOutput, simulations: int) -> int:
    """Of the search trees that grow from these roots."""
    links = root.value.size * BYTES_OF_A_NODE + root.prior_logits.size * BYTES_OF_AN_EDGE
    return (simulations + 1) * (bytes_of(root.embedding) + links)


def device_bytes(device: jax.Device) -> int | None:
    """What JAX may use on it. None for a CPU, which has no memory of its own."""
    return (device.memory_stats() or {}).get("bytes_limit")


def host_bytes() -> int:
    import psutil  # The accelerator benchmark does without it.

    return psutil.virtual_memory().available


def require_room(needs: Mapping[str, float], free: float, remark: str = "") -> None:
    """`needs` has the bytes of each part, under a description with a `{}` for its size."""
    if (total := sum(needs.values())) > free:
        # Leaving the largest parts out one by one shows which of them have to shrink.
        parts = sorted(needs, key=lambda part: -needs[part])
        rest = (sum(needs[x] for x in parts[count:]) for count in range(len(parts)))
        blamed = (
            x.format(_size(needs[x])) for x, left in zip(parts, rest, strict=True) if left > free
        )
        raise UsageError(
            f"This needs about {_size(total)} of memory, but {_size(free)} is free: "
            f"{'; '.join(blamed)}.{remark}"
        )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB"
