"""What both searches must get right: signs, masks, independent roots, odd inputs."""

import functools

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest

from muzero.search import gumbel_muzero_policy, muzero_policy
from tests.search_oracle import random_tables, recurrent_fn, root_of

KEY = jax.random.key(0)
BOTH = pytest.mark.parametrize("policy", [gumbel_muzero_policy, muzero_policy])
NOISELESS = {
    gumbel_muzero_policy: functools.partial(gumbel_muzero_policy, gumbel_scale=0),
    muzero_policy: functools.partial(muzero_policy, dirichlet_fraction=0),
}


@functools.partial(jax.jit, static_argnums=0)
def run(policy, tables, root, invalid):
    return policy(tables, KEY, root, recurrent_fn, 12, invalid)


def search(policy, tables, invalid):
    return run(policy, tables, root_of(tables, np.arange(len(invalid))), np.array(invalid, bool))


def forced_line(rewards, discounts, values):
    """Every action leads from state i to state i + 1."""
    tables = jax.tree.map(np.zeros_like, random_tables(3))
    for state, (reward, discount, value) in enumerate(zip(rewards, discounts, values, strict=True)):
        tables.next_state[state] = state + 1
        tables.reward[state], tables.discount[state], tables.value[state] = reward, discount, value
    tables.next_state[len(rewards)] = len(rewards)
    return tables


@BOTH
@pytest.mark.parametrize(
    ("rewards", "discounts", "values"),
    [([1, 3], [-1, 0], [-2, 3]), ([0, 1], [1, 0], [1, 1])],
    ids=["sign in the tree", "extra turn"],
)
def test_backups_keep_the_true_values_of_a_forced_line(policy, rewards, discounts, values):
    tree = search(policy, forced_line(rewards, discounts, values), [[0, 1, 1]] * 2).search_tree
    assert tree.node_visits[0, :2].tolist() == [13, 12]
    np.testing.assert_allclose(tree.node_values[0, :2], values, atol=1e-6)
    assert tree.summary().qvalues[0, 0] == pytest.approx(values[0])


@pytest.mark.parametrize("policy", [gumbel_muzero_policy, NOISELESS[muzero_policy], muzero_policy])
def test_illegal_prior(policy):
    tables = random_tables(3)
    tables.logits[:2] = [1000, -1000, -1000], [-1000, 0, 0]
    out = search(policy, tables, [[1, 0, 0]] * 2)
    assert (out.action != 0).all()
    assert not out.action_weights[:, 0].any()
    assert not out.search_tree.children_visits[:, 0, 0].any()

    expected = np.array([0, 0.5, 0.5])
    if policy is muzero_policy:  # Three quarters of the prior is still the network's.
        noise = jax.random.dirichlet(jax.random.split(KEY, 3)[1], jnp.full(3, 0.3), (2,))[0]
        expected = (0.75 * expected + 0.25 * noise) * (expected > 0)
    prior = jax.nn.softmax(out.search_tree.children_prior_logits[0, 0])
    np.testing.assert_allclose(prior, expected / expected.sum(), atol=1e-6)


@BOTH
def test_one_legal_action_or_none(policy):
    out = search(policy, random_tables(3), [[1, 1, 0], [1, 1, 1]])
    assert out.action[0] == 2
    assert out.action_weights[0].tolist() == [0, 0, 1]
    assert out.search_tree.children_visits[0, 0].tolist() == [0, 0, 12]
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(out))


@BOTH
def test_a_root_is_unaffected_by_its_neighbour(policy):
    tables = random_tables(3)
    tables.next_state[tables.next_state == 1] = 2
    alone = search(NOISELESS[policy], tables, [[0, 0, 0]]).search_tree
    for huge in (1e30, np.nan):
        tables.value[1] = tables.reward[1] = huge
        beside = search(NOISELESS[policy], tables, [[0, 0, 0], [0, 1, 0]]).search_tree
        np.testing.assert_array_equal(beside.children_visits[0], alone.children_visits[0])
        np.testing.assert_allclose(beside.node_values[0], alone.node_values[0], atol=1e-6)


def test_pytree_embeddings_half_floats_and_traced_settings():
    tables = random_tables(2)

    def embed(state):
        grid = jnp.broadcast_to(state[:, None, None] % 2 == 0, (4, 2, 3))
        return {"state": state, "more": (grid, jax.vmap(jax.random.key)(state), None)}

    def half(output):
        return jax.tree.map(lambda x: x.astype(jnp.bfloat16), output)

    def model(tables, key, action, embedding):
        step, state = recurrent_fn(tables, key, action, embedding["state"])
        return half(step), embed(state)

    @jax.jit
    def deep_search(scale):
        root = half(root_of(tables, np.arange(4))).replace(embedding=embed(jnp.arange(4)))
        q = functools.partial(mctx.qtransform_completed_by_mix_value, value_scale=scale)
        return gumbel_muzero_policy(tables, KEY, root, model, 600, qtransform=q, gumbel_scale=scale)

    tree = deep_search(0.1).search_tree
    assert tree.node_values.dtype == jnp.bfloat16
    assert (tree.children_visits[:, 0] == 300).all()
    state, (grid, keys, _) = tree.embeddings["state"], tree.embeddings["more"]
    parent_state = np.take_along_axis(state, tree.parents[:, 1:], axis=1)
    assert (state[:, 1:] == tables.next_state[parent_state, tree.action_from_parent[:, 1:]]).all()
    assert (grid[..., 1, 2] == (state % 2 == 0)).all()
    assert (jax.random.key_data(keys)[..., 1] == state).all()


@BOTH
def test_loop_fn_runs_every_simulation(policy):
    tables, bounds = random_tables(3), []

    def loop_fn(start, stop, body, state):
        bounds.append((start, stop))
        return jax.lax.fori_loop(start, stop, body, state)

    root = root_of(tables, np.arange(2))
    jax.eval_shape(lambda: policy(tables, KEY, root, recurrent_fn, 5, loop_fn=loop_fn))
    assert bounds == [(0, 5)]


@BOTH
def test_traces_in_double_precision(policy):
    with jax.enable_x64():
        tables = random_tables(18)
        tables = tables._replace(
            value=tables.value.astype(float), logits=tables.logits.astype(float)
        )
        root, invalid = root_of(tables, np.arange(2)), np.zeros((2, 18))
        out = jax.eval_shape(lambda: policy(tables, KEY, root, recurrent_fn, 40, invalid))
    assert out.action_weights.dtype == out.search_tree.node_values.dtype == np.float64


@BOTH
def test_exports_for_accelerators(policy):
    tables = random_tables(18)
    function = jax.jit(lambda root: policy(tables, KEY, root, recurrent_fn, 20).action)
    exported = jax.export.export(function, platforms=["cuda", "tpu"])(root_of(tables, np.arange(2)))
    assert "f64" not in exported.mlir_module()


@BOTH
def test_wrong_shapes_are_named(policy):
    tables = random_tables(3)
    root = root_of(tables, np.arange(2))

    def column_reward(*args):
        step, state = recurrent_fn(*args)
        return step.replace(reward=step.reward[:, None]), state

    for message, arguments in {
        r"reward of shape \(2, 1\)": (root, column_reward, 4),
        r"invalid_actions has shape \(3,\)": (root, recurrent_fn, 4, np.zeros(3)),
        r"value of shape \[batch\]": (root.replace(value=root.value[:1]), recurrent_fn, 4),
    }.items():
        with pytest.raises(ValueError, match=message):
            jax.eval_shape(functools.partial(policy, tables, KEY, *arguments))
