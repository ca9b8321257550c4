"""The Atari 100k benchmark: `python -m benchmarks.atari100k [--games ...] [--seeds ...]`.

It is a sweep, so it skips finished runs and resumes the rest.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.stats import trim_mean

from benchmarks.output import Row, show
from muzero import config
from muzero.envs.atari_scores import BASELINES, plain
from muzero.errors import exit_status
from muzero.evaluation.scores import Scores
from muzero.training.sweep import sweep

GAMES = [
    *("Alien", "Amidar", "Assault", "Asterix", "BankHeist", "BattleZone", "Boxing", "Breakout"),
    *("ChopperCommand", "CrazyClimber", "DemonAttack", "Freeway", "Frostbite", "Gopher", "Hero"),
    *("Jamesbond", "Kangaroo", "Krull", "KungFuMaster", "MsPacman", "Pong", "PrivateEye", "Qbert"),
    *("RoadRunner", "Seaquest", "UpNDown"),
]
# Human-normalised, over all 26 games, as each paper reports it.
PUBLISHED = {
    "mean": {"MuZero": 0.56, "EfficientZero": 1.94, "BBF": 2.25, "EfficientZero_V2": 2.43},
    "median": {"MuZero": 0.23, "EfficientZero": 1.09, "BBF": 0.92, "EfficientZero_V2": 1.29},
}
RESAMPLES = 2000
# Each takes [..., games, seeds]. The IQM is over all runs, as in Agarwal et al. (2021).
FIGURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda scores: scores.mean((-2, -1)),
    "median": lambda scores: np.median(scores.mean(-1), -1),
    "IQM": lambda scores: trim_mean(scores.reshape(*scores.shape[:-2], -1), 0.25, -1),
}


def aggregates(scores: np.ndarray) -> list[Row]:
    """With 95% bootstrap intervals, which draw each game's seeds again. One seed gives none."""
    picks = np.random.default_rng(0).integers(scores.shape[1], size=(RESAMPLES, *scores.shape))
    resampled = np.take_along_axis(scores[None], picks, -1)
    rows = []
    for name, figure in FIGURES.items():
        row: Row = {"figure": name, "ours": float(figure(scores))}
        if scores.shape[1] > 1:
            row["low"], row["high"] = np.quantile(figure(resampled), [0.025, 0.975]).tolist()
        rows.append(row | PUBLISHED.get(name, {}))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="key=value", help="for every run")
    parser.add_argument("--games", nargs="+", default=GAMES, help="default: all 26")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--out", type=Path, default=Path("runs/atari100k"))
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    if unknown := [game for game in args.games if plain(game) not in BASELINES]:
        parser.error(f"{unknown[0]} is not a game with a published human score")
    settings = config.parse_overrides(args.settings)
    configs = {
        game: config.read("atari_100k", settings | {"env": f"atari:{game}"})
        for game in map(plain, args.games)
    }
    games = sweep(configs, args.seeds, args.out, args.jobs)
    show("Raw scores, with 95% intervals over seeds", games)
    normalised = [
        [Scores([s], 0, BASELINES[plain(g["config"])]).human_normalised for s in g["scores"]]
        for g in games
    ]
    title = f"Human-normalised: ours over {len(games)} games, the published over 26"
    show(title, aggregates(np.array(normalised)))


if __name__ == "__main__":
    sys.exit(exit_status(main))
