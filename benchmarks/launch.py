"""`muzero train` as a user meets it: seconds from launch to the first step, the agent and the end.

    python -m benchmarks.launch [CONFIG] [key=value ...] [--seeds N ...] [--warm]

Each seed starts cold, with an empty compilation cache. `--warm` launches it again with the
cache that it left.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.output import Row, show
from muzero.storage.metrics import final_score, read_metrics

MUZERO = [sys.executable, "-m", "muzero"]


def launch(arguments: list[str], home: Path) -> Row:
    """`home` holds the run, and stands in for the user's cache folder."""
    out = Path(tempfile.mkdtemp(dir=home))
    environment = os.environ | {"XDG_CACHE_HOME": str(home), "HOME": str(home)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command, start = [*MUZERO, "train", *arguments, "--out", str(out)], time.perf_counter()
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        lines = [(time.perf_counter() - start, line) for line in process.stderr]
    if process.returncode:
        sys.exit(lines[-1][1])
    return {
        "first_step_s": next(seconds for seconds, line in lines if line.startswith("step ")),
        # The final agent is on disk by the time that its evaluation begins.
        "trained_s": max((at for at, line in lines if line.startswith("Evaluating")), default=None),
        "total_s": time.perf_counter() - start,
        "final_score": final_score(read_metrics(out / "metrics.jsonl")),
    }


def measure(arguments: list[str], seeds: list[int], warm: bool) -> list[Row]:
    start = time.perf_counter()
    subprocess.run([*MUZERO, "--help"], capture_output=True, check=True)
    rows: list[Row] = [{"launch": "--help", "total_s": time.perf_counter() - start}]
    for seed in seeds:
        with tempfile.TemporaryDirectory() as home:
            for kind in ("cold", "warm") if warm else ("cold",):
                figures = launch([*arguments, f"seed={seed}"], Path(home))
                rows.append({"launch": kind, "seed": seed, **figures})
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arguments", nargs="*", default=["cartpole"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--warm", action="store_true")
    options = parser.parse_args()
    show(
        f"muzero train {' '.join(options.arguments)}",
        measure(options.arguments, options.seeds, options.warm),
    )
