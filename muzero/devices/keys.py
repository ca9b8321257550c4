"""Random keys that are made on the host, in the size that JAX's default generator takes."""

from functools import cache

import jax
import numpy as np
from jax import Array


def abstract_key() -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((_words(),), np.uint32)


def draw_key(random: np.random.Generator, *batch: int) -> np.ndarray:
    return random.integers(2**32, size=(*batch, _words()), dtype=np.uint32)


def key_from(*entropy: int) -> np.ndarray:
    return np.random.SeedSequence(entropy).generate_state(_words())


def seed_halves(seed: int) -> np.ndarray:
    """A seed of 64 bits as an argument for compiled code, which may have only 32."""
    return np.array(divmod(seed, 2**32), np.uint32)


def seed_key(halves: Array | np.ndarray) -> Array:
    key = jax.random.PRNGKey(halves[1])
    return jax.numpy.where(halves[0] > 0, jax.random.fold_in(key, halves[0]), key)


def _words() -> int:
    return _words_of(jax.config.values["jax_default_prng_impl"])


@cache
def _words_of(kind: str) -> int:
    return jax.eval_shape(lambda: jax.random.key_data(jax.random.key(0, impl=kind))).size
