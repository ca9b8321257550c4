import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from muzero.objectives.returns import corrected_horizon, lambda_returns


def episode_returns(rewards, discounts, values, steps=5):
    """One episode and its final row, followed by rows that must not matter."""
    junk = [99.0] * (steps + 1)
    final = np.arange(len(rewards) + len(junk)) == len(rewards)
    arrays = (rewards + junk, discounts + junk, final, values + junk[1:])
    return lambda_returns(*map(jnp.array, arrays), 1.0, steps)[: len(rewards)].tolist()


def test_rewards_belong_to_the_side_to_move():
    assert episode_returns([0, 0, 1], [-1, -1, 0], [7, 7, 7, 7]) == [1, -1, 1]


def test_an_extra_turn_keeps_the_sign():
    assert episode_returns([0, 1], [1, 0], [7, 7, 7]) == [1, 1]


@pytest.mark.parametrize(("discount", "expected"), [(0.9, 10), (0, 1)])
def test_a_time_limit_bootstraps_and_termination_does_not(discount, expected):
    assert episode_returns([1], [discount], [0, 10]) == pytest.approx([expected])


def test_a_cut_off_episode_bootstraps_from_its_own_final_observation():
    assert episode_returns([0, 0, 0], [0.5] * 3, [0, 1, 2, 3], steps=1) == [0.5, 1, 1.5]


def n_step(reward, discount, final, value, t, n):
    total, weight = 0.0, 1.0
    for _ in range(n):
        if final[t]:
            break
        total, weight, t = total + weight * reward[t], weight * discount[t], t + 1
    return total + weight * value[t]


@given(st.integers(0, 2**32), st.integers(1, 6), st.floats(0, 1), st.none() | st.integers(1, 6))
def test_returns_are_the_weighted_mean_of_n_step_returns(seed, steps, td_lambda, horizon):
    random = np.random.default_rng(seed)
    reward, value = random.normal(size=(2, 12))
    arrays = (reward, random.choice([0.9, -0.9, 0], 12), random.random(12) < 0.2, value)
    last = min(steps, horizon or steps)
    weights = [(1 - td_lambda) * td_lambda**i for i in range(last - 1)] + [td_lambda ** (last - 1)]
    expected = [
        sum(weight * n_step(*arrays, t, n) for n, weight in enumerate(weights, 1))
        for t in range(12 - steps)
    ]
    found = lambda_returns(*map(jnp.array, arrays), td_lambda, steps, horizon)
    assert_allclose(found, expected, atol=1e-5)


def test_older_samples_get_shorter_returns():
    horizons = corrected_horizon(jnp.array([0, 99, 100, 350, 10**6]), steps=5, correction_age=100)
    assert horizons.tolist() == [5, 5, 4, 2, 1]
