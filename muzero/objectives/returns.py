"""Value targets for one trajectory."""

import jax.numpy as jnp
from jax import Array


def lambda_returns(
    reward: Array,
    discount: Array,
    final: Array,
    value: Array,
    td_lambda: float,
    steps: int,
    horizon: Array | None = None,
    trust: Array | None = None,
) -> Array:
    """The λ-return over the next `steps` rewards, for all rows but the last `steps`.

    G(t, 0) = v(t), and G(t, n) = r(t) + γ(t) · [(1 − λ) v(t + 1) + λ G(t + 1, n − 1)]. With λ = 1
    this is the n-step return. A final row is worth its own value, so nothing crosses from one
    episode to the next. `horizon`, if given, lowers n. `trust`, if given, says from 0 to 1 how far
    each move stands for its position; the rest of G(t, n) is then v(t).
    """
    returns = value
    for n in range(1, steps + 1):
        size = len(value) - n
        ahead = (1 - td_lambda) * value[1 : size + 1] + td_lambda * returns[1:]
        longer = reward[:size] + discount[:size] * ahead
        if trust is not None:
            longer = trust[:size] * longer + (1 - trust[:size]) * value[:size]
        longer = jnp.where(final[:size], value[:size], longer)
        returns = longer if horizon is None else jnp.where(n <= horizon, longer, returns[:size])
    return returns


def corrected_horizon(age: Array, steps: int, correction_age: int) -> Array:
    """EfficientZero's off-policy correction: trust fewer of an older policy's rewards."""
    return jnp.maximum(1, steps - age // correction_age)
