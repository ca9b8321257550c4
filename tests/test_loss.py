import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from muzero.objectives import targets
from muzero.objectives.loss import unrolled_loss
from tests.support import KEY, random_model, random_rows
from tests.test_returns import n_step

EFFICIENT = {"network.value_prefix": True, "network.projector": 8, "targets.correction_age": 10}
STORED = {"targets.bootstrap": "search", "targets.td_lambda": 1, "discount": 0.9}


def build(model, params, rows, age=0):
    return targets.build(model, params, KEY, rows, jnp.full(len(rows.value), age))


def loss_of(model, params, rows):
    batch = build(model, params, rows)
    return unrolled_loss(model, params, params, batch, jnp.ones(len(batch.observation)))[0]


def end_episode(rows, length, terminated, window=0):
    rows.final[window, length] = True
    rows.discount[window, length - 1] = not terminated


@pytest.fixture(scope="module")
def stored_value_targets():
    model, params = random_model(STORED | {"loss.starts": 4, "loss.unroll": 3})
    params["reward_unit"] = np.float32(2)
    return model, jax.jit(lambda rows: build(model, params, rows))


@given(seed=st.integers(0, 2**32))
def test_unrolls_match_a_plain_loop(stored_value_targets, seed):
    model, build_batch = stored_value_targets
    rows, random = random_rows(model, seed, windows=2), np.random.default_rng(seed)
    for window in range(2):
        for end in np.cumsum(random.integers(2, 7, 4)) - 2:
            if end < model.window:
                end_episode(rows, end, random.random() < 0.5, window)
    batch = jax.device_get(build_batch(rows))
    for index, (window, start) in enumerate(itertools.product(range(2), range(4))):
        row = jax.tree.map(lambda x, window=window: x[window], rows)
        assert_array_equal(batch.observation[index], row.observation[start])
        over = terminated = False
        for k, t in enumerate(range(start, start + 4)):
            over = over or row.final[t]
            assert (batch.playing[k, index], batch.absorbed[k, index]) == (not over, terminated)
            value = n_step(row.reward, 0.9 * row.discount, row.final, row.value, t, 2)
            assert batch.value[k, index] == pytest.approx(0 if over else value / 2, abs=1e-5)
            if k < 3:
                assert batch.reward[k, index] == (0 if over else row.reward[t] / 2)
                assert batch.discount[k, index] == (0 if over else row.discount[t])
                assert over or batch.action[k, index] == row.action[t]
            assert over or (batch.policy[k, index] == row.policy[t]).all()
            terminated = terminated or (not over and row.discount[t] == 0)


def test_the_loss_is_the_papers_sum_written_out():
    model, params = random_model({"loss.starts": 1})
    rows, weights = random_rows(model), model.config.loss
    batch = build(model, params, rows)
    latent, expected = model.represent(params, rows.observation[:, 0]), 0
    for k in range(3):
        policy, value = model.apply_f(params, latent)
        here = -jnp.sum(rows.policy[:, k] * jax.nn.log_softmax(policy))
        expected += (here + model.value_head.loss(value, batch.value[k])) / (2 if k else 1)
        if k < 2:
            latent, reward, discount, _ = model.apply_g(params, latent, rows.action[:, k], None)
            real = model.represent(params, rows.observation[:, k + 1])
            expected += (
                weights.reward * (reward[0, 0] - rows.reward[0, k]) ** 2
                - weights.discount * jax.nn.log_softmax(discount)[0, 2]
                + weights.consistency * jnp.mean((latent - real) ** 2)
            ) / 2
    assert_allclose(loss_of(model, params, rows), expected[0], rtol=1e-5)
    assert_allclose(
        unrolled_loss(model, params, params, batch, jnp.array([3.0]))[0], 3 * expected[0], rtol=1e-5
    )


@pytest.mark.parametrize("settings", [{}, EFFICIENT | {"targets.reanalyse": 1}])
def test_what_is_stored_after_an_episode_never_changes_the_loss(settings):
    model, params = random_model(settings | {"loss.starts": 1, "loss.unroll": 5})
    loss = jax.jit(lambda rows: loss_of(model, params, rows))
    for terminated in (True, False):
        rows, others = random_rows(model), random_rows(model, seed=1)
        end_episode(rows, 2, terminated)
        before = float(loss(rows))
        for name in ("action", "policy", "reward", "value"):
            getattr(rows, name)[:, 2:] = getattr(others, name)[:, 2:]
        rows.observation[:, 3 - terminated :] = others.observation[:, 3 - terminated :]
        rows.discount[:, 2:], rows.final[:, 4] = 0, True
        assert loss(rows) == before
        rows.reward[:, 1] += 1
        assert loss(rows) != before


@pytest.mark.parametrize("terminated", [True, False])
def test_no_reward_is_taught_after_termination_and_nothing_after_truncation(terminated):
    model, params = random_model({"loss.starts": 1, "loss.unroll": 5})
    rows = random_rows(model)
    end_episode(rows, 2, terminated)
    batch = build(model, params, rows)

    def loss(reward, value):
        changed = batch._replace(reward=reward, value=value)
        return unrolled_loss(model, params, params, changed, jnp.ones(1))[0]

    assert not batch.reward[2:].any() and not batch.value[2:].any()
    for gradient in jax.jit(jax.grad(loss, (0, 1)))(batch.reward, batch.value + 0.1):
        assert gradient[:2].all()
        assert ((gradient[2:] != 0) == terminated).all()


def test_a_lost_life_ends_the_targets_before_it_and_not_those_after_it():
    model, params = random_model(STORED)
    rows = random_rows(model)
    rows.reward[:], rows.value[:], rows.discount[0, 0] = 1, 10, 0
    batch = build(model, params, rows)
    assert_allclose(batch.value.T, [[1, 0, 0], [1 + 0.9 + 8.1] * 3], rtol=1e-6)
    assert batch.playing.T.tolist() == [[True, False, False], [True] * 3]
    assert (batch.absorbed == ~batch.playing).all()
    assert batch.reward.T.tolist() == [[1, 0], [1, 1]]


def test_the_last_unroll_step_reaches_h_through_halved_gradients():
    def gradient(scale):
        model, params = random_model(
            {"loss.starts": 1, "loss.unroll": 4, "loss.gradient_scale": scale}
        )
        batch = build(model, params, random_rows(model))
        last_only = batch._replace(playing=batch.playing.at[:4].set(False))
        loss = jax.grad(lambda p: unrolled_loss(model, p, params, last_only, jnp.ones(1))[0])
        return jax.jit(loss)(params)["networks"]["representation"]

    for halved, whole in zip(*map(jax.tree.leaves, (gradient(0.5), gradient(1))), strict=True):
        assert np.abs(whole).max() > 0
        assert_allclose(halved, whole / 2**3, rtol=1e-4, atol=1e-8)


def test_the_value_prefix_is_the_running_sum_and_old_samples_bootstrap_sooner():
    model, params = random_model(EFFICIENT | STORED | {"loss.starts": 1})
    rows = random_rows(model)
    batch = build(model, params, rows, age=10)
    assert_allclose(batch.reward[:, 0], np.cumsum(rows.reward[0, :2]), rtol=1e-6)
    assert_allclose(batch.value[:, 0], rows.reward[0, :3] + 0.9 * rows.value[0, 1:4], rtol=1e-5)


def test_projected_consistency_is_a_cosine_with_no_gradient_through_the_target():
    model, params = random_model({"network.projector": 8, "loss.starts": 1, "loss.unroll": 1})
    rows = random_rows(model)
    batch = build(model, params, rows)
    latent = model.represent(params, rows.observation[:, 0])
    _, guess = model.apply_projector(params, model.dynamics(params, latent, rows.action[:, 0])[0])
    real, _ = model.apply_projector(params, model.represent(params, rows.observation[:, 1]))
    cosine = guess[0] @ real[0] / np.linalg.norm(guess) / np.linalg.norm(real)
    report = unrolled_loss(model, params, params, batch, jnp.ones(1))[1]
    assert_allclose(report.losses["consistency"], 1 - cosine, rtol=1e-5)


@pytest.mark.parametrize("kind", ["gumbel", "puct"])
def test_reanalyse_refreshes_its_share_and_respects_the_stored_legal_actions(kind):
    settings = STORED | {"loss.starts": 1, "search.kind": kind}
    model, params = random_model(settings | {"targets.reanalyse": 0.25})
    rows = random_rows(model, windows=8)
    rows.legal[..., 1] = False
    fresh = jax.jit(lambda rows: build(model, params, rows))(rows)
    stale = build(random_model(settings)[0], params, rows)
    assert not fresh.policy[:, :2, 1].any()
    assert_allclose(fresh.policy.sum(-1), 1, rtol=1e-5)
    assert (fresh.value[:, :2] != stale.value[:, :2]).all()
    assert_array_equal(fresh.policy[:, 2:], stale.policy[:, 2:])
    assert_allclose(fresh.value[:, 2:], stale.value[:, 2:], atol=1e-6)
