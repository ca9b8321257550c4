"""Several devices and processes, accelerators that are not here, bfloat16, and mapped seeds."""

import os
import re
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import muzero
from muzero import config
from muzero.devices.mesh import DeviceMesh
from muzero.storage import checkpoints
from muzero.storage.metrics import read_metrics
from muzero.training import assembly
from muzero.training.assembly import prepare
from muzero.training.drivers import COUNT, SCHEDULE, CompiledDriver
from muzero.training.sweep import sweep
from tests.support import CATCH, KEY, ROOT, TINY, advanced, command, lowered, words

CORRIDOR = f"{ROOT / 'envs' / 'corridor.py'}:Corridor"
KINDS = {
    "vectors on the host": ("cartpole", {}),
    "glimpses and Reanalyse": ("minatar_efficient", {"network.precision": "bfloat16"}),
    "maps": ("atari_100k", {}),
    "boards, by PUCT": ("tic_tac_toe", {"search.kind": "puct", "network.precision": "bfloat16"}),
    "Go": ("go9_accelerator", {}),
    "Dyna": ("maze", {}),
}


def test_four_devices():
    arguments = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "tests/four_devices.py",
    ]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    done = subprocess.run(arguments, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def launch(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    joining = ("--coordinator", address, "--processes", 2, "--process")
    return [
        subprocess.Popen(command(*arguments, *joining, number), stderr=subprocess.PIPE, text=True)
        for number in range(2)
    ]


def test_two_processes_train_one_agent_and_survive_the_death_of_either(tmp_path):
    settings = TINY | {"env": CATCH, "steps": 10**8, "replay.priority": 1}
    arguments = (
        "train",
        "default",
        *words(settings),
        "output.checkpoint_seconds=1",
        "--out",
        tmp_path,
    )
    saved, started = 0, []

    def latest():
        path = checkpoints.latest(tmp_path / "checkpoints")
        return int(path.name) if path and (tmp_path / "weights.safetensors").exists() else 0

    try:
        for victim in (1, 0):
            started += (pair := launch(*arguments))
            deadline = time.monotonic() + 300
            while latest() <= saved + 100:
                assert pair[0].poll() is None, pair[0].stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.1)
            pair[victim].kill()
            assert pair[1 - victim].wait(120) != 0
            assert f"from step {saved:,}, on 2 × cpu in 2 processes" in pair[0].stderr.read()
            saved, arguments = latest(), ("resume", tmp_path)
        started += (pair := launch(*arguments, f"steps={saved + 200}", "evaluation.episodes=2"))
        said = [each.communicate(timeout=300)[1] for each in pair]
        assert [each.returncode for each in pair] == [0, 0], said
        assert "Saved to" in said[0] and "Saved to" not in said[1]
    finally:
        for each in started:
            each.kill()
    *trained, scored = read_metrics(tmp_path / "metrics.jsonl")
    steps = [row["step"] for row in trained]
    assert steps == sorted(set(steps)) and steps[-1] >= saved + 200 and "eval_return" in scored
    # One process reads what two wrote.
    agent = muzero.load(tmp_path)
    state, _ = prepare(agent.config).restore(checkpoints.latest(tmp_path / "checkpoints"))
    jax.tree.map(np.testing.assert_array_equal, state.agent, agent.params)
    ours, theirs = np.split(np.asarray(state.replay.rows.observation), 2, 1)
    assert ours.any() and theirs.any() and not np.array_equal(ours, theirs)


def steps_of(driver):
    if isinstance(driver, CompiledDriver):
        return [(driver.loop(), driver.abstract_state, SCHEDULE, COUNT, COUNT)]
    return driver.parts().values()


@pytest.mark.parametrize("kind", KINDS)
def test_training_and_its_search_lower_for_accelerators(kind):
    driver = prepare(config.read(*KINDS[kind]))
    text = "".join(lowered(*step) for step in steps_of(driver))
    driver.close()
    assert ("stablehlo.convolution" in text) == (kind in ("maps", "Go"))
    assert ("bf16" in text) == (driver.trainer.config.network.precision == "bfloat16")


def test_paths_for_a_cpu_stay_on_it():
    agent = muzero.load("pretrained:cartpole")
    arguments = (agent.params, KEY, agent.model.spec.blank(4))

    def text(platform, waves):
        def search(params, key, seen):
            root = agent.model.root(params, seen)
            return muzero.search.gumbel_muzero_policy(
                params, key, root, agent.model.recurrent_fn, 4, waves=waves
            ).action

        exported = jax.export.export(jax.jit(search), platforms=[platform])(*arguments)
        return sorted(re.findall(r"stablehlo.dot_general.*-> (\S+)", exported.mlir_module()))

    assert text("cpu", None) == text("cpu", False) != text("cuda", True) == text("cuda", None)


@pytest.mark.parametrize("name", ["minatar_breakout", "connect_four", "atari_cpu", "go9"])
def test_bfloat16_multiplies_in_it_and_gives_nearly_the_same_in_float32(name):
    exact, quick = (
        muzero.load(f"pretrained:{name}", {"network.precision": each})
        for each in ("float32", "bfloat16")
    )
    random = np.random.default_rng(0)
    seen = jax.tree.map(
        lambda x: (random.random(x.shape) < 0.05).astype(x.dtype), exact.model.spec.blank(4)
    )

    def guess(model):
        return jax.jit(lambda params: model.predict_from_state(params, model.apply_h(params, seen)))

    got, expected = (guess(agent.model)(agent.params) for agent in (quick, exact))
    assert got.value.dtype == got.policy_logits.dtype == np.float32
    np.testing.assert_allclose(got.value, expected.value, rtol=0.1, atol=0.1)
    products = re.findall(
        r"dot_general.*-> tensor<(\S+)>", guess(quick.model).lower(quick.params).as_text()
    )
    in_full = [shape for shape in products if not shape.endswith("bf16")]
    assert len(products) > len(in_full) <= 4  # The output layers, and the mean of the value's bins.


def test_replay_on_the_host_learns_the_same():
    settings = {"env": CORRIDOR, "replay.priority": 1, "environment.history": 2}
    near, far = (
        advanced(settings | {"replay.place": x}, None, [25, 15]) for x in ("device", "host")
    )
    assert near.learner.updates > 5
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), near, far)


def test_replay_goes_to_the_host_only_if_it_does_not_fit(monkeypatch):
    settings = config.build(TINY | {"env": CATCH, "replay.capacity": 100_000})
    for limit, on_host in ((10**9, False), (10**6, True)):
        monkeypatch.setattr(assembly, "device_bytes", lambda layout, limit=limit: limit)
        driver = prepare(settings)
        assert (driver.replay_mesh is not driver.mesh) == on_host
    for step in steps_of(driver):
        assert "25000x4" not in lowered(*step)


def test_a_gpu_that_jax_cannot_use_is_named(tmp_path):
    settings = config.build({})
    assert not DeviceMesh.for_run(settings).idle_hardware(tmp_path)
    (tmp_path / "nvidia0").touch()
    assert "jax[cuda13]" in DeviceMesh.for_run(settings).idle_hardware(tmp_path)[0]


def test_seeds_together_end_as_each_would_alone(tmp_path):
    settings = TINY | {"env": CATCH, "steps": 200, "evaluation.episodes": 2, "replay.priority": 1}
    named = {"catch": config.build(settings)}
    (row,) = sweep(named, [1, 2], tmp_path, together=True)
    alone = muzero.train("default", settings | {"seed": 2}, out=tmp_path / "alone")
    first, second = (muzero.load(tmp_path / "catch" / f"seed-{n}").params for n in (1, 2))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), second, alone.params)
    assert first["value_error"] != second["value_error"] and len(row["scores"]) == 2
    driver = prepare(alone.config)
    stored = [
        driver.restore(checkpoints.latest(tmp_path / x / "checkpoints"))[0]
        for x in ("alone", "catch/seed-2")
    ]
    np.testing.assert_array_equal(*(state.replay.rows.observation for state in stored))
    with pytest.raises(muzero.UsageError, match="written in JAX"):
        sweep({"pole": config.read("cartpole")}, [1], tmp_path, together=True)
    assert not (tmp_path / "pole").exists()
