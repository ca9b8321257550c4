"""PUCT against mctx and the paper; its time budget; reuse of a subtree."""

import functools

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest

from muzero import search
from tests.search_oracle import (
    assert_same_tree,
    assert_valid_tree,
    new_root,
    puct_search,
    ragged_mask,
    random_tables,
    recurrent_fn,
    root_of,
)

KEY = jax.random.key(0)
TABLES = random_tables(4)
BATCH = 12
ROOT = root_of(TABLES, np.arange(BATCH))


def qtransform_by_the_root(tree, node):
    """A user's transform that reads other nodes, the node's index and its embedding."""
    spread = 1 + jnp.abs(tree.node_values[0]) + tree.node_visits[0] / 9 + tree.embeddings[node] % 2
    return tree.qvalues(node) / (spread + 0.1 * tree.parents[node])


@pytest.mark.parametrize(
    "options",
    [
        {"invalid_actions": ragged_mask(BATCH, 4).astype(np.float32), "temperature": 0.5},
        {"qtransform": qtransform_by_the_root, "max_depth": 3, "dirichlet_fraction": 0.0},
    ],
)
def test_gives_the_whole_result_of_mctx(options):
    def run(policy):
        return jax.jit(
            lambda c: policy(TABLES, KEY, ROOT, recurrent_fn, 40, pb_c_init=c, **options)
        )(1.5)

    ours, theirs = run(search.muzero_policy), run(mctx.muzero_policy)
    assert_same_tree(ours.search_tree, theirs.search_tree)
    np.testing.assert_array_equal(ours.action, theirs.action)
    np.testing.assert_allclose(ours.action_weights, theirs.action_weights, atol=1e-6)


def test_ties_favour_no_action():
    flat = jax.tree.map(np.zeros_like, TABLES)
    root = root_of(flat, np.arange(400))
    out = jax.jit(
        lambda: search.muzero_policy(flat, KEY, root, recurrent_fn, 1, dirichlet_fraction=0)
    )()
    assert np.bincount(out.action, minlength=4).min() > 70


class Clock:
    """Moves on by a second at every reading."""

    now = 0.0

    def __call__(self):
        self.now += 1
        return self.now


def timed(seconds, root=ROOT):
    return search.timed_muzero_policy(TABLES, KEY, root, recurrent_fn, seconds, 30, clock=Clock())


def test_a_time_budget_stops_the_same_search_early():
    counted = jax.jit(lambda: search.muzero_policy(TABLES, KEY, ROOT, recurrent_fn, 30))()
    assert_same_tree(timed(1000).search_tree, counted.search_tree)
    # With 4 s left, 1 simulation; with 3 s left, 1; then 1 and 1, each taking a second.
    for seconds, simulations in [(0, 1), (5, 4)]:
        tree = timed(seconds).search_tree
        assert_valid_tree(tree)
        assert (tree.children_visits[:, 0].sum(-1) == simulations).all()
        used = slice(simulations + 1)
        np.testing.assert_array_equal(tree.parents[:, used], counted.search_tree.parents[:, used])


def test_a_time_budget_refuses_jit():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(functools.partial(timed, 1))(ROOT)


@jax.jit
def resume(root, subtree, invalid):
    return search.muzero_policy(
        TABLES, KEY, root, recurrent_fn, 20, invalid,
        qtransform=search.qtransform_by_tree_min_max, dirichlet_fraction=0, subtree=subtree,
    )  # fmt: skip


after = jax.jit(search.subtree_after, static_argnums=2)
ALL_LEGAL = np.zeros((BATCH, 4), bool)


@pytest.fixture(scope="module")
def first_search():
    return resume(ROOT, search.empty_subtree(ROOT, 64), ALL_LEGAL)


def test_three_moves_with_reuse_follow_the_paper():
    nodes = [new_root(TABLES, b) for b in range(BATCH)]
    subtree = search.empty_subtree(ROOT, 64)
    for _ in range(3):
        out = resume(root_of(TABLES, np.array([node.state for node in nodes])), subtree, ALL_LEGAL)
        assert_valid_tree(out.search_tree)
        for b, node in enumerate(nodes):
            puct_search(node, 20)
            assert out.search_tree.children_visits[b, 0].tolist() == node.visits().tolist()
            assert out.search_tree.node_values[b, 0] == pytest.approx(node.value(), abs=1e-5)
        nodes = [node.children[int(a)] for node, a in zip(nodes, out.action, strict=True)]
        subtree = after(out.search_tree, out.action, 64)


def test_remembered_choices_survive_reuse(first_search):
    """A transform in a lambda is applied afresh at every step, so it is the oracle."""
    root = root_of(TABLES, TABLES.next_state[np.arange(BATCH), first_search.action])
    subtree = after(first_search.search_tree, first_search.action, 64)
    local = mctx.qtransform_by_parent_and_siblings

    def run(qtransform):
        policy = functools.partial(
            search.muzero_policy, qtransform=qtransform, dirichlet_fraction=0
        )
        return jax.jit(lambda kept: policy(TABLES, KEY, root, recurrent_fn, 20, subtree=kept))(
            subtree
        )

    assert_same_tree(run(local).search_tree, run(lambda tree, node: local(tree, node)).search_tree)


def test_a_small_subtree_keeps_the_most_visited_nodes(first_search):
    whole, small = (after(first_search.search_tree, first_search.action, n) for n in (64, 3))
    assert_valid_tree(small)
    assert (whole.node_visits[:, 3] > 0).any()
    np.testing.assert_array_equal(small.node_visits, -np.sort(-whole.node_visits)[:, :3])


def test_a_root_starts_afresh_when_nothing_can_be_kept(first_search):
    visits = np.asarray(first_search.search_tree.children_visits[:, 0])
    action, invalid = visits.argmax(-1), ALL_LEGAL.copy()
    new_game, now_illegal = 0, 1
    untried = 2 + visits[2:].min(-1).argmin()
    action[untried] = visits[untried].argmin()
    assert visits[untried, action[untried]] == 0
    root = root_of(TABLES, TABLES.next_state[np.arange(BATCH), action])
    action[new_game] = -1
    subtree = after(first_search.search_tree, action, 64)
    invalid[now_illegal, subtree.children_visits[now_illegal, 0].argmax()] = True

    reused = resume(root, subtree, invalid).search_tree
    fresh = resume(root, search.empty_subtree(root, 64), invalid).search_tree
    afresh = np.array([new_game, now_illegal, untried])
    assert_same_tree(*jax.tree.map(lambda x: x[afresh], (reused, fresh)))
    assert (np.delete(reused.node_visits[:, 0], afresh) > 21).all()


def test_tree_min_max_worked_out_on_paper(first_search):
    tree = jax.tree.map(lambda x: jnp.zeros_like(x[0]), first_search.search_tree)
    edges = np.array([0, 0, 1]), np.array([0, 2, 1])  # Their Q values are 2, 4 and 10.
    tree = tree.replace(
        children_visits=tree.children_visits.at[edges].set(1),
        children_rewards=tree.children_rewards.at[edges].set(jnp.array([2.0, 5, 10])),
        children_discounts=tree.children_discounts.at[0, 2].set(-0.5),
        children_values=tree.children_values.at[0, 2].set(2),
    )
    assert search.qtransform_by_tree_min_max(tree, 0).tolist() == [0, 0, 0.25, 0]
    assert search.qtransform_by_tree_min_max(tree, 1).tolist() == [0, 1, 0, 0]
