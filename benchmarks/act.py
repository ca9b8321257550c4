"""The latency of `agent.act`, from NumPy observations to actions on the host.

python -m benchmarks.act [AGENT ...]
"""

import sys
import time
from functools import partial

import jax
import numpy as np

import muzero
from benchmarks.output import Row, show
from benchmarks.timing import median_seconds
from muzero.agent import Agent

CASES = ((1, 0), (1, None), (1, 50), (1024, None))


def measure(agent: Agent, cases: tuple[tuple[int, int | None], ...] = CASES) -> list[Row]:
    key, rows = jax.random.PRNGKey(0), []

    def act(observations: np.ndarray, simulations: int | None) -> np.ndarray:
        return np.asarray(agent.act(key, observations, simulations=simulations).action)

    for batch, simulations in cases:
        call = partial(act, agent.model.spec.blank(batch), simulations)
        start = time.perf_counter()
        call()
        rows.append(
            {
                "env": agent.config.env,
                "batch": batch,
                "simulations": agent.budget(simulations),
                "first_call_s": time.perf_counter() - start,
                "ms": median_seconds(call, budget=0.5) * 1e3,
            }
        )
    return rows


if __name__ == "__main__":
    names = sys.argv[1:] or ["pretrained:cartpole", "pretrained:minatar_breakout"]
    show("Latency of act", [row for name in names for row in measure(muzero.load(name))])
