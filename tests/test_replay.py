import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from muzero import config
from muzero.replay import priorities, ring
from muzero.storage import checkpoints
from muzero.training.assembly import prepare
from muzero.types import Row
from tests.probes import Counter
from tests.support import KEY, TINY, advanced


def numbered_row(step, environments, final=False):
    """Environment e at step t observes 1000 e + t."""
    blank = Row(*[None] * len(Row._fields))
    observation = 1000 * jnp.arange(environments) + step
    return blank._replace(observation=observation, final=jnp.full(environments, final))


@jax.jit(static_argnums=(3, 4))
def add(stored, ranked, row, window, history=1):
    stored = ring.add(stored, row)
    return stored, priorities.admit(ranked, stored, window, history)


def filled(length, steps, window, environments=1, final_at=None, history=1):
    stored = ring.create(numbered_row(0, environments), length)
    ranked = priorities.create(length * environments)
    for step in range(steps):
        row = numbered_row(step, environments, step == final_at)
        stored, ranked = add(stored, ranked, row, window, history)
    return stored, ranked


def windows_drawn(stored, first, window):
    rows = ring.read(stored, ring.following(stored, first, window))
    return set(map(tuple, rows.observation.tolist()))


@given(st.integers(3, 30))
@pytest.mark.parametrize("prioritised", [False, True])
def test_every_consecutive_window_and_no_other_is_drawn(prioritised, steps):
    stored, ranked = filled(8, steps, window=3, environments=2)
    first = priorities.draw(ranked, KEY, 500) if prioritised else ring.draw(stored, KEY, 500, 3)
    starts = [1000 * e + t for e in range(2) for t in range(max(steps - 8, 0), steps - 2)]
    assert windows_drawn(stored, first, 3) == {(t, t + 1, t + 2) for t in starts}


@given(st.integers(5, 30))
@pytest.mark.parametrize("prioritised", [False, True])
def test_no_window_is_drawn_whose_earlier_frames_are_gone(prioritised, steps):
    stored, ranked = filled(8, steps, window=3, history=3)
    first = priorities.draw(ranked, KEY, 500) if prioritised else ring.draw(stored, KEY, 500, 3, 3)
    stacks = set(map(tuple, ring.read_stacked(stored, first, 3).observation.tolist()))
    assert stacks == {(t - 2, t - 1, t) for t in range(max(steps - 8, 0) + 2, steps - 2)}


def test_the_last_move_of_an_episode_starts_windows_too():
    stored, ranked = filled(8, 11, window=3, final_at=6)
    starts = {window[0] for window in windows_drawn(stored, priorities.draw(ranked, KEY, 500), 3)}
    assert starts == {3, 4, 5, 7, 8}


def test_age_counts_the_steps_of_all_environments():
    stored, _ = filled(8, 11, window=3, environments=2)
    positions = jnp.arange(16)
    stored_at = ring.read(stored, positions).observation % 1000
    assert ring.age(stored, positions).tolist() == (2 * (10 - stored_at)).tolist()


def test_an_exactly_full_ring_comes_back_from_a_checkpoint_in_order(tmp_path):
    state = advanced({}, Counter, [64])
    checkpoints.save(tmp_path, state, seconds=1.5)
    restored, seconds = checkpoints.restore(checkpoints.latest(tmp_path), state)
    assert seconds == 1.5
    assert restored.replay.rows.observation[..., 0].T.tolist() == [list(range(64))] * 4


@pytest.mark.parametrize("game", ["asterix", "breakout", "freeway", "seaquest", "space_invaders"])
def test_every_minatar_games_state_comes_back_from_a_checkpoint(tmp_path, game):
    """Asterix's holds an empty array."""
    like = prepare(config.build(TINY | {"env": f"minatar:{game}"})).abstract_state
    state = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), like)
    checkpoints.save(tmp_path, state, seconds=0)
    restored, _ = checkpoints.restore(checkpoints.latest(tmp_path), like)
    chex.assert_trees_all_equal(jax.device_get(restored), state, strict=True)


def test_errors_past_the_end_of_an_episode_change_no_priority():
    _, ranked = filled(8, 4, window=1, final_at=3)
    ranked = priorities.update(ranked, jnp.array([2, 3, 4]), jnp.array([5.0, 9, 9]), exponent=1)
    assert_allclose(ranked.of(jnp.arange(8)), [1, 1, 5, 0, 0, 0, 0, 0], atol=1e-3)


def test_an_unwritten_slot_is_never_drawn_after_many_updates():
    stored, ranked = filled(2000, 3, window=1)

    def update(ranked, key):
        errors = 10 ** jax.random.uniform(key, (3,), minval=-6, maxval=6)
        drawn = priorities.draw(ranked, key, 64)
        touched = ring.following(stored, drawn[:1], 3)[0]
        return priorities.update(ranked, touched, errors, exponent=1), drawn

    _, drawn = jax.lax.scan(update, ranked, jax.random.split(KEY, 1000))
    assert set(np.unique(drawn)) == {0, 1, 2}


def test_draws_follow_the_priorities_at_a_million_steps_and_weights_undo_them():
    size, draws = 1_000_000, 40_000
    positions = jnp.array([0, 31, 32, 1025, 500_000, size - 1])
    errors = jnp.array([1.0, 4, 9, 16, 25, 36])
    ranked = priorities.assign(priorities.create(size), positions, jnp.ones(6))
    ranked = priorities.update(ranked, positions, errors, exponent=0.5)
    drawn = priorities.draw(ranked, KEY, draws)
    hits = np.asarray(drawn[:, None] == positions)
    assert hits.sum() == draws
    assert_allclose(hits.mean(0), np.arange(1, 7) / 21, atol=0.008)
    weights = priorities.importance_weights(ranked, drawn, exponent=1)
    assert_allclose(weights @ hits / draws, 1, atol=0.09)
