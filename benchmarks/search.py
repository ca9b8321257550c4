"""Search beside mctx, and beside its network calls alone: `python -m benchmarks.search`."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mctx
import numpy as np
from jax import Array

from benchmarks.output import Row, show
from muzero import search

Shape = tuple[int, int, int]  # Batch, actions, simulations.

GRID: list[Shape] = [
    (batch, *size) for batch in (16, 128, 1024) for size in ((6, 16), (18, 32), (7, 200), (82, 64))
]
OTHER_GRID: list[Shape] = [
    (1, 9, 100),
    (32, 2, 8),
    (48, 3, 50),
    (256, 4, 24),
    (8, 362, 128),
    (200, 30, 12),
]
POLICIES = {"gumbel": "gumbel_muzero_policy", "puct": "muzero_policy"}


def random_shapes(count: int) -> list[Shape]:
    """Log-uniform: batches from 1 to 1,024, 2 to 128 actions, 8 to 256 simulations."""
    draws = np.random.default_rng(0).uniform((0, 1, 3), (10, 7, 8), (count, 3))
    return [(batch, actions, n) for batch, actions, n in np.rint(2**draws).astype(int).tolist()]


def recurrent_fn(
    params: dict[str, Array], key: Array, action: Array, embedding: Array
) -> tuple[mctx.RecurrentFnOutput, Array]:
    """The model: an MLP of two layers for the dynamics, and one layer for all the heads."""
    hidden = jax.nn.relu(embedding @ params["hidden"] + params["action"][action])
    embedding = jnp.tanh(hidden @ params["next"])
    heads = embedding @ params["heads"]
    step = mctx.RecurrentFnOutput(
        reward=0.1 * heads[:, 0],
        discount=jnp.full(len(action), 0.99),
        value=heads[:, 1],
        prior_logits=heads[:, 2:],
    )
    return step, embedding


def problem(batch: int, actions: int, width: int, illegal: bool) -> tuple[Any, ...]:
    """Random parameters, a key, roots and a mask. One action of each root is always legal."""
    rng = np.random.default_rng(0)

    def normal(*shape: int, scale: float = 1.0) -> Array:
        return jnp.asarray(scale * rng.standard_normal(shape), jnp.float32)

    params = {
        "action": normal(actions, width),
        "hidden": normal(width, width, scale=(2 / width) ** 0.5),
        "next": normal(width, width, scale=width**-0.5),
        "heads": normal(width, actions + 2, scale=width**-0.5),
    }
    root = mctx.RootFnOutput(
        prior_logits=normal(batch, actions), value=normal(batch), embedding=normal(batch, width)
    )
    invalid = rng.random((batch, actions)) < 1 / 3
    invalid[np.arange(batch), rng.integers(actions, size=batch)] = False
    return params, jax.random.key(0), root, jnp.asarray(invalid) if illegal else None


def searcher(policy: Callable[..., mctx.PolicyOutput], simulations: int, whole_tree: bool) -> Any:
    def run(params: Any, key: Array, root: mctx.RootFnOutput, invalid: Array | None) -> Any:
        out = policy(params, key, root, recurrent_fn, simulations, invalid)
        tree = out.search_tree
        return out.action, out.action_weights, tree if whole_tree else tree.node_values[:, 0]

    return run


def network_alone(simulations: int) -> Any:
    """As many calls of the model in a row as a search has simulations, every output used."""

    def run(params: Any, key: Array, root: mctx.RootFnOutput, invalid: Array | None) -> Any:
        def call(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            embedding, logits, total = carry
            action = (jnp.arange(len(total)) + i) % logits.shape[-1]
            step, embedding = recurrent_fn(params, key, action, embedding)
            return embedding, logits + step.prior_logits, total + step.reward + step.value

        return jax.lax.fori_loop(
            0, simulations, call, (root.embedding, root.prior_logits, root.value)
        )

    return run


def race(
    contenders: dict[str, Any], inputs: tuple[Any, ...], seconds: float
) -> tuple[dict[str, float], dict[str, float], dict[str, Any]]:
    """Median milliseconds a call, seconds to trace and compile, and output, of each contender.

    They take turns, so that a busy spell on the machine slows all of them.
    """
    compiled, compile_seconds, outputs = {}, {}, {}
    for name, function in contenders.items():
        start = time.perf_counter()
        compiled[name] = jax.jit(function).lower(*inputs).compile()
        compile_seconds[name] = time.perf_counter() - start
        outputs[name] = jax.block_until_ready(compiled[name](*inputs))
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    deadline = time.perf_counter() + seconds
    for lap in itertools.count():
        if lap >= 3 and time.perf_counter() > deadline:
            break
        for name, function in compiled.items():
            start = time.perf_counter()
            jax.block_until_ready(function(*inputs))
            samples[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(s) for name, s in samples.items()}, compile_seconds, outputs


def measure(
    grid: Iterable[Shape] = GRID,
    policies: Sequence[str] = tuple(POLICIES),
    *,
    illegal: bool = False,
    width: int = 128,
    seconds: float = 0.5,
    whole_tree: bool = False,
) -> list[Row]:
    """One row for each policy and shape, each timed for `seconds` and at least three laps."""
    rows = []
    for policy, (batch, actions, simulations) in itertools.product(policies, list(grid)):
        contenders = {
            "ours": searcher(getattr(search, POLICIES[policy]), simulations, whole_tree),
            "mctx": searcher(getattr(mctx, POLICIES[policy]), simulations, whole_tree),
            "network": network_alone(simulations),
        }
        ms, compile_s, outputs = race(contenders, problem(batch, actions, width, illegal), seconds)
        rows.append(
            {"policy": policy, "batch": batch, "actions": actions, "simulations": simulations}
            | {f"{name}_ms": ms[name] for name in contenders}
            | {
                "speedup": ms["mctx"] / ms["ours"],
                "over_network": ms["ours"] / ms["network"],
                "ours_compile_s": compile_s["ours"],
                "mctx_compile_s": compile_s["mctx"],
                "same_action": float(np.mean(np.equal(outputs["ours"][0], outputs["mctx"][0]))),
            }
        )
    return rows


def geometric_means(rows: list[Row]) -> list[Row]:
    """A summary row for each policy."""
    columns = ("speedup", "over_network", "ours_compile_s", "mctx_compile_s")
    return [
        {"policy": f"{policy} mean"}
        | {
            column: statistics.geometric_mean(r[column] for r in rows if r["policy"] == policy)
            for column in columns
        }
        for policy in dict.fromkeys(row["policy"] for row in rows)
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--policy", choices=POLICIES, help="only this search")
    add("--illegal", action="store_true", help="a random third of the root actions is illegal")
    add("--other-shapes", action="store_true", help="a second grid, of less usual shapes")
    add("--random-shapes", type=int, default=0, metavar="N", help="so many shapes, drawn by seed 0")
    add("--shape", type=int, nargs=3, action="append", metavar=("BATCH", "ACTIONS", "SIMULATIONS"))
    add("--whole-tree", action="store_true", help="return the tree, not just the root's value")
    add("--seconds", type=float, default=0.5, help="how long to time each row")
    args = parser.parse_args(argv)
    rows = measure(
        args.shape
        or random_shapes(args.random_shapes)
        or (OTHER_GRID if args.other_shapes else GRID),
        [args.policy] if args.policy else list(POLICIES),
        illegal=args.illegal,
        seconds=args.seconds,
        whole_tree=args.whole_tree,
    )
    title = "search" + ", a third of root actions illegal" * args.illegal
    show(title + ", whole tree returned" * args.whole_tree, rows + geometric_means(rows))


if __name__ == "__main__":
    main()
