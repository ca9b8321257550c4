"""UCT's speed on Connect Four, and how well time is kept: `python -m benchmarks.planners`.

If `open_spiel` is installed, its C++ MCTS is timed too.
"""

import importlib.util
import itertools
import time
from typing import Any

import jax
import numpy as np

from benchmarks.output import Row, show
from benchmarks.positions import set_up
from benchmarks.search import race
from muzero import search
from muzero.config.settings import Environment
from muzero.envs import registry
from muzero.envs.compiled import CompiledEnv
from muzero.evaluation.players import seat
from muzero.models.rules import BareRules

GAME, SIMULATIONS = "pgx:connect_four", 1000
KEY: Any = np.zeros(2, np.uint32)


def speed(batch: int) -> Row:
    """Beside the very rollouts that the search makes, from the leaves of its own tree."""
    game = registry.make(GAME, Environment())
    assert isinstance(game, CompiledEnv)
    model, lanes = BareRules(game.rules, 1.0), np.arange(batch)
    root, recurrent_fn = model.root({}, game.reset(KEY, batch)[0].state), model.recurrent_fn

    def uct(root: Any, tree: Any = None) -> Any:
        return search.uct_policy({}, KEY, root, recurrent_fn, SIMULATIONS)

    def rollouts(root: Any, tree: Any) -> Any:
        def leaf(node: jax.Array) -> jax.Array:
            parent = jax.tree.map(lambda x: x[lanes, tree.parents[:, node]], tree.embeddings)
            key, action = jax.random.fold_in(KEY, node), tree.action_from_parent[:, node]
            return search.Rollouts(recurrent_fn)({}, key, action, parent)[0].value

        return jax.lax.map(leaf, 1 + np.arange(SIMULATIONS))

    contenders = {"uct": lambda root, tree: uct(root).action, "rollouts": rollouts}
    milliseconds, *_ = race(contenders, (root, uct(root).search_tree), 2)
    return {
        "search": f"batch {batch}",
        "simulations_per_second": 1000 * batch * SIMULATIONS / milliseconds["uct"],
        "over_rollouts_alone": milliseconds["uct"] / milliseconds["rollouts"],
    }


def open_spiel() -> Row:
    import pyspiel

    game = pyspiel.load_game("connect_four")
    evaluator = pyspiel.RandomRolloutEvaluator(1, 0)
    bot = pyspiel.MCTSBot(game, evaluator, 2**0.5, SIMULATIONS, 1000, False, 0, False)
    began, searches = time.perf_counter(), 200
    for _ in range(searches):
        bot.step(game.new_initial_state())
    rate = searches * SIMULATIONS / (time.perf_counter() - began)
    return {"search": "OpenSpiel", "simulations_per_second": rate}


def punctuality(kind: str, seconds: float) -> Row:
    """The time of each move of a game, as a share of the budget, after three to warm up."""
    game, (player,) = seat([f"{kind}:{seconds}s"], GAME, None, for_two=True)
    line, shares = np.array([3, 3, 3, 3, 2, 4, 4, 2, 0, 6, 6], np.int32), []
    for made in range(1, len(line)):
        boards = set_up(game, line[None, :made])
        began = time.perf_counter()
        player.observe(line[made - 1 : made])
        player.move(KEY, boards, np.ones(1, bool))
        shares.append((time.perf_counter() - began) / seconds)
    return {"player": f"{kind}:{seconds}s", "least": min(shares[3:]), "most": max(shares[3:])}


def main() -> None:
    peer = [open_spiel()] if importlib.util.find_spec("pyspiel") else []
    show(f"UCT with {SIMULATIONS} simulations", [*map(speed, (1, 128)), *peer])
    budgets = itertools.product(("uct", "rollout"), (0.1, 1.0))
    show("Time taken, as a share of the budget", list(itertools.starmap(punctuality, budgets)))


if __name__ == "__main__":
    main()
