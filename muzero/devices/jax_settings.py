"""Independence from the checks that a user has turned on in JAX for their own code."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def lenient() -> Iterator[None]:
    """Allows rank promotion, standard dtype promotion and raw PRNG keys, in this thread only.

    Use it as `with lenient():` or `@lenient()`, around the code that traces. Double precision and
    the kind of PRNG change results, so they stay as the user set them.
    """
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.legacy_prng_key("allow"),
    ):
        yield


@contextmanager
def in_32_bits() -> Iterator[None]:
    """For pgx's games, which fail under `jax_enable_x64`, and for making parameters."""
    with jax.enable_x64(False):
        yield
