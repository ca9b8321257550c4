"""Every benchmark at sizes fit for a GPU or TPU, or at small ones on a CPU, and a Breakout run.

    python -m benchmarks.accelerator

It runs from a checkout with only jax, flax, optax, mctx and pgx installed. With gymnasium and
ale-py too, an accelerator also times `atari_100k`. Each table is printed as soon as it is ready,
and measurements that would overrun the time limit are left out.
"""

import os
import time
from importlib.util import find_spec

TIME_LIMIT = 420  # No new measurement starts after this many seconds.

LARGE = {
    "steps": 1_000_000,
    "environment.count": 1024,
    "optimizer.batch": 1024,
    "optimizer.updates_per_step": 1 / 512,
    "replay.capacity": 131_072,
    "replay.warmup": 32_768,
}
SMALL = {"steps": 20_000, "replay.capacity": 8192, "evaluation.max_steps": 500}
LARGE_GRID = [(1024, 18, 32), (1024, 6, 16), (1024, 82, 64), (128, 7, 200), (8192, 18, 32)]
SMALL_GRID = [(16, 6, 16)]


def main() -> None:
    launched = time.perf_counter()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    # Imported here, because start-up is one of the things measured.
    import jax

    from benchmarks import act, atari_speed, memory, search, training
    from benchmarks.output import show
    from benchmarks.timing import Training
    from muzero import config as configs
    from muzero.agent import Agent
    from muzero.evaluation.evaluator import evaluate

    device = jax.devices()[0]
    is_small = device.platform == "cpu"
    config = configs.read("minatar_breakout", SMALL if is_small else LARGE)
    run = Training(config)
    jax.block_until_ready(run.advance(ticks=1))
    first_step = time.perf_counter()
    run.run_to(config.steps)
    trained = time.perf_counter()
    params = jax.tree.map(lambda x: x.copy(), run.state.learner.params)  # Training reuses these.
    agent = Agent(run.driver.trainer.model, params, config.env)
    breakout = {
        "device": device.device_kind,
        "jax": jax.__version__,
        "first_step_s": first_step - launched,
        "frames": config.steps,
        "training_s": trained - first_step,
        "score": evaluate(agent).mean,
    }
    show("Breakout", [breakout])
    show("Memory", memory.measure(run)[-1:])
    show("Training", [training.measure(run)])
    show("Latency of act", act.measure(agent, act.CASES[:2] if is_small else act.CASES))
    if not is_small and find_spec("ale_py") and time.perf_counter() - launched < TIME_LIMIT / 2:
        show("Atari 100k", [atari_speed.measure("atari_100k", {})])
    rows = []
    for shape in SMALL_GRID if is_small else LARGE_GRID:
        if time.perf_counter() - launched < TIME_LIMIT:
            rows += search.measure([shape])
    show("Search", rows)


if __name__ == "__main__":
    main()
