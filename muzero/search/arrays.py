"""Indexing and masking, in the forms that are quick to trace and to run."""

import jax
import jax.numpy as jnp
from jax import Array, lax

FEW_SCORES = 16


def take(table: Array, index: Array) -> Array:
    """`table[index]`, except that a negative index reads row 0."""
    return table.at[index].get(mode="clip", wrap_negative_indices=False)


def put(table: Array, index: Array, rows: Array) -> Array:
    """`table[index] = rows`, except that a negative index writes nothing."""
    return table.at[index].set(rows, mode="drop", wrap_negative_indices=False)


def add(table: Array, index: Array, rows: Array) -> Array:
    """`table[index] += rows`, counting every repeat of an index. A negative one adds nothing."""
    return table.at[index].add(rows, mode="drop", wrap_negative_indices=False)


def widened(x: Array) -> Array:
    """`x` in at least single precision. Half floats cannot count visits or sum returns."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def running_total(counts: Array) -> Array:
    """`cumsum`, which XLA splits into five kernels. A short vector is quicker in one."""
    if len(counts) > 64:
        return lax.cumsum(counts)
    return jnp.where(jnp.tri(len(counts), dtype=bool), counts, 0).sum(-1, dtype=counts.dtype)


def argmax(scores: Array, tie_order: Array | None = None, axis: int = -1) -> Array:
    """The best index along `axis`. A tie goes to the lowest `tie_order`, then to the first.

    Two plain reductions, which XLA vectorises where it does not vectorise `jnp.argmax`.
    """
    size = scores.shape[axis]
    rank = lax.broadcasted_iota(jnp.int32, scores.shape, axis % scores.ndim)
    if tie_order is not None:
        rank = rank + size * tie_order
    beaten = scores < scores.max(axis, keepdims=True)
    return lax.rem(jnp.where(beaten, jnp.iinfo(jnp.int32).max, rank).min(axis), jnp.int32(size))


def ranked(scores: Array, count: int) -> Array:
    """[batch, count]: the indices of the best scores, best first, as `lax.top_k` gives them.

    That is a library call, which keeps XLA from making one kernel of a small loop. So a few
    scores are compared in pairs.
    """
    size = scores.shape[-1]
    if size > FEW_SCORES:
        return lax.top_k(scores, count)[1]
    ours, theirs, index = scores.T, scores.T[:, None], jnp.arange(size, dtype=jnp.int32)
    ahead = (theirs > ours) | ((theirs == ours) & (index[:, None] < index)[..., None])
    places = ahead.sum(0, dtype=jnp.int32)
    return jnp.where(places[:, None] == index[:count, None], index[:, None, None], 0).max(0).T


def check_mask(invalid: Array, logits: Array) -> None:
    if invalid.shape != logits.shape:
        raise ValueError(f"invalid_actions has shape {invalid.shape}; expected {logits.shape}.")


def mask_logits(logits: Array, invalid: Array | None) -> Array:
    """Logits that give invalid actions no probability, and stay finite if all are invalid."""
    if invalid is None:
        return logits
    check_mask(invalid, logits)
    lowest = jnp.finfo(logits.dtype).min
    best = jnp.where(invalid, lowest, logits).max(-1, keepdims=True)
    return jnp.where(invalid, lowest, logits - best)


def simulation_keys(key: Array, count: int) -> Array:
    """The key that mctx would give `recurrent_fn` in each simulation.

    They are drawn outside the search loop, so XLA drops them for a model that ignores its key.
    """

    def draw(key: Array, _: None) -> tuple[Array, Array]:
        key, _selection_key, model_key = jax.random.split(key, 3)
        return key, model_key

    if not count:  # Under `jax.disable_jit`, a scan cannot be empty.
        return jax.random.split(key, 0)
    return lax.scan(draw, key, length=count)[1]
