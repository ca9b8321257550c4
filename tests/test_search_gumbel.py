"""Gumbel search against the paper in plain Python, and against mctx."""

import functools

import jax
import mctx
import numpy as np
import pytest

from muzero.search import gumbel_muzero_policy, halving, qtransform_by_tree_min_max
from muzero.search.arrays import ranked
from muzero.search.nodes import from_tree
from muzero.search.qtransforms import q_reader
from tests.search_oracle import (
    assert_same_tree,
    assert_valid_tree,
    gumbel_search,
    new_root,
    ragged_mask,
    random_tables,
    recurrent_fn,
    root_of,
)

KEY = jax.random.key(0)
IN_WAVES = functools.partial(gumbel_muzero_policy, waves=True)
ONE_BY_ONE = functools.partial(gumbel_muzero_policy, waves=False)


def searcher(policy, tables, batch, simulations, model=recurrent_fn, **options):
    root = root_of(tables, np.arange(batch))
    return jax.jit(lambda mask=None: policy(tables, KEY, root, model, simulations, mask, **options))


def assert_follows_the_paper(out, tables, simulations, considered, invalid):
    assert_valid_tree(out.search_tree)
    out = jax.tree.map(np.asarray, out)
    tree = out.search_tree
    assert (tree.children_visits[:, 0].sum(-1) == simulations).all()
    for b, gumbel in enumerate(tree.extra_data.root_gumbel):
        root = new_root(tables, b)
        action, policy = gumbel_search(root, gumbel, simulations, considered, invalid[b])
        assert out.action[b] == action
        assert tree.children_visits[b, 0].tolist() == root.visits().tolist()
        assert tree.node_values[b, 0] == pytest.approx(root.value(), abs=1e-5)
        np.testing.assert_allclose(out.action_weights[b], policy, atol=1e-4)


def test_sweeps_worked_out_on_paper():
    assert halving.sweeps(16, 32) == [16, 8, 4, 4]
    assert halving.sweeps(6, 16) == [6, 3, 2, 2, 2, 1]
    assert halving.sweeps(16, 5) == [5]
    assert halving.sweeps(1, 3) == [1, 1, 1]


@pytest.mark.parametrize(("actions", "simulations"), [(5, 1), (6, 8), (3, 41)])
def test_waves_follow_the_paper(actions, simulations):
    tables = random_tables(actions)
    out = searcher(IN_WAVES, tables, 24, simulations)()
    assert_follows_the_paper(out, tables, simulations, 16, np.zeros((24, actions), bool))


def test_any_legal_count_follows_the_paper():
    tables = random_tables(7)
    search = searcher(IN_WAVES, tables, 21, 20, max_num_considered_actions=4)
    enough_for_waves = np.eye(7, dtype=bool)[np.arange(21) % 7]
    for invalid in (ragged_mask(21, 7), enough_for_waves):
        assert_follows_the_paper(search(invalid), tables, 20, 4, invalid)


def test_a_sweep_is_one_call_of_the_model_and_no_row_is_wasted():
    calls = []

    def counted(tables, key, action, state):
        assert action.shape == state.shape == (3,)

        def record(action):
            calls.append(action.size)
            return action

        action = jax.pure_callback(record, action, action, vmap_method="expand_dims")
        return recurrent_fn(tables, key, action, state)

    tables = random_tables(18)
    out = searcher(gumbel_muzero_policy, tables, 3, 32, counted)()
    assert_follows_the_paper(out, tables, 32, 16, np.zeros((3, 18), bool))
    assert calls == [3 * 16, 3 * 8, 3 * 4, 3 * 4]


@pytest.mark.parametrize(
    "options", [{}, {"rescale_values": False, "value_scale": 3}, {"use_mixed_value": False}]
)
def test_the_default_q_transform_gives_mctxs_values_at_every_node(options):
    transform = functools.partial(mctx.qtransform_completed_by_mix_value, **options)
    tree = searched_by_mctx()
    expected = jax.vmap(lambda node: jax.vmap(transform, (0, None))(tree, node))(np.arange(13))
    found = jax.jit(lambda: q_reader(transform, from_tree(tree), 8, None)(np.arange(13 * 8)))()
    np.testing.assert_allclose(found, expected.reshape(-1, 5), rtol=1e-4, atol=1e-4)


@functools.cache
def searched_by_mctx():
    return searcher(mctx.gumbel_muzero_policy, random_tables(5), 8, 12)().search_tree


def test_picks_the_action_of_mctx():
    tables = random_tables(18)
    ours, theirs = (
        searcher(policy, tables, 400, 32)(ragged_mask(400, 18))
        for policy in (ONE_BY_ONE, mctx.gumbel_muzero_policy)
    )
    assert np.mean(ours.action == theirs.action) >= 0.95


def noisy_model(tables, key, action, state):
    step, state = recurrent_fn(tables, key, action, state)
    return step.replace(value=step.value + jax.random.normal(key, action.shape)), state


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 3, "model": noisy_model},
        {"qtransform": functools.partial(qtransform_by_tree_min_max, epsilon=0.1)},
    ],
)
def test_reranking_is_the_only_difference_from_mctx(options):
    ours, theirs = (
        searcher(policy, random_tables(7), 28, 30, **options)(ragged_mask(28, 7))
        for policy in (
            functools.partial(gumbel_muzero_policy, rerank=True),
            mctx.gumbel_muzero_policy,
        )
    )
    assert_same_tree(ours.search_tree, theirs.search_tree)
    np.testing.assert_array_equal(ours.action, theirs.action)
    np.testing.assert_allclose(ours.action_weights, theirs.action_weights, atol=1e-5)


def test_waves_keep_a_depth_limit_as_mctx_does():
    ours, theirs = (
        searcher(policy, random_tables(2), 16, 12, max_depth=2)().search_tree
        for policy in (IN_WAVES, mctx.gumbel_muzero_policy)
    )
    assert_valid_tree(ours)
    np.testing.assert_array_equal(np.sort(ours.node_visits), np.sort(theirs.node_visits))
    np.testing.assert_allclose(ours.summary().qvalues, theirs.summary().qvalues, atol=1e-5)
    np.testing.assert_allclose(ours.summary().value, theirs.summary().value, atol=1e-5)


def test_comparing_in_pairs_ranks_as_top_k_does_with_ties():
    scores = np.random.default_rng(0).choice(np.float32([-np.inf, 0, 1, 2]), (200, 7))
    assert np.array_equal(ranked(scores, 5), jax.lax.top_k(scores, 5)[1])
