import json
import subprocess
import sys

import jax

import muzero
from muzero.training.loop import Loop
from tests.support import CATCH, ROOT, TINY

UNNEEDED = "filelock gymnasium orbax platformdirs psutil safetensors tensorboardX tomli_w"


def test_the_accelerator_benchmark_runs_without_the_packages_it_does_not_need():
    program = f"""
import sys
sys.modules.update(dict.fromkeys({UNNEEDED.split()}))
from benchmarks import accelerator
accelerator.SMALL |= {{"steps": 600, "replay.warmup": 300, "evaluation.max_steps": 5}}
accelerator.SMALL |= {{"search.simulations": 2, "optimizer.batch": 16, "loss.unroll": 1}}
accelerator.main()
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    tables = {t["benchmark"]: t["rows"] for t in map(json.loads, result.stdout.splitlines())}
    assert list(tables) == ["Breakout", "Memory", "Training", "Latency of act", "Search"]
    assert tables["Memory"][0]["replay_MB"] == 8192 * 429 / 1e6
    assert [row["policy"] for row in tables["Search"]] == ["gumbel", "puct"]


def test_nothing_compiles_after_warm_up(tmp_path, monkeypatch):
    """Warm-up ends with the first evaluation. Later steps, logs, saves and scores reuse all."""
    compiled, counts, evaluate = [], [], Loop._call

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details)

    def counting(self, callback, state):
        state = evaluate(self, callback, state)
        counts.append(len(compiled))
        return state

    monkeypatch.setattr(Loop, "_call", counting)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        settings = {"env": CATCH, "evaluation.episodes": 3, "evaluation.every": 200}
        muzero.train("default", TINY | settings | {"output.checkpoint_seconds": 0}, out=tmp_path)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(counts) == 3 and counts[0] > 0
    assert compiled[counts[0] :] == []
