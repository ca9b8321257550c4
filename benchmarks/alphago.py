"""AlphaGo's figures, as its paper gives them: `python -m benchmarks.alphago RUN [PART ...]`."""

import argparse
import itertools
from typing import Any

import jax
import numpy as np

import muzero
from benchmarks.output import Row, show
from benchmarks.timing import median_seconds
from muzero.algorithms.alphago.games import Examples
from muzero.algorithms.alphago.pipeline import restore
from muzero.algorithms.alphago.stages import UPDATES_PER_CALL, Stages
from muzero.evaluation.matches import contest
from muzero.evaluation.players import player_for
from muzero.evaluation.table import Table
from muzero.go import patterns
from muzero.storage import checkpoints
from muzero.storage.folder import RunFolder
from muzero.storage.metrics import read_metrics

MOVES = 40


def policies(options: argparse.Namespace) -> list[Row]:
    """Each plays on from the empty board. The rollout policy's time includes making its moves."""
    agent, rows = muzero.load(options.run), []
    model: Any = agent.model
    networks, logged = agent.params["networks"], _last_figures(options.run)

    @jax.jit
    def roll(board: patterns.Board, draws: jax.Array) -> Any:
        def move(board: patterns.Board, draw: jax.Array) -> Any:
            return board.after(patterns.choose(networks["rollout"], board, draw)), None

        return jax.lax.scan(move, board, draws)[0]

    think = jax.jit(lambda *seen: model.logits(networks["supervised"], *seen).argmax(-1))
    for batch in (1, 32):
        seen = jax.device_put(
            (model.spec.blank(batch), np.ones((batch, model.spec.num_actions), bool))
        )
        board, draws = (
            patterns.Board.of(*seen),
            np.random.default_rng(0).random((MOVES, batch), np.float32),
        )
        slow = median_seconds(lambda seen=seen: think(*seen)) / batch  # type: ignore[misc]
        fast = median_seconds(lambda b=board, d=draws: roll(b, d)) / batch / MOVES  # type: ignore[misc]
        rows.append(
            {
                "batch": batch,
                "supervised_us": slow * 1e6,
                "rollout_us": fast * 1e6,
                "ratio": slow / fast,
            }
        )
    names = (
        "supervised_test_accuracy",
        "rollout_test_accuracy",
        "reinforced_wins_against_supervised",
    )
    return [{name: logged[name] for name in names} | row for row in rows]


def value(options: argparse.Namespace) -> list[Row]:
    """The run's network, and one trained as long on as many positions from whole games."""
    model: Any = muzero.load(options.run).model
    stages, random = Stages(model), np.random.default_rng(0)
    work, _ = restore(stages, checkpoints.latest(RunFolder(options.run).checkpoints))  # type: ignore[arg-type]
    parts: list[Examples] = []
    games, wanted = 0, len(work.train[0].action)
    while sum(len(part.action) for part in parts) < wanted:
        trail, start = stages.value_games(work, random)
        moves = np.arange(model.go.max_moves)
        # Before `start` another policy played, and after the last start the run has no positions.
        kept = trail.was_played & (moves >= start) & (moves <= model.go.pass_move)
        parts, games = [*parts, trail.examples.take(kept)], games + int(kept.any(1).sum())
    blank = jax.jit(stages.first)(0)
    whole = work._replace(
        train=(Examples.joined(parts),), optimizers=blank.optimizers, done=blank.done
    )
    calls = int(work.done["value"]) // (UPDATES_PER_CALL * stages.lessons["value"].batch)
    for call in range(calls):
        whole = stages.value(whole, call / calls, random)[0]._replace(done=work.done)
    return [
        {"positions": name, "games": count, "count": len(each.train[0].action)}
        | stages.figures("value", each, random)
        for name, count, each in (("one a game", wanted, work), ("all", games, whole))
    ]


def mixes(options: argparse.Namespace) -> list[Row]:
    """Values of λ against each other, and the run's own against the bare policy."""
    agents = {x: muzero.load(options.run, {"alphago.rollout_weight": x}) for x in (0.5, 0, 1)}
    players = {f"λ = {x}": player_for(agent, options.simulations) for x, agent in agents.items()}
    pairs = [*itertools.combinations(players, 2), ("λ = 0.5", "bare policy")]
    players["bare policy"], table = (
        player_for(agents[0], 0),
        Table(muzero.make_env(agents[0]), 10**6),
    )
    rows = []
    for first, second in pairs:
        games = contest(table, (players[first], players[second]), options.games, (0,))
        rows.append({"first": first, "second": second, "wins": games.wins, "losses": games.losses})
    return rows


def _last_figures(run: str) -> Row:
    return {name: x for row in read_metrics(RunFolder(run).metrics) for name, x in row.items()}


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (policies, value, mixes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--games", type=int, default=40)
    parser.add_argument("--simulations", type=int, default=40)
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        show(part, PARTS[part](arguments))
