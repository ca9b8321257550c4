"""Tests that need four simulated devices. test_devices runs them in a process that has those."""

import re
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import muzero
from muzero import config
from muzero.devices.memory import bytes_per_device
from muzero.devices.mesh import SPLIT, SPLIT_SECOND, WHOLE, DeviceMesh
from muzero.objectives import targets
from muzero.storage import checkpoints
from muzero.storage.metrics import read_metrics
from muzero.storage.trees import named_leaves
from muzero.training.assembly import mesh_for, prepare
from muzero.training.drivers import COUNT, SCHEDULE
from tests.support import CATCH, KEY, TINY, lowered
from tests.test_research import OWN

SETTINGS = TINY | {"environment.count": 8, "optimizer.batch": 16, "replay.priority": 1}
ON_JAX = SETTINGS | {"env": CATCH}
COLLECTIVE = r"= \S.* (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)\("


@pytest.fixture(scope="module")
def played():
    driver = prepare(config.build(ON_JAX))
    with ThreadPoolExecutor() as pool:
        driver.compile(pool)
    return driver, driver.advance(driver.start(None), SCHEDULE, 40, 10**9)


def test_an_update_equals_that_on_one_device(played):
    driver, state = played
    trainer, learner = driver.trainer, jax.device_get(state.learner._replace(priorities=None))
    rows = jax.tree.map(
        lambda x: np.asarray(x)[: trainer.model.window].swapaxes(0, 1), state.replay.rows
    )
    batch = jax.jit(targets.build, static_argnums=0)(trainer.model, learner.params, KEY, rows, 0)
    arguments = (learner, learner.params, batch, np.linspace(0.5, 1.5, 16), 0.01)
    parts = targets.Batch(SPLIT, *[SPLIT_SECOND] * 10)
    shared = driver.mesh.jit(
        trainer.gradient_step, (WHOLE, WHOLE, parts, SPLIT, WHOLE), (WHOLE, SPLIT)
    )
    (four, errors), (one, expected) = shared(*arguments), jax.jit(trainer.gradient_step)(*arguments)
    np.testing.assert_allclose(errors, expected, atol=1e-5)
    for ours, theirs in zip(jax.tree.leaves(four[:3]), jax.tree.leaves(one[:3]), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    moved = jax.tree.map(lambda a, b: abs(a - b).max(), one.params, learner.params)
    assert max(jax.tree.leaves(moved["networks"])) > 1e-3


def test_devices_play_their_own_games_and_agree_on_the_rest(played):
    driver, state = played
    games = {shard.data.tobytes() for shard in state.replay.rows.observation.addressable_shards}
    assert len(games) == 4 and state.learner.updates > 10
    for name, leaf in named_leaves(state).items():
        if leaf.is_fully_replicated:
            assert len({shard.data.tobytes() for shard in leaf.addressable_shards}) == 1, name
    whole = sum(leaf.nbytes for leaf in jax.tree.leaves(state.replay.rows))
    assert bytes_per_device(state.replay.rows, driver.shardings.replay.rows) == whole / 4


def test_only_sums_cross_between_devices_and_replay_is_never_copied(played):
    driver, state = played
    step = driver._compiled.result()
    crossing = [line for line in step.as_text().splitlines() if re.search(COLLECTIVE, line)]
    assert crossing and all(" all-reduce(" in line for line in crossing)
    own = bytes_per_device(state.replay, driver.shardings.replay)
    assert step.memory_analysis().alias_size_in_bytes > own

    def search_and_replay(state):
        trainer = driver.trainer
        decision = trainer.act(state, SCHEDULE)
        row = trainer.row(state.episodes, state.timestep, decision, state.timestep)
        memory = trainer.buffer.store(state.buffer, row)
        positions, draw = trainer.buffer.sample(memory, KEY)
        return draw, trainer.buffer.update_priorities(
            memory.priorities, positions, draw.weights.repeat(2)
        ).levels

    apart = driver.mesh.jit(search_and_replay, (driver.specs,), SPLIT).lower(state).as_text()
    assert "all_reduce" in driver.loop().lower(state, SCHEDULE, COUNT, COUNT).as_text()
    lowered(driver.loop(), driver.abstract_state, SCHEDULE, COUNT, COUNT)
    assert not re.search("all_reduce|all_gather|all_to_all|collective", apart)


def test_a_run_moves_to_fewer_devices_with_all_that_it_had(played, tmp_path):
    driver, state = played
    checkpoints.save(tmp_path, driver.to_store(state), 0)
    before = named_leaves(state.with_priorities(None).with_metrics(None))
    sum_tree = np.asarray(state.learner.priorities.levels[0]).reshape(4, 32, 2)
    for devices, place in ((1, "auto"), (2, "auto"), (4, "host")):
        other = prepare(config.build(ON_JAX | {"devices": devices, "replay.place": place}))
        restored, _ = other.restore(checkpoints.latest(tmp_path))
        for name, leaf in named_leaves(restored.with_priorities(None).with_metrics(None)).items():
            np.testing.assert_array_equal(leaf, before[name])
        assert len(restored.score.devices()) == devices
        holders = len(restored.replay.rows.action.devices())
        assert holders == (1 if place == "host" else devices)
        found, *_, top = map(np.asarray, restored.learner.priorities.levels)
        np.testing.assert_array_equal(
            np.hstack(found.reshape(holders, 32, -1)), np.hstack(sum_tree)
        )
        np.testing.assert_allclose(top.sum(1), found.reshape(holders, -1).sum(1), rtol=1e-5)


def test_gymnasium_trains_on_four_and_goes_on_with_two_and_replay_on_the_host(tmp_path):
    muzero.train("default", SETTINGS | {"steps": 300}, out=tmp_path)
    more = {"devices": 2, "steps": 600, "replay.place": "host", "evaluation.episodes": 2}
    agent = muzero.resume(tmp_path, more)
    *_, last, scored = read_metrics(tmp_path / "metrics.jsonl")
    assert last["updates"] == pytest.approx((600 - 64) / 8, abs=3) and scored["eval_return"] > 5
    for ours, theirs in zip(
        *(jax.tree.leaves(each.params) for each in (agent, muzero.load(tmp_path))), strict=True
    ):
        assert len(ours.devices()) == 1 and np.array_equal(ours, theirs)


def test_devices_that_cannot_share_the_work_are_named():
    six = config.build(SETTINGS | {"environment.count": 6})
    assert DeviceMesh.for_run(six).size == 2
    assert "Only 2 of 4" in DeviceMesh.for_run(six).idle_hardware()[0]
    for settings, message in (
        ({"devices": 3}, "multiples of 3"),
        ({"devices": 5}, "finds 4 × cpu"),
        ({"devices": 2, "algorithm": "dyna_q"}, "one device"),
    ):
        with pytest.raises(muzero.UsageError, match=message):
            mesh_for(config.build(SETTINGS | settings))


def test_own_parts_train_and_resume_on_all_of_them(tmp_path):
    stop = [lambda metrics, agent: metrics["step"] >= 200]
    muzero.train("default", ON_JAX, out=tmp_path, callbacks=stop, **OWN)
    muzero.resume(tmp_path, {"steps": 300}, **OWN)
    lines = read_metrics(tmp_path / "metrics.jsonl")
    assert [x["step"] // 100 for x in lines] == [1, 2, 3] and lines[-1]["by_g_loss"] == 0.25
