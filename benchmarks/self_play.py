"""Self-play with this search and with stock mctx: `python -m benchmarks.self_play [PRESET...]`."""

import argparse
from typing import Any
from unittest import mock

import jax
import mctx
import numpy as np

from benchmarks.output import Row, show
from benchmarks.search import race
from muzero import config, search
from muzero.models import planning
from muzero.training.assembly import prepare
from muzero.training.drivers import CompiledDriver
from muzero.training.state import Schedule, State

MOVES = 8


def measure(preset: str, overrides: dict[str, Any]) -> Row:
    """The networks are untrained, and nothing is learned."""
    settings = config.read(preset, overrides)
    driver = prepare(settings)
    assert isinstance(driver, CompiledDriver)

    def player(library: Any) -> Any:
        def move(state: State, key: jax.Array) -> tuple[State, None]:
            with mock.patch.object(planning, "search", library):
                decision = driver.trainer.act(state, Schedule(np.float32(0), np.float32(0)))
            episodes, timestep = driver.env.step(state.episodes, decision.action, key)
            return state._replace(episodes=episodes, timestep=timestep), None

        keys = jax.random.split(jax.random.PRNGKey(0), MOVES)
        return lambda state: jax.lax.scan(move, state, keys)[0].timestep

    state = driver.start(None)
    milliseconds, *_ = race({"ours": player(search), "mctx": player(mctx)}, (state,), 5)
    moves = 1000 * MOVES * settings.environment.count
    return {
        "preset": preset,
        **{f"{name}_moves_per_second": moves / time for name, time in milliseconds.items()},
        "speedup": milliseconds["mctx"] / milliseconds["ours"],
        "replay_MB": sum(leaf.nbytes for leaf in jax.tree.leaves(state.replay)) / 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="PRESET|key=value")
    words = parser.parse_args().words
    overrides = config.parse_overrides(word for word in words if "=" in word)
    presets = [word for word in words if "=" not in word] or ["connect_four", "othello"]
    show("Self-play", [measure(preset, overrides) for preset in presets])


if __name__ == "__main__":
    main()
