"""Histories, scales, layouts and augmentation: what h is shown."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from muzero.config.settings import Environment, Loss
from muzero.envs import registry
from muzero.envs.spaces import Field, Spec
from muzero.networks.bodies import sort_parts
from muzero.objectives import scales
from muzero.objectives.augmentation import augment
from muzero.replay import ring
from tests.probes import Counter, HostedRooms, fixed_lengths
from tests.support import KEY, advanced, random_model


def test_a_history_is_gymnasiums_frame_stack():
    envs = registry.make("gymnasium:CartPole-v1", Environment(history=3)).vector(1)
    theirs = gymnasium.wrappers.FrameStackObservation(gymnasium.make("CartPole-v1"), 3)
    assert_array_equal(envs.reset(seed=[0])[0][0], theirs.reset(seed=0)[0])
    over, episodes = False, 0
    for _ in range(30):
        expected = theirs.reset()[0] if over else theirs.step(0)[0]
        found, _, (over,), _, _ = envs.step(np.array([0]))
        assert_array_equal(found[0], expected)
        episodes += over
    assert episodes >= 2


def test_the_last_action_is_one_hot_from_its_start_and_blank_at_an_episodes_first_step():
    env = registry.make(HostedRooms, Environment(last_action=True))
    batch = env.open(50)
    assert not batch.reset(0).observation[1].any()
    first = batch.step(np.zeros(50, int))
    assert first.observation[1].tolist() == [[True, False]] * 50
    second = batch.step(np.ones(50, int))
    assert second.observation[1].tolist() == [[False, not over] for over in first.final]
    assert 0 < first.final.sum() < 50


@pytest.mark.parametrize("env", [Counter, fixed_lengths(1000)])
def test_replay_gives_back_the_stacks_that_the_agent_acted_on(env):
    settings = {"history": 3, "last_action": True, "max_steps": 4, "count": 1}
    state = advanced({"environment": settings, "environment.count": 1}, env, [12])
    assert state.replay.rows.observation[0].shape == (256, 1, 1)
    first = 5 + int(state.replay.rows.final[0, 0])  # On the host, a run begins with a reset.
    rows = ring.read_stacked(state.replay, first + np.arange(6), 3)
    counts, actions = rows.observation
    assert counts[..., 0].tolist() == [
        [0, 0, 0],
        [0, 0, 1],
        [0, 1, 2],
        [1, 2, 3],
        [2, 3, 4],
        [0] * 3,
    ]
    assert_array_equal(actions.any(-1), counts[..., 0] > 0)
    assert_array_equal(actions[3].argmax(-1), rows.action[:3])
    written = int(state.replay.written)
    assert (
        state.timestep.observation[0].ravel().tolist() == counts[written - first - 5, :, 0].tolist()
    )


def moments_of(batches):
    seen = jnp.zeros((2, *batches.shape[2:]))
    for count, batch in enumerate(batches, 1):
        seen = jax.jit(scales.moments_after)(seen, batch, count)
    return seen


def test_readings_of_any_scale_and_offset_become_the_same_input():
    readings = np.random.default_rng(0).normal(size=(30, 7, 1))
    batches = np.float32(readings * [1, 1e-6, 1e6, 1, 0] + [0, 0, 0, 1000, 0.1])
    seen, flat = moments_of(batches), batches.reshape(-1, 5).astype(float)
    assert_allclose(seen, [flat.mean(0), flat.var(0)], rtol=1e-3, atol=1e-30)
    encoded = Spec(Field((5,), "float32"), 2).encode(batches[0], seen)
    expected = np.arcsinh((readings[0] - readings.mean()) / readings.std())
    assert_allclose(encoded, expected * [1, 1, 1, 1, 0], atol=1e-3)


def test_the_largest_float_as_a_sentinel_stays_finite():
    batches = np.float32([[[0], [1]], [[np.finfo(np.float32).max], [2]]])
    encoded = Spec(Field((1,), "float32"), 2).encode(batches[1], moments_of(batches))
    assert_allclose(encoded[:, 0], np.arcsinh([3**0.5, -(3**-0.5)]), rtol=1e-4)


@pytest.mark.parametrize(("glimpse", "centred"), [(0, True), (3, False)])
def test_a_grid_that_glimpses_read_is_not_centred(glimpse, centred):
    spec = Spec(Field((10, 10, 2), "float32"), 2)
    _, params = random_model({"network.standardise": True, "network.glimpse": glimpse}, spec)
    assert (params["moments"] is not None) == centred


def test_many_categories_are_not_an_image():
    spec = Spec(Field((20,), "int32", 20, (0,) * 20), 2)
    images, (vector,) = sort_parts(spec.encode(np.arange(20)[None]), history=1)
    assert not images and vector.tolist() == [np.eye(20).ravel().tolist()]


def test_an_image_loses_its_background():
    batches = np.tile(np.random.default_rng(0).integers(255, size=(8, 8, 1)), (2, 2, 1, 1, 1))
    batches[:, :, 3, 3, 0] = [0, 64]
    spec = Spec(Field((8, 8, 1), "uint8", pixels=True), 2)
    encoded = np.array(spec.encode(batches[0], moments_of(batches)))
    assert encoded[:, 3, 3, 0].tolist() == [-2, 2] and np.count_nonzero(encoded) == 2


@pytest.mark.parametrize(
    ("frame", "history", "expected"),
    [
        ((30, 40, 3), 1, (30, 40, 3)),
        ((3, 30, 40), 1, (30, 40, 3)),
        ((12, 84, 84), 1, (84, 84, 12)),
        ((8, 8, 119), 1, (8, 8, 119)),
        ((30, 40), 1, (30, 40, 1)),
        ((30, 40), 4, (30, 40, 4)),
        ((3, 30, 40), 2, (30, 40, 6)),
        ((6, 7, 2), 1, (84,)),
        ((10, 12), 1, (120,)),
        ((30,), 32, (960,)),
    ],
)
def test_images_are_found_in_any_layout(frame, history, expected):
    images, vectors = sort_parts(
        Spec(Field(frame, "float32"), 2, history=history).blank(1), history
    )
    assert [part.shape[1:] for part in images + vectors] == [expected]


def test_channels_first_and_last_give_the_same_image():
    image = np.random.default_rng(0).random((1, 9, 10, 3), np.float32)
    assert_array_equal(sort_parts(np.moveaxis(image, -1, 1), 1)[0][0], image)


def test_augmentation_moves_a_stacks_frames_together_and_leaves_vectors_alone():
    spec = Spec((Field((9, 9, 1), "uint8", pixels=True), Field((3,), "float32")), 2, history=2)
    images, vectors = np.zeros((20, 20, 2, 9, 9, 1), np.uint8), np.ones((20, 20, 2, 3))
    images[:, :, :, 4, 4] = 100
    moved, same = augment(spec, Loss(shift=1, intensity=0.1), KEY, (images, vectors))
    assert_array_equal(same, vectors)
    assert_array_equal(moved[:, :, 0], moved[:, :, 1])
    _, _, _, ys, xs, _ = np.nonzero(np.asarray(moved))
    assert set(zip(ys, xs, strict=True)) == {(y, x) for y in (3, 4, 5) for x in (3, 4, 5)}
    brightness = moved.max((2, 3, 4, 5))
    assert (brightness.mean(), brightness.std()) == pytest.approx((100, 9.6), abs=1.5)
