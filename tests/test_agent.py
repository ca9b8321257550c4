import dataclasses
import pickle

import chex
import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pgx
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

import muzero
from muzero import config
from muzero.agent import Agent
from muzero.envs import registry
from muzero.envs.spaces import Field, Spec
from muzero.storage import weights
from tests.support import KEY, random_model

# The pole leans left, then right.
LEANING = np.float32([[0, 0, -0.1, -1], [0, 0, 0.1, 1]])


@pytest.fixture(scope="module")
def agent():
    return muzero.load("pretrained:cartpole")


def test_the_shipped_cartpole_agent_catches_the_pole(agent):
    for simulations in (None, 0, 1, 30):
        decision = agent.act(KEY, LEANING, simulations=simulations)
        assert_allclose(decision.policy.sum(-1), 1, rtol=1e-5)
        assert decision.action.tolist() == [0, 1]
    assert agent.act(KEY, LEANING.tolist(), legal=[[0, 1], [1, 0]]).action.tolist() == [1, 0]


@pytest.mark.parametrize("kind", ["gumbel", "puct"])
def test_act_plays_its_best_move_unless_asked_to_explore(kind):
    agent = Agent(
        *random_model({"search.kind": kind, "search.simulations": 7, "search.value_scale": 0.001})
    )
    observations = np.ones((64, 3), np.float32)
    assert len(set(agent.act(KEY, observations).action.tolist())) == 1
    assert len(set(agent.act(KEY, observations, explore=True).action.tolist())) > 1


def test_the_model_works_under_jit_vmap_grad_and_stock_mctx(agent):
    model, params = agent.model, agent.params
    assert all(leaf.dtype == jnp.float32 for leaf in jax.tree.leaves(params))

    def imagined_value(params):
        step = model.dynamics(params, model.represent(params, LEANING), jnp.array([0, 1]))
        return model.predict(params, step.latent).value.sum()

    gradient = jax.jit(jax.grad(imagined_value))(params)["networks"]
    assert all(np.abs(jax.tree.leaves(part)[0]).max() > 0 for part in gradient.values())
    mapped = jax.jit(jax.vmap(agent.act))(jax.random.split(KEY), LEANING[:, None])
    assert mapped.action.tolist() == [[0], [1]]
    root = model.root(params, LEANING)
    stock = mctx.gumbel_muzero_policy(params, KEY, root, model.recurrent_fn, 8, gumbel_scale=0.0)
    assert stock.action.tolist() == [0, 1]


def test_on_a_trained_model_search_picks_the_action_of_mctx():
    agent = muzero.load("pretrained:minatar_seaquest")
    env, model = registry.make(agent.env, agent.config.environment), agent.model
    episodes, _ = env.reset(KEY, 512)
    for key in jax.random.split(KEY, 40):
        episodes, timestep = env.step(episodes, jax.random.randint(key, (512,), 0, 6), key)

    def actions(policy):
        search = jax.jit(lambda p, o: policy(p, KEY, model.root(p, o), model.recurrent_fn, 16))
        return search(agent.params, timestep.observation).action

    same = np.mean(
        actions(muzero.search.gumbel_muzero_policy) == actions(mctx.gumbel_muzero_policy)
    )
    print(f"Same action on {same:.1%} of roots.")
    assert same >= 0.95


def test_act_takes_a_pgx_state_and_its_legal_actions():
    states = jax.vmap(pgx.make("minatar-breakout").init)(jax.random.split(KEY))
    states = states.replace(legal_action_mask=jnp.eye(3, dtype=bool)[1:])
    agent = Agent(*random_model({}, Spec(Field((10, 10, 4), "bool"), 3)))
    assert agent.act(KEY, states).action.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observations": LEANING[0]}, r"shape \(batch, 4\), not \(4,\)"),
        ({"observations": LEANING, "legal": [1, 1]}, r"legal must have the shape \(2, 2\)"),
        ({"observations": LEANING, "simulations": -3}, "simulations"),
        ({"observations": LEANING, "legal": [[1, 1], [0, 0]]}, "at least one action"),
        ({"observations": LEANING * np.nan}, "NaN"),
    ],
)
def test_act_names_a_bad_argument(agent, arguments, message):
    with pytest.raises(muzero.UsageError, match=message):
        agent.act(KEY, **arguments)


@pytest.mark.parametrize("name", config.pretrained_names())
def test_weights_survive_saving_and_loading(tmp_path, name):
    agent = muzero.load(f"pretrained:{name}")
    weights.save(tmp_path / "w", agent.model, agent.params)
    loaded = muzero.load(tmp_path / "w")
    chex.assert_trees_all_equal(loaded.params, agent.params)
    assert loaded.config == agent.config and loaded.env == config.read(name).env


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: data.replace(b'support\\": 2', b'support\\": 3'),
        lambda data: pickle.dumps({"weights": 1}),
    ],
)
def test_damaged_weights_are_refused(tmp_path, damage):
    path = tmp_path / "weights.safetensors"
    path.write_bytes(damage((config.PRETRAINED / "cartpole.safetensors").read_bytes()))
    with pytest.raises(muzero.UsageError, match="is damaged"):
        muzero.load(path)


def test_foreign_and_newer_weights_are_refused(agent, tmp_path, monkeypatch):
    save_file({"x": np.zeros(1)}, tmp_path / "foreign")
    with pytest.raises(muzero.UsageError, match="not a muzero weights file"):
        muzero.load(tmp_path / "foreign")
    with monkeypatch.context() as patch:
        patch.setattr(weights, "FORMAT", weights.FORMAT + 1)
        weights.save(tmp_path / "newer", agent.model, agent.params)
    with pytest.raises(muzero.UsageError, match="newer muzero; upgrade"):
        muzero.load(tmp_path / "newer")


@pytest.mark.parametrize("env", ["{folder}/marks.py:Env", "gymnasium:marks:CartPole-v1"])
def test_weights_never_import_what_they_name(agent, tmp_path, monkeypatch, env):
    marker, env = tmp_path / "imported", env.format(folder=tmp_path)
    (tmp_path / "marks.py").write_text(
        f"open({str(marker)!r}, 'w').close()\n"
        "import gymnasium\n"
        "Env = lambda: gymnasium.make('CartPole-v1')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(agent.model, "config", dataclasses.replace(agent.config, env=env))
        weights.save(tmp_path / "weights.safetensors", agent.model, agent.params)
    for source in (tmp_path / "weights.safetensors", tmp_path):
        with pytest.raises(muzero.UsageError, match="--env"):
            muzero.evaluate(muzero.load(source))
    assert not marker.exists()
    muzero.evaluate(muzero.load(tmp_path), env, episodes=1, simulations=0, max_steps=1)
    assert marker.exists()


def test_act_compiles_once_for_a_shape_however_it_is_typed():
    agent = muzero.load("pretrained:cartpole")
    rows = [[0, 0, 0, 1]]
    for seen, legal in (
        (rows, [[1, 1]]),
        (np.float64(rows), [[True, False]]),
        (np.float32(rows), np.ones((1, 2))),
    ):
        agent.act(jax.random.key(0), seen, legal, simulations=0)
    assert agent.compiled_decide._cache_size() == 1


@pytest.mark.parametrize("text", ['title = "site"', 'env = "gymnasium:CartPole-v0"'])
def test_a_strange_config_beside_weights_is_not_theirs(agent, tmp_path, text):
    muzero.save(agent, tmp_path / "weights.safetensors")
    (tmp_path / "config.toml").write_text(text)
    assert muzero.load(tmp_path / "weights.safetensors").env == "gymnasium:CartPole-v1"


def test_an_override_that_cannot_take_effect_is_refused(agent):
    changes = {"environment.kwargs.length": 5}
    with pytest.raises(muzero.UsageError, match=r"Give them to muzero\.load"):
        muzero.evaluate(agent, overrides=changes)
    with pytest.raises(muzero.UsageError, match="'length'"):
        muzero.load("pretrained:cartpole", changes, env=lambda: None)
