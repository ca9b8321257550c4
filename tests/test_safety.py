"""Nothing is lost: signals, crashes, full disks, rival processes and NaNs."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import time

import chex
import numpy as np
import psutil
import pytest
from orbax.checkpoint import StandardCheckpointer
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import muzero
from muzero.storage import checkpoints, weights
from muzero.storage.metrics import read_metrics
from muzero.training.assembly import prepare
from tests.probes import Spoils, fixed_lengths
from tests.support import CATCH, PROBES, ROOT, TINY, command, run_command, words

RUN = TINY | {"env": CATCH, "steps": 20_000, "replay.priority": 0.5, "output.log_every": 500}
SAVE_OFTEN = {"output.checkpoint_seconds": 0}


def saved_step(folder):
    latest = checkpoints.latest(folder / "checkpoints")
    return int(latest.name) if latest else 0


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture
def launch():
    started = []

    def start(*arguments):
        started.append(subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    muzero.train("default", RUN, out=folder)
    return folder


def assert_same_run(folder, unbroken):
    chex.assert_trees_all_equal(*(load_file(f / "weights.safetensors") for f in (folder, unbroken)))
    ours, theirs = (
        [row | {"seconds": 0, "frames_per_second": 0} for row in read_metrics(f / "metrics.jsonl")]
        for f in (folder, unbroken)
    )
    assert ours == theirs


def test_signals_and_crashes_end_bit_for_bit_like_an_unbroken_run(tmp_path, launch, unbroken):
    folder = tmp_path / "my run"

    def logged():
        return max((row["step"] for row in read_metrics(folder / "metrics.jsonl")), default=0)

    process = launch("train", "default", *words(RUN), "--out", folder)
    for number in (signal.SIGINT, signal.SIGTERM):
        wait_for(lambda: logged() > saved_step(folder), process)
        for _ in range(1 + (number == signal.SIGTERM)):  # As `timeout` sends it.
            process.send_signal(number)
            time.sleep(0.01)
        message = process.communicate()[1]
        assert process.returncode == 128 + number
        assert f"muzero resume '{folder}'" in message and "Traceback" not in message
        assert logged() <= saved_step(folder) < RUN["steps"]
        process = launch("resume", folder, *words(SAVE_OFTEN if number == signal.SIGTERM else {}))

    # One kill lands while a checkpoint is half written, and one just as it is complete.
    for is_writing in (True, False):
        before = saved_step(folder)
        wait_for(lambda before=before: saved_step(folder) > before, process)
        if is_writing:
            wait_for(lambda: any(folder.glob("checkpoints/*tmp*")), process)
        process.kill()
        process.wait()
        assert before < saved_step(folder) < RUN["steps"]
        muzero.load(folder)
        if is_writing:
            process = launch("resume", folder)
    with (folder / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 19')
    muzero.resume(folder, {"output.checkpoint_seconds": 60})
    assert_same_run(folder, unbroken)
    assert len(list(folder.glob("checkpoints/*"))) == 2


@pytest.mark.parametrize(
    ("how", "number"),
    [("compiled", signal.SIGTERM), ("asleep", signal.SIGINT), ("in a worker", signal.SIGTERM)],
)
def test_a_second_signal_ends_a_run_whose_step_never_returns(tmp_path, launch, how, number):
    settings = TINY | {"env": f"{PROBES}:Hangs", "environment.workers": "worker" in how}
    settings |= {"environment.kwargs.how": how, "environment.kwargs.mark": tmp_path / "stuck"}
    settings |= {"environment.count": 1}
    process = launch("train", "default", *words(settings), "--out", tmp_path / "run")
    wait_for((tmp_path / "stuck").exists, process)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=120)[1]  # Its children hold that pipe.
    assert process.returncode == 128 + number and bool(children) == ("worker" in how)


def test_a_run_without_a_checkpoint_resumes_from_the_start_and_its_config_repeats_it(
    tmp_path, unbroken
):
    (tmp_path / "config.toml").write_bytes((unbroken / "config.toml").read_bytes())
    muzero.resume(tmp_path)
    assert_same_run(tmp_path, unbroken)
    muzero.train(unbroken / "config.toml", {"seed": 1}, out=tmp_path / "other")
    with pytest.raises(AssertionError):
        assert_same_run(tmp_path / "other", unbroken)


def test_a_second_process_cannot_write_to_a_live_run(tmp_path, launch):
    process = launch("train", "default", *words(RUN | {"steps": 10**9}), "--out", tmp_path)
    wait_for((tmp_path / "config.toml").exists, process)
    with pytest.raises(muzero.UsageError, match="Another process is training"):
        muzero.resume(tmp_path)
    with pytest.raises(muzero.UsageError, match="already holds a run"):
        muzero.train("default", RUN, out=tmp_path)


def test_a_finished_run_says_so_and_a_larger_budget_extends_it(tmp_path):
    muzero.train("default", RUN | {"steps": 600}, out=tmp_path)
    before = (tmp_path / "weights.safetensors").read_bytes()
    result = run_command("resume", tmp_path)
    assert result.returncode == 0 and "is finished" in result.stderr
    assert (tmp_path / "weights.safetensors").read_bytes() == before
    with pytest.raises(muzero.UsageError, match=r"network\.latent cannot change"):
        muzero.resume(tmp_path, {"network.latent": 4})
    agent = muzero.resume(tmp_path, {"steps": 1200})
    assert 1200 <= saved_step(tmp_path) < 1204 and agent.config.steps == 1200
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("value_loss")
    rows = read_metrics(tmp_path / "metrics.jsonl")
    assert [(e.step, e.value) for e in board] == [(r["step"], r["value_loss"]) for r in rows]


def test_resume_follows_a_moved_file_and_never_overwrites_weights_it_cannot_resume(tmp_path):
    run, old, new = tmp_path / "run", tmp_path / "old.py", tmp_path / "new.py"
    shutil.copy(ROOT / "envs" / "catch.py", old)
    muzero.train("default", RUN | {"steps": 300, "env": f"{old}:Catch"}, out=run)
    old.rename(new)
    muzero.resume(run, {"steps": 600, "env": f"{new}:Catch"})
    assert saved_step(run) >= 600
    shutil.rmtree(run / "checkpoints")
    before = [(run / name).read_bytes() for name in ("weights.safetensors", "metrics.jsonl")]
    with pytest.raises(muzero.UsageError, match="checkpoints are gone"):
        muzero.resume(run)
    assert [
        (run / name).read_bytes() for name in ("weights.safetensors", "metrics.jsonl")
    ] == before


def test_a_run_outlives_the_pipe_that_it_reports_to(tmp_path, launch):
    process = launch("train", "default", *words(RUN | {"steps": 600}), "--out", tmp_path)
    process.stderr.close()
    process.wait()
    assert saved_step(tmp_path) >= 600


def test_minutes_end_a_run_without_a_step_limit(tmp_path):
    muzero.train("default", RUN | {"steps": 0, "minutes": 0.1}, out=tmp_path)
    _, seconds = checkpoints.restore(
        checkpoints.latest(tmp_path / "checkpoints"),
        prepare(muzero.load(tmp_path).config).abstract_state.with_metrics(None),
    )
    assert seconds >= 6


def test_a_write_that_fails_half_way_leaves_the_last_checkpoint(tmp_path, launch):
    """A limit on file size stands in for a full disk: the weights fit, and replay does not."""
    large = {"replay.capacity": 100_000, "steps": 500}
    muzero.train("default", RUN | large, out=tmp_path)
    before, params = saved_step(tmp_path), muzero.load(tmp_path).params
    process = launch("resume", tmp_path, "steps=20000")
    wait_for(lambda: len(read_metrics(tmp_path / "metrics.jsonl")) > 1, process)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    message = process.communicate()[1]
    assert process.returncode == 1
    assert "Cannot write" in message and f"step {before} is intact" in message
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == [str(before)]
    chex.assert_trees_all_equal(muzero.load(tmp_path).params, params)
    muzero.resume(tmp_path, {"steps": 20_000})
    assert saved_step(tmp_path) >= 20_000


def test_a_full_disk_leaves_the_old_weights(tmp_path, monkeypatch):
    agent = muzero.load("pretrained:cartpole")
    path = tmp_path / "weights.safetensors"
    path.write_bytes(b"old")

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        weights.save(path, agent.model, agent.params)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("fault", "named"),
    [("observation", "an observation"), ("reward", "a reward"), ("legal", "every action illegal")],
)
def test_a_fault_in_the_environment_stops_the_run_and_is_named(tmp_path, monkeypatch, fault, named):
    monkeypatch.setenv("PROBE_FAULT", fault)
    with pytest.raises(muzero.RunError, match=f"The environment .*{named}.*is intact"):
        muzero.train("default", TINY | SAVE_OFTEN, env=Spoils, out=tmp_path)
    assert 0 < saved_step(tmp_path) < 4 * 60
    monkeypatch.delenv("PROBE_FAULT")
    muzero.resume(tmp_path, {"output.checkpoint_seconds": 60}, env=Spoils)
    assert saved_step(tmp_path) == TINY["steps"]


def test_a_nan_in_the_loss_stops_the_run_and_keeps_the_good_weights(tmp_path):
    muzero.train("default", RUN | {"steps": 600}, out=tmp_path)
    before = saved_step(tmp_path)
    explode = {"steps": 5000, "optimizer.learning_rate": 1e30, "optimizer.updates_per_step": 2}
    with pytest.raises(muzero.RunError, match=r"The \w+ loss is NaN.*learning_rate"):
        muzero.resume(tmp_path, explode | SAVE_OFTEN)
    assert saved_step(tmp_path) == before
    assert all(np.abs(x).max() < 100 for x in load_file(tmp_path / "weights.safetensors").values())


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        (lambda: 1 / 0, r"ZeroDivisionError: division by zero.*test_safety.py, line"),
        (lambda: ([0, 0], 0, False, False, {}), r"of shape \(2,\) is not in Box"),
        (lambda: ([0], 0, False, False, {"action_mask": [0, 0]}), "every action illegal"),
    ],
    ids=["raises", "shape", "mask"],
)
def test_a_hosted_run_resumes_after_a_fault_without_joining_episodes(tmp_path, fault, named):
    class Breaks(fixed_lengths(1000)):
        def step(self, action):
            return fault() if self.count == 40 else super().step(action)

    settings = TINY | SAVE_OFTEN | {"steps": 200}
    with pytest.raises(muzero.RunError, match=named):
        muzero.train("default", settings, env=Breaks, out=tmp_path)
    with pytest.raises(muzero.UsageError, match="given from Python"):
        muzero.resume(tmp_path)
    cut = saved_step(tmp_path) // 4
    muzero.resume(tmp_path, env=fixed_lengths(1000))
    stored = StandardCheckpointer().restore(
        checkpoints.latest(tmp_path / "checkpoints") / "default"
    )
    counts, final = stored["replay.rows.observation"][:, 0, 0], stored["replay.rows.final"][:, 0]
    assert counts[1 : cut + 4].tolist() == [*range(cut + 1), 0, 1]
    assert np.flatnonzero(final).tolist() == [0, cut + 1]
