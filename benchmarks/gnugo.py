"""A match against GNU Go, timing each of our moves: `python -m benchmarks.gnugo AGENT`."""

import argparse
import sys
import time
from typing import Any

import numpy as np

from benchmarks.output import Row, show
from muzero.evaluation.matches import contest
from muzero.evaluation.players import seat
from muzero.evaluation.table import Table
from muzero.go.gtp_player import GNU_GO

COMPILING = 2  # The first moves, which are not timed.


def measure(agent: str, simulations: int | None, games: int, level: int, seed: int) -> Row:
    opponent = f"gtp:{GNU_GO} --level {level} --seed {seed + 1}"
    game, (ours, theirs) = seat((agent, opponent), None, simulations, for_two=True)
    move, seconds = ours.move, []

    def timed(*arguments: Any) -> np.ndarray:
        start = time.perf_counter()
        actions = np.asarray(move(*arguments))
        seconds.append(time.perf_counter() - start)
        return actions

    ours.move = timed  # type: ignore[assignment]
    result = contest(
        Table(game, ours.step_cap),
        (ours, theirs),
        games,
        (seed,),
        keep=lambda pair: print(
            pair.returns, pair.endings, [len(x) - 1 for x in pair.records], file=sys.stderr
        ),
    )
    return {
        "agent": agent,
        "simulations": simulations,
        **{
            name: getattr(result, name)
            for name in ("wins", "losses", "forfeits", "disputes", "distinct_games")
        },
        "wins_as_black": sum(x > 0 for x in result.returns[::2]),
        "mean_s": float(np.mean(seconds[COMPILING:])),
        "longest_s": max(seconds[COMPILING:]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent")
    parser.add_argument("--simulations", type=int)
    parser.add_argument("--games", type=int, default=40)
    parser.add_argument("--level", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    show("GNU Go", [measure(**vars(parser.parse_args()))])
