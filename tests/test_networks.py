import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from muzero import config
from muzero.config.settings import Optimizer
from muzero.envs.spaces import Field, Spec
from muzero.networks import boards
from muzero.networks.convolution import Convolution
from muzero.networks.glimpses import Glimpses, profiles, window
from muzero.networks.heads import Categorical, squash, two_hot, unsquash
from muzero.objectives import targets
from muzero.objectives.loss import unrolled_loss
from muzero.training import optimizers
from tests.support import KEY, random_model, random_rows


def test_squashing_matches_the_worked_example_in_float32():
    assert_allclose(squash(jnp.float32([3, -3])), [1.003, -1.003], rtol=1e-6)
    assert_allclose(unsquash(jnp.float32([1.003, -1.003])), [3, -3], rtol=1e-6)


@given(st.floats(-8, 6), st.sampled_from([-1, 1]))
def test_squashing_is_the_papers_and_inverts_at_every_size(exponent, sign):
    x = sign * 10.0**exponent
    paper = np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + 0.001 * x
    assert_allclose(squash(jnp.float32(x)), paper, rtol=1e-5)
    assert_allclose(unsquash(jnp.float32(paper)), x, rtol=1e-5)


def test_two_hot_shares_between_neighbours_and_keeps_the_rest_at_the_ends():
    encoded = two_hot(jnp.array([0.2, 1, 7, -7]), np.linspace(-1, 1, 5))
    expected = [[0, 0, 0.6, 0.4, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0, 1], [1, 0, 0, 0, 0]]
    assert_allclose(encoded, expected, atol=1e-6)


@given(st.floats(-400, 400))
def test_a_categorical_head_at_its_least_loss_predicts_the_target(target):
    head, target = Categorical(61, 20), jnp.float32(target)
    logits = jnp.log(two_hot(squash(target), head.bins) + 1e-12)
    assert_allclose(jax.grad(head.loss)(logits, target), 0, atol=1e-5)
    assert_allclose(head.predict(logits), target, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (4, 2), (4, 4)])
def test_the_convolution_and_its_gradient_are_flaxs(size, stride):
    images = jax.random.normal(KEY, (2, 11, 10, 3))
    ours, theirs = Convolution(5, size, stride), nn.Conv(5, (size, size), stride, "VALID")
    params = theirs.init(KEY, images)

    def summary(module):
        loss = jax.value_and_grad(lambda p, x: jnp.sin(module.apply(p, x)).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(loss)(params, images))

    for found, expected in zip(summary(ours), summary(theirs), strict=True):
        assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("platform", "is_native"), [("cpu", False), ("cuda", True)])
def test_only_a_cpu_replaces_the_convolution(platform, is_native):
    module, images = Convolution(4), jnp.zeros((1, 8, 8, 2))
    export = jax.export.export(jax.jit(module.apply), platforms=[platform])
    text = export(module.init(KEY, images), images).mlir_module()
    assert ("stablehlo.convolution" in text) == is_native


def scattered_planes():
    """Plane 0 is crowded, plane 1 holds one object, and plane 2 is empty. And where it is."""
    random = np.random.default_rng(0)
    images, (ys, xs) = (
        np.zeros((20, 9, 11, 3), np.float32),
        random.integers((9, 11), size=(20, 2)).T,
    )
    images[..., 0] = random.random((20, 9, 11)) < 0.3
    images[np.arange(20), ys, xs, 1] = 2
    return images, ys, xs


@pytest.mark.parametrize("size", [4, 5])
def test_a_glimpse_is_the_window_around_its_object_with_zeros_past_the_edge(size):
    images, ys, xs = scattered_planes()
    found = window(images, np.eye(9)[ys], np.eye(11)[xs], size)
    padded = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)])
    for each, image, y, x in zip(found, padded, ys, xs, strict=True):
        expected = image[y : y + size, x : x + size].swapaxes(0, 1)
        assert_allclose(each, expected)


def test_profiles_are_sums_by_row_and_by_column():
    images, _, _ = scattered_planes()
    by_row, by_column = profiles(images)
    assert_allclose(by_row, images.sum(2))
    assert_allclose(by_column, images.sum(1))


def test_the_loss_draws_a_glimpse_to_the_plane_that_holds_one_object():
    model, params = random_model({"network.glimpse": 3}, Spec(Field((9, 11, 3), "float32"), 3))
    glimpses = params["networks"]["representation"]["Glimpses_0"]
    glimpses["interest"][:] = glimpses["Dense_0"]["kernel"][:] = 0  # So the task has no say.
    rows = random_rows(model)
    rows = rows._replace(observation=scattered_planes()[0][None, : model.window])

    def loss(params):
        batch = targets.build(model, params, KEY, rows, np.zeros(1, int))
        return unrolled_loss(model, params, params, batch, np.ones(2))[0]

    slope = jax.jit(jax.grad(loss))(params)["networks"]["representation"]["Glimpses_0"]["interest"]
    assert np.sign(slope[0]).tolist() == [1, -1, 1]


def test_a_second_glimpse_is_drawn_to_another_object():
    images = np.zeros((1, 9, 9, 3), np.float32)
    images[0, 2, 2, :2] = images[0, 6, 5, 2] = 1
    glimpses = Glimpses(3, 4, objects=2)
    params = jax.jit(glimpses.init)(KEY, images)["params"]

    def second_blur(interest):
        variables = {"params": params | {"interest": interest}}
        return glimpses.apply(variables, images, mutable="losses")[1]["losses"]["blur"][1].sum()

    slope = jax.jit(jax.grad(second_blur))(np.float32([[1, 0, 0], [0, 0, 0], [0, 0, 0]]))
    assert np.sign(slope[1]).tolist() == [1, 1, -1]


@pytest.mark.parametrize("small", [0, 2**30])
def test_lines_read_every_run_of_four_in_connect_four(monkeypatch, small):
    from pgx._src.games.connect_four import IDX

    monkeypatch.setattr(boards, "SMALL_BOARD", small)
    board = np.random.default_rng(0).integers(2, size=(1, 6, 7, 2)).astype(np.float32)
    identity = {"Dense_0": {"kernel": np.eye(8, dtype=np.float32), "bias": np.zeros(8, np.float32)}}
    found = jax.jit(boards.Lines(8, 4).apply)({"params": identity}, board)[0]
    assert sorted(found.tolist()) == sorted(board.reshape(42, 2)[IDX].reshape(69, 8).tolist())


def test_that_loss_teaches_the_layers_below_a_glimpse_nothing():
    def blur(images):
        _, made = Glimpses(3, 4).init_with_output(KEY, images)
        return made["losses"]["blur"][0].sum()

    value, slope = jax.jit(jax.value_and_grad(blur))(np.float32(scattered_planes()[0]))
    assert value > 0 and not slope.any()


@pytest.mark.parametrize(
    "observation",
    [
        Field((), "float32"),
        Field((84, 96, 3), "uint8", pixels=True),
        {"map": Field((10, 10, 2), "bool"), "rest": (Field((2,), "int32", 4, (0, 1)),)},
    ],
)
@pytest.mark.parametrize("glimpse", [0, 5])
def test_any_observation_becomes_one_latent(observation, glimpse):
    spec = Spec(observation, 2)
    model, params = random_model({"network.glimpse": glimpse}, spec)
    assert jax.eval_shape(model.represent, params, spec.blank(3)).shape == (3, 8)
    assert Spec.from_json(spec.to_json()) == spec


def test_discrete_observations_are_one_hot_from_their_start():
    assert Spec(Field((), "int32", 3, 5), 2).encode([6]).tolist() == [[0, 1, 0]]


def test_the_order_of_a_dicts_keys_does_not_matter():
    model, params = random_model({}, Spec({key: Field((), "float32") for key in "ba"}, 2))
    first = model.represent(params, {"a": [1.0], "b": [2.0]})
    assert_allclose(model.represent(params, {"b": [2.0], "a": [1.0]}), first)
    assert not np.allclose(model.represent(params, {"b": [1.0], "a": [2.0]}), first)


def test_the_papers_latents_span_zero_to_one():
    model, params = random_model({"network.latent_norm": "minmax"})
    latent = model.represent(params, np.ones((2, 3)))
    for each in (latent, model.dynamics(params, latent, jnp.arange(2)).latent):
        assert_allclose([each.min(-1), each.max(-1)], [[0, 0], [1, 1]], atol=1e-6)


@pytest.mark.parametrize(("sign", "expected"), [(0, -0.9), (1, 0), (2, 0.9)])
def test_the_discount_includes_gamma_the_end_and_the_change_of_player(sign, expected):
    model, params = random_model({"discount": 0.9})
    params["networks"]["dynamics"]["discount"]["bias"][sign] = 100
    step = model.dynamics(params, jnp.ones((1, 8)), jnp.array([0]))
    assert_allclose(step.discount, [expected], atol=1e-6)


def test_a_value_prefix_gives_single_rewards_and_restarts_after_an_unroll():
    model, params = random_model({"network.value_prefix": True})
    action, latent = jnp.array([1]), model.represent(params, np.ones((1, 3)))
    for _ in range(2):
        state, memory, total = latent.state, model.blank_memory(1), 0
        for _ in range(model.config.loss.unroll):
            state, prefix, _, memory = model.apply_g(params, state, action, memory)
            latent, reward, _ = model.dynamics(params, latent, action)
            total += reward
            assert_allclose(total, prefix[:, 0], atol=1e-6)


def test_bfloat16_leaves_the_output_layers_weights_as_they_are():
    model, params = random_model({"network.precision": "bfloat16"})
    fine = np.float32([1, 1 + 2**-12, 1 + 2**-11])  # All are 1 in bfloat16.
    networks = params["networks"]
    for layer in (networks["prediction"]["policy"], networks["dynamics"]["discount"]):
        layer.update(kernel=0 * layer["kernel"], bias=fine)
    latent = np.ones((1, 8), np.float32)
    assert model.predict(params, latent).policy_logits[0].tolist() == fine.tolist()
    assert model.apply_g(params, latent, np.zeros(1, int), None)[2][0].tolist() == fine.tolist()


def test_muon_leaves_to_adam_what_its_setting_says():
    """Adam's first step is the sign of the gradient, and Muon's is not."""
    shapes = {"dense": (8, 8), "narrow": (8, 7), "bias": (8,), "convolution": (3, 3, 8, 8)}
    params = {
        name: np.random.default_rng(0).normal(size=x).astype(np.float32)
        for name, x in shapes.items()
    }
    muon = optimizers.direction(Optimizer(kind="muon", smallest_matrix=8, weight_decay=0))
    steps, _ = jax.jit(muon.update)(params, muon.init(params), params)
    assert [name for name, x in steps.items() if abs(x).std() > 0.01] == ["dense"]
    assert "convolutions are left to AdamW" in config.SCHEMA["optimizer.smallest_matrix"][1].meaning
