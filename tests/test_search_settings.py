"""The searches under JAX's optional settings, and on inputs of other types than the usual."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest

from muzero import search
from muzero.devices.jax_settings import lenient
from tests.search_oracle import random_tables, recurrent_fn, root_of

pytestmark = pytest.mark.filterwarnings("error")

INVALID = np.array([[0, 1, 0, 0, 0], [0, 0, 0, 0, 1]])


@contextlib.contextmanager
def strict(prng="rbg"):
    with (
        jax.enable_x64(),
        jax.default_prng_impl(prng),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.legacy_prng_key("error"),
    ):
        yield


def raw_key():
    return jax.random.key_data(jax.random.key(0))


def two_moves(dtype, rewards=(0.25, 1, 0.5)):
    """A root and a model. The first action earns its reward, and any second one 1 more."""
    rewards = np.array(rewards, dtype)

    def model(params, key, action, embedding):
        is_first = embedding["last"] < 0
        step = mctx.RecurrentFnOutput(
            reward=jnp.where(is_first, jnp.asarray(rewards)[action], 1),
            discount=is_first.astype(dtype),
            prior_logits=np.zeros((len(action), 3), dtype),
            value=is_first.astype(dtype),
        )
        return step, {**embedding, "last": action}

    keys = jax.random.split(jax.random.key(1), 2)
    embedding = {"last": np.full(2, -1, np.int32), "keys": keys, "nothing": (None, ())}
    root = mctx.RootFnOutput(
        prior_logits=np.zeros((2, 3), dtype), value=np.ones(2, dtype), embedding=embedding
    )
    return root, model


def test_lenient_lifts_the_checks_for_one_call_and_nothing_else():
    def loose():
        return jnp.ones((1, 2)) * jnp.arange(2), jax.random.split(raw_key())

    with strict():
        product, keys = lenient()(loose)()
        assert (product.tolist(), product.dtype, keys.shape) == ([[0, 1]], np.float64, (2, 4))
        with pytest.raises(ValueError, match="promotion"):
            loose()


@pytest.mark.parametrize(
    ("name", "options", "dtype", "prng", "mask"),
    [
        ("gumbel_muzero_policy", {"rerank": True}, np.float32, "unsafe_rbg", bool),
        ("gumbel_muzero_policy", {"waves": True}, np.float64, "rbg", int),
        ("muzero_policy", {}, np.float32, "rbg", float),
    ],
)
def test_agrees_with_mctx_under_every_strict_setting(name, options, dtype, prng, mask):
    tables = jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, random_tables(5))
    # With a fixed scale of Q, the order within a sweep does not matter.
    shared = {
        "max_depth": 3,
        "qtransform": functools.partial(mctx.qtransform_by_min_max, min_value=-3, max_value=3),
    }
    if name == "gumbel_muzero_policy":
        shared["max_num_considered_actions"] = 4

    def run(policy, **options):
        root, invalid = root_of(tables, np.arange(2)), INVALID.astype(mask)
        return jax.jit(
            lambda key: policy(tables, key, root, recurrent_fn, 16, invalid, **shared, **options)
        )(raw_key())

    with strict(prng):
        ours = run(getattr(search, name), **options)
        with lenient():
            theirs = run(getattr(mctx, name))
            summaries = [
                (o.action, o.action_weights, o.search_tree.summary()) for o in (ours, theirs)
            ]
    assert [x.dtype for x in jax.tree.leaves(ours)] == [x.dtype for x in jax.tree.leaves(theirs)]
    close = functools.partial(np.testing.assert_allclose, atol=100 * np.finfo(dtype).eps, rtol=0)
    jax.tree.map(close, *summaries)


def test_gumbel_ranks_in_double_precision():
    with strict():
        root, model = two_moves(np.float64, rewards=(0, 0, 0))
        root = root.replace(prior_logits=np.array([[1, 1 + 1e-12, 0]] * 2))
        policy = functools.partial(search.gumbel_muzero_policy, gumbel_scale=0)
        action = jax.jit(lambda key: policy(None, key, root, model, 1).action)(raw_key())
    assert action.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("dtype", "policy"), [(np.float64, search.at_random), (np.float16, search.by_prior)]
)
def test_rollouts_find_the_true_values_under_every_strict_setting(dtype, policy):
    with strict():
        root, model = two_moves(dtype, rewards=(0.1, 1, 0.5))
        out = search.rollout_policy(None, raw_key(), root, model, 2, np.eye(2, 3), policy=policy)
    assert out.action.tolist() == [1, 2]
    expected = [[-np.inf, 2, 1.5], [1.1, -np.inf, 1.5]]
    np.testing.assert_allclose(out.qvalues, expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("policy", "dtype"), [(search.muzero_policy, jnp.bfloat16), (search.uct_policy, np.float32)]
)
def test_a_scan_carries_the_subtree_under_every_strict_setting(policy, dtype):
    def move(subtree, _):
        tree = policy(None, raw_key(), root, model, 6, subtree=subtree).search_tree
        return search.subtree_after(tree, None, 13), tree.node_visits[:, 0]

    with strict():
        root, model = two_moves(dtype)
        _, visits = jax.jit(lambda: jax.lax.scan(move, search.empty_subtree(root, 13), length=2))()
    assert visits.tolist() == [[7, 7], [13, 13]]


def test_timed_search_and_the_papers_transform_under_every_strict_setting():
    transform = search.qtransform_by_tree_min_max
    with strict("unsafe_rbg"):
        root, model = two_moves(np.float64)
        out = search.timed_muzero_policy(
            None, raw_key(), root, model, 1, 40, np.eye(2, 3, dtype=bool), 1,
            qtransform=transform, dirichlet_fraction=0, pb_c_init=5, clock=lambda: 0,
        )  # fmt: skip
        q = transform(jax.tree.map(lambda x: x[0], out.search_tree), 0)
    assert out.search_tree.node_visits[:, 0].tolist() == [41, 41]
    assert q.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "qtransform", [mctx.qtransform_by_parent_and_siblings, search.qtransform_by_tree_min_max]
)
def test_equal_values_in_float16_leave_the_choice_to_the_prior(qtransform):
    root, model = two_moves(np.float16, rewards=(0, 0, 0))
    root = root.replace(prior_logits=np.float16([[9, 0, 0], [0, 0, 9]]))
    policy = functools.partial(search.muzero_policy, qtransform=qtransform, dirichlet_fraction=0)
    weights = jax.jit(lambda key: policy(None, key, root, model, 4).action_weights)(raw_key())
    assert weights.tolist() == [[1, 0, 0], [0, 0, 1]]


def test_a_subtree_keeps_float16_values_whose_total_would_overflow():
    tree = search.empty_subtree(two_moves(np.float16)[0], 1)
    tree = tree.replace(node_values=np.float16([[300], [1]]), node_visits=np.int32([[300], [1]]))
    kept = jax.jit(lambda: search.subtree_after(tree, None, 1))()
    assert kept.node_values.tolist() == [[300], [1]]


def test_a_root_of_whole_numbers_does_not_round_the_tree():
    root, model = two_moves(np.float32)
    root = root.replace(prior_logits=np.zeros((2, 3), int), value=np.zeros(2, int))
    out = jax.jit(lambda key: search.gumbel_muzero_policy(None, key, root, model, 3))(raw_key())
    assert out.search_tree.summary().qvalues.tolist() == [[1.25, 2, 1.5]] * 2


def test_no_simulations_without_jit_on_numpy_doubles():
    root, model = two_moves(np.float64)
    with jax.disable_jit(), jax.debug_nans():
        out = search.gumbel_muzero_policy(None, np.asarray(raw_key()), root, model, 0, np.eye(2, 3))
    assert out.action_weights.tolist() == [[0, 0.5, 0.5], [0.5, 0, 0.5]]


def test_the_lowest_float32_is_illegal_in_double_precision_too():
    logits = np.array([[np.finfo(np.float32).min, 0]] * 20, np.float64)
    with strict():
        assert search.at_random(None, raw_key(), logits, None).tolist() == [1] * 20


@pytest.mark.parametrize(
    "policy",
    [search.gumbel_muzero_policy, search.muzero_policy, search.uct_policy, search.rollout_policy],
)
def test_shapes_that_would_broadcast_are_refused(policy):
    root, model = two_moves(np.float32)
    with pytest.raises(ValueError, match=r"invalid_actions has shape \(3,\)"):
        policy(None, raw_key(), root, model, 4, np.zeros(3))
    with pytest.raises(ValueError, match=r"embedding holds an array of shape \(1,\)"):
        policy(None, raw_key(), root.replace(embedding=np.zeros(1)), model, 4)
