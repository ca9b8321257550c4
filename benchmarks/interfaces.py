"""Seconds for every command and public function, on small and large inputs.

    python -m benchmarks.interfaces [PART OF A NAME ...]

Each case is a new process, so start-up counts. It runs with an empty compilation cache, and again.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.output import Row, show
from muzero import config
from muzero.storage.folder import RunFolder

COMMANDS = (
    "presets",
    "report fifty --checks 0",
    "report million --checks 0",
    "report trained",
    "eval pretrained:minatar_asterix --episodes 1",
    "eval pretrained:minatar_asterix --episodes 1000",
    "match pretrained:connect_four random --games 2",
    "match pretrained:connect_four random --games 1000",
    "play pretrained:minatar_seaquest --moves 0",
    "play pretrained:minatar_seaquest --gif a.gif",
    "play pretrained:connect_four --tree a.png",
    "gtp pretrained:go9",
)
AGENT = "import jax, muzero; agent = muzero.load('pretrained:minatar_seaquest')"
ACT = AGENT + "; agent.act(jax.random.key(0), agent.model.spec.blank({})).action.tolist()"
PROGRAMS = {
    "load": AGENT,
    "load and save": AGENT + "; muzero.save(agent, 'a.safetensors')",
    "load and act on 1": ACT.format(1),
    "load and act on 4,096": ACT.format(4096),
    "create and make_env": "import muzero; muzero.make_env(muzero.create('minatar_freeway'))",
}


def write_run(path: Path, overrides: dict[str, float], lines: int) -> RunFolder:
    folder = RunFolder(path)
    path.mkdir(parents=True)
    folder.write_config(config.read("minatar_breakout", overrides))
    names = ("return", "frames_per_second", "policy_loss", "value_loss", "reward_loss")
    with folder.metrics.open("w") as file:
        for n in range(1, lines + 1):
            row = {"step": 100 * n, "seconds": n, "value_error": [1 / n] * 5}
            print(json.dumps(row | dict.fromkeys(names, n**0.5 + overrides["seed"])), file=file)
    return folder


def measure(name: str, arguments: list[str], scratch: Path) -> Row:
    cache = tempfile.mkdtemp(dir=scratch)
    environment = os.environ | {"XDG_CACHE_HOME": cache, "PYTHONPATH": str(Path.cwd())}
    row: Row = {"case": name}
    # Only the command line keeps a cache.
    for launch in ("cold_s", "again_s")[: 1 + (arguments[0] == "-m")]:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, *arguments],
            cwd=scratch,
            env=environment,
            input=b"",
            capture_output=True,
            check=True,
        )
        row[launch] = time.perf_counter() - start
    return row


if __name__ == "__main__":
    cases = {line: ["-m", "muzero", *shlex.split(line)] for line in COMMANDS}
    cases |= {name: ["-c", program] for name, program in PROGRAMS.items()}
    wanted = [name for name in cases if any(part in name for part in sys.argv[1:] or [""])]
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        for n in range(50):
            write_run(root / "fifty" / str(n), {"seed": n % 5, "discount": 1 - n // 5 / 100}, 500)
        write_run(
            root / "million", {"seed": 0}, 10**6 if any("million" in x for x in wanted) else 0
        )
        shipped = config.PRETRAINED / "minatar_breakout.safetensors"
        write_run(root / "trained", {"seed": 0}, 100).weights.write_bytes(shipped.read_bytes())
        show("Interfaces", [measure(name, cases[name], root) for name in wanted])
