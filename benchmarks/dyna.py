"""Dyna on 30 seeds at once: `python -m benchmarks.dyna lake|slippery|mazes|speed [--plot FILE]`."""

import argparse
import itertools
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.output import Row, show
from muzero import config
from muzero.devices.keys import seed_halves
from muzero.envs.mazes import Maze
from muzero.training.algorithm import Parts
from muzero.training.assembly import prepare
from muzero.training.drivers import CompiledDriver
from muzero.training.state import Schedule, State
from muzero.training.sweep import interval

SEEDS = np.arange(1, 31, dtype=np.int32)
PLANNING = (0, 5, 50)
TICKS_PER_CALL = 500

Curves = dict[str, dict[str, np.ndarray]]  # By panel and label: [seeds, points].


class Lake:
    """Gymnasium's FrozenLake from its own table of transitions, so that seeds can be mapped."""

    num_actions, num_observations, time_limit = 4, 16, 100

    def __init__(self, is_slippery: bool) -> None:
        lake: Any = gymnasium.make("FrozenLake-v1", is_slippery=is_slippery).unwrapped
        self.chances = np.zeros((16, 4, 16), np.float32)
        self.ends = np.isin(lake.desc.ravel(), [b"H", b"G"])
        self.reward = (lake.desc.ravel() == b"G").astype(np.float32)
        for state, action in itertools.product(np.flatnonzero(~self.ends), range(4)):
            for chance, after, *_ in lake.P[state][action]:
                self.chances[state, action, after] += chance

    def reset(self, key: Array) -> Array:
        return jnp.int32(0)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Any]:
        after = jax.random.choice(key, 16, p=jnp.asarray(self.chances)[state, action])
        return after, jnp.asarray(self.reward)[after], jnp.asarray(self.ends)[after], False

    def observe(self, state: Array) -> Array:
        return state

    def success(self, policy: Any, steps: int) -> Any:
        """The exact chance of reaching the goal in so many steps, by the best policy if None."""

        def back_up(_: Array, values: Array) -> Array:
            q = self.chances @ (self.reward + values)
            return q.max(1) if policy is None else (policy * q).sum(1)

        return jax.lax.fori_loop(0, steps, back_up, jnp.zeros(16))[0]


def trace(
    preset: str,
    settings: dict[str, Any],
    watch: Callable[[State], Any],
    env: Any = None,
    seeds: np.ndarray = SEEDS,
) -> Callable[[], Any]:
    """A function that trains every seed, and gives what `watch` saw after each real step."""
    driver = prepare(config.read(preset, settings), Parts(env))
    assert isinstance(driver, CompiledDriver)
    steps = driver.trainer.config.steps
    schedule = Schedule(np.float32(1 / steps), np.float32(0))

    def tick(state: State, _: None) -> tuple[State, Any]:
        after = driver.tick(state, schedule)
        return after, (~state.timestep.final[0], watch(after))

    begin = jax.jit(jax.vmap(driver.first_state))
    advance = jax.jit(
        jax.vmap(partial(jax.lax.scan, tick, length=TICKS_PER_CALL)), donate_argnums=0
    )

    def run() -> Any:
        state, parts = begin(np.stack([seed_halves(int(seed)) for seed in seeds])), []
        while state.steps.min() < steps:
            state, part = advance(state)
            parts.append(part)
        real, seen = (np.concatenate(each, 1) for each in zip(*parts, strict=True))
        return np.array([row[mask][:steps] for row, mask in zip(seen, real, strict=True)])

    return run


def greedy(state: State) -> Array:
    q = state.agent["q"]
    best = q == q.max(-1, keepdims=True)
    return best / best.sum(-1, keepdims=True)


def summary(name: str, values: Any) -> Row:
    return {name: float(np.mean(values)), f"{name} ±": interval(np.asarray(values).tolist())}


def lake() -> tuple[list[Row], Curves]:
    """A policy is optimal when it is sure to reach the goal in the least number of steps, 6."""
    world, rows, curves = Lake(False), [], {}

    def watch(state: State) -> Array:
        return jnp.array([world.success(greedy(state), 6) > 0.999, state.timestep.reward[0] > 0])

    for model in ("table", "network"):
        panel, before = {}, None
        for n in PLANNING:
            settings = {"dyna.model": model, "dyna.planning": n, "steps": 20_000}
            settings |= {"environment.max_steps": Lake.time_limit}
            seen = trace("frozen_lake", settings, watch, Lake)()
            ever = np.maximum.accumulate(seen, 1)
            optimal, rewarded = (~ever).sum(1).T
            row = {"model": model, "n": n, **summary("steps", optimal)}
            row |= summary("after the first reward", optimal - rewarded)
            row |= {} if before is None else summary("saved", before - optimal)
            rows.append(row | {"never": int((~ever[:, -1, 0]).sum())})
            panel[f"n = {n}"], before = ever[:, :6000, 0], optimal
        curves[f"Share of seeds with an optimal policy, {model} model|Real steps"] = panel
    return rows, curves


def slippery() -> tuple[list[Row], Curves]:
    world, rows, panel = Lake(True), [], {}
    best = float(world.success(None, Lake.time_limit))
    for model in ("table", "network"):
        settings = {"dyna.model": model, "environment.max_steps": Lake.time_limit}
        chosen = trace(
            "frozen_lake_slippery", settings, lambda s: jnp.int8(s.agent["q"].argmax(-1)), Lake
        )()
        policies = jax.nn.one_hot(chosen[:, 999::1000], 4)
        rates = np.asarray(jax.vmap(jax.vmap(partial(world.success, steps=100)))(policies))
        final = rates[:, -1]
        rows.append({"model": model, **summary("success", final), "worst": float(final.min())})
        panel[f"{model} model"] = rates
    rows.append({"model": "value iteration", "success": best})
    return rows, {"The greedy policy's chance of success|Thousands of real steps": panel}


def arrivals(preset: str, settings: dict[str, Any]) -> Callable[[], np.ndarray]:
    return trace(preset, settings, lambda state: state.timestep.reward[0] > 0)


def mazes() -> tuple[list[Row], Curves]:
    """The plain maze counts as solved from the first episode that averages at most 25 steps."""
    rows: list[Row] = []
    lengths = {}
    for n in PLANNING:
        arrived = arrivals("maze", {"dyna.planning": n, "steps": 15_000})()
        steps = np.array([np.diff(np.flatnonzero(row), prepend=-1)[:50] for row in arrived])
        solved = int(np.argmax(steps.mean(0) <= 25)) + 1
        rows.append({"maze": "plain", "agent": f"Dyna-Q, n = {n}", "episodes": solved})
        lengths[f"n = {n}"] = steps[:, 1:]
    curves = {"Plain maze: steps in an episode|Episodes after the first": lengths}
    for maze, change in (("blocking", 1000), ("shortcut", 3000)):
        panel = curves[f"{maze.title()} maze: rewards so far|Real steps"] = {}
        for label, algorithm in (("Dyna-Q", "dyna_q"), ("Dyna-Q+", "dyna_q_plus")):
            arrived = arrivals(f"maze_{maze}", {"algorithm": algorithm})()
            panel[label], later = arrived.cumsum(1), arrived[:, change + 20 :]
            gaps = [np.diff(np.flatnonzero(row)) for row in later]
            rows.append(
                {"maze": maze, "agent": label, **summary("rewards after the change", later.sum(1))}
                | summary("steps to the next", 20 + (later.cumsum(1) == 0).sum(1))
                | {"seeds with a way under 16": sum(bool((gap < 16).any()) for gap in gaps)}
            )
    return rows, curves


class _Step(NamedTuple):
    after: int
    reward: float


def plain_python(seed: int, steps: int, planning: int) -> int:
    """The book's algorithm as anyone would write it. Gives the number of episodes finished."""
    maze, dice = Maze("plain"), random.Random(seed)
    leads_to, q = maze.leads_to[0].tolist(), [[0.0] * 4 for _ in range(maze.num_observations)]
    model: dict[tuple[int, int], _Step] = {}
    pairs, state, episodes = [], maze.start, 0

    def update(state: int, action: int, after: int, reward: float) -> None:
        q[state][action] += 0.1 * (reward + 0.95 * max(q[after]) - q[state][action])

    for _ in range(steps):
        best = [a for a in range(4) if q[state][a] == max(q[state])]
        action = dice.randrange(4) if dice.random() < 0.1 else dice.choice(best)
        after = leads_to[state][action]
        if (state, action) not in model:
            pairs.append((state, action))
        model[state, action] = _Step(after, float(after == maze.goal))
        update(state, action, *model[state, action])
        for pair in dice.choices(pairs, k=planning):
            update(*pair, *model[pair])
        state, episodes = (maze.start, episodes + 1) if after == maze.goal else (after, episodes)
    return episodes


def speed() -> tuple[list[Row], Curves]:
    """Thirty seeds of the `maze` preset."""
    ours, settings = arrivals("maze", {}), config.read("maze")
    rows = []
    for name, run in (
        ("JAX, with compilation", lambda: ours().sum(1).tolist()),
        ("JAX", lambda: ours().sum(1).tolist()),
        ("Python", lambda: [plain_python(s, settings.steps, 50) for s in SEEDS.tolist()]),
    ):
        began = time.perf_counter()
        episodes = statistics.mean(run())
        rows.append({"loop": name, "seconds": time.perf_counter() - began, "episodes": episodes})
    return rows, {}


def plot(curves: Curves, path: str) -> None:
    """Means over seeds, with 95% intervals."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.4 * len(curves), 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves), squeeze=False)[0]
    for axes, (heading, lines) in zip(panels, curves.items(), strict=True):
        for label, values in lines.items():
            x, mean = np.arange(1, values.shape[1] + 1), values.mean(0)
            spread = 1.96 * values.std(0, ddof=1) / np.sqrt(len(values))
            axes.plot(x, mean, label=label)
            axes.fill_between(x, mean - spread, mean + spread, alpha=0.2)
        title, unit = heading.split("|")
        axes.set_title(title, fontsize=10)
        axes.set_xlabel(unit)
        axes.legend()
    figure.savefig(path, dpi=80)


def main() -> None:
    experiments = {each.__name__: each for each in (lake, slippery, mazes, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--plot", metavar="FILE", help="draw the curves there")
    options = parser.parse_args()
    rows, curves = experiments[options.experiment]()
    show(f"Dyna: {options.experiment}, with 95% intervals over {len(SEEDS)} seeds", rows)
    if options.plot and curves:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
