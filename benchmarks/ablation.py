"""A MinAtar agent, and the same with one thing changed: `python -m benchmarks.ablation`.

It is a sweep, so it skips finished runs and resumes the rest.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.output import Row, show
from muzero import config
from muzero.errors import exit_status
from muzero.training.sweep import sweep

BASE = {"steps": 500_000, "targets.correction_age": 0}  # The recipe is the row "correction".
CHANGES: dict[str, dict[str, Any]] = {
    "base": {},
    "simulations_2": {"search.simulations": 2},
    "simulations_16": {"search.simulations": 16},
    "reanalyse": {"targets.reanalyse": 0.5},
    "no_priorities": {"replay.priority": 0},
    "no_consistency": {"loss.consistency": 0},
    "projector": {"network.projector": 128},
    "value_prefix": {"network.value_prefix": True},
    "correction": {"targets.correction_age": 50_000},
    "no_glimpses": {"network.glimpse": 0},
}


def measure(
    games: Sequence[str],
    changes: Sequence[str],
    shared: Mapping[str, Any],
    seeds: Sequence[int],
    out: Path,
    jobs: int,
) -> list[Row]:
    """A row for each change, with each game's scores by seed."""
    configs = {
        f"{game}-{change}": config.read(f"minatar_{game}", {**shared, **CHANGES[change]})
        for change in changes
        for game in games
    }
    scores = {row["config"]: row["scores"] for row in sweep(configs, seeds, out, jobs)}
    return [{"change": c} | {game: scores[f"{game}-{c}"] for game in games} for c in changes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="key=value", help="for every run")
    parser.add_argument("--games", nargs="+", default=["asterix", "space_invaders"])
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12])
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    settings = BASE | config.parse_overrides(args.settings)
    show("Ablation", measure(args.games, args.changes, settings, args.seeds, args.out, args.jobs))


if __name__ == "__main__":
    sys.exit(exit_status(main))
