"""Tiny runs that released versions wrote, in a folder for each format, with the outputs they gave.

To add a format, install its release and run this from outside the checkout:

    python tests/formats/__init__.py tests/formats/N
"""

import shutil
import sys
import tempfile
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import muzero


class Walk:
    """Along five cells, which it shows as `show` draws them."""

    num_actions = 2

    def __init__(self, show):
        self.observe = lambda state: show(jnp.arange(5) == state[0])

    def reset(self, key):
        return jax.random.randint(key, (), 1, 4), jnp.int32(0)

    def step(self, state, action, key):
        cell, steps = state[0] + 2 * action - 1, state[1] + 1
        return (cell, steps), cell == 4, cell % 4 == 0, steps == 8


class Heap:
    """Two players fill a board of 2 × 3 cells, whose planes come first. The last cell wins."""

    num_actions = 2

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, state, action, key):
        taken = state[0] + 1 + action
        return (taken, 1 - state[1]), taken >= 6, taken >= 6, False

    def player(self, state):
        return state[1]

    def observe(self, state):
        return (jnp.arange(6) < state[0]).reshape(1, 2, 3)


class Features(nn.Module):
    @nn.compact
    def __call__(self, latent):
        return nn.tanh(nn.Dense(8)(latent.reshape(len(latent), -1)))


def pixels():
    return Walk(lambda here: jnp.tile(jnp.uint8(200) * here[:, None], (10, 2, 1)))


def planes():
    return Walk(lambda here: jnp.float32(jnp.tile(here, (2, 10, 2))))


def masked():
    return Walk(lambda here: {"cells": jnp.float32(here), "action_mask": jnp.ones(2, bool)})


SMALL = {
    "steps": 200,
    "environment.count": 4,
    "network": {"hidden": 8, "layers": 1, "channels": [2]},
    "network.latent": 8,
    "network.value_bins": 9,
    "search.simulations": 2,
    "replay": {"capacity": 64, "warmup": 48},
    "targets.steps": 2,
    "loss": {"unroll": 2, "starts": 2},
    "optimizer": {"batch": 8, "updates_per_step": 0.25, "smallest_matrix": 8},
    "evaluation": {"episodes": 0, "rivals": 1},
    "gate": {"every": 100, "games": 2},
    "output.log_every": 100,
}
EFFICIENT = {
    "network.projector": 8,
    "network.value_prefix": True,
    "network.prefix_memory": 4,
    "replay.priority": 0.5,
}
ALPHAGO = {
    "env": "pgx:go_3x3",
    "steps": 600,
    "network.value_bins": 1,
    "alphago": {"round": 4, "opponents": 1},
}
DYNA = {"steps": 200, "dyna.hidden": 4, "dyna.planning": 3, "dyna.outcomes": 2}

# The preset, its overrides, and what Python supplies.
RUNS = {
    "muzero_vector": ("default", SMALL, {}),
    "muzero_pixels": ("default", SMALL | EFFICIENT, {"env": pixels}),
    "muzero_glimpse": (
        "minatar",
        SMALL | {"network.glimpse": 3, "network.precision": "bfloat16"},
        {},
    ),
    "muzero_residual": (
        "default",
        SMALL | {"network.kind": "residual", "network.latent": 4, "optimizer.kind": "sgd"},
        {"env": planes},
    ),
    "muzero_masked": ("default", SMALL, {"env": masked}),
    "muzero_board": ("tic_tac_toe", SMALL, {"env": Heap}),
    "muzero_custom": (
        "tic_tac_toe",
        SMALL,
        {"networks": muzero.Networks(prediction=Features())},
    ),
    "alphazero_go": ("go9", SMALL | {"env": "pgx:go_3x3"}, {}),
    "alphago_zero_board": ("tic_tac_toe", SMALL | {"targets.reanalyse": 0.5}, {}),
    "alphago_go": ("alphago9", SMALL | ALPHAGO, {}),
    "dyna_q_network": ("frozen_lake", DYNA | {"dyna.q": "network"}, {}),
    "dyna_q_plus_table": ("maze_blocking", DYNA, {}),
}
GAMES = "(;SZ[3];B[bb];W[aa];B[ab];W[cc])(;SZ[3];B[ab];W[bb];B[ba])(;SZ[3];B[cc];W[bb];B[ca];W[])"


def outputs(agent, env=None):
    """What the model and the search make of the positions after two moves."""
    world, key = muzero.make_env(agent, env, count=3), jax.random.PRNGKey(0)
    if hasattr(world, "num_envs"):
        world.reset(seed=0)
        for move in range(2):
            positions = world.step(np.arange(move, move + 3) % 2)[0]
        actions = np.arange(3) % 2
    else:
        episodes, seen = world.reset(key, 3)
        for move in range(3):
            positions = seen.observation if agent.config.algorithm[0] != "a" else episodes.state
            actions = (np.arange(3) + move) % world.spec.num_actions
            episodes, seen = world.step(episodes, actions.astype(np.int32), key)

    @jax.jit
    def run(params):
        latent = agent.model.represent(params, positions)
        step = agent.model.dynamics(params, latent, jnp.int32(actions))
        guess = agent.model.predict(params, step.latent)
        return {"reward": step.reward, "discount": step.discount, **guess._asdict()}

    decision = agent.act(key, positions)
    return run(agent.params) | {"policy": decision.policy, "search_value": decision.value}


def extended(folder, given):
    """The agent after twice the steps."""
    steps = muzero.load(folder, **given).config.steps
    return muzero.resume(folder, {"steps": 2 * steps}, quiet=True, **given)


def write(out, names):
    for name in names:
        (preset, settings, given), folder = RUNS[name], out / name
        algorithm = name.rpartition("_")[0]
        with tempfile.TemporaryDirectory() as scratch:
            games = Path(scratch, "games.sgf")
            games.write_text(GAMES)
            settings = settings | {"algorithm": algorithm}
            settings |= {"games": games} if algorithm == "alphago" else {}
            agent = muzero.train(preset, settings, out=folder, quiet=True, **given)
            shutil.rmtree(folder / "tensorboard")
            (folder / ".lock").unlink(missing_ok=True)
            later = extended(shutil.copytree(folder, Path(scratch, "run")), given)
        resumed = {f"resumed_{key}": x for key, x in outputs(later, given.get("env")).items()}
        np.savez(folder / "outputs.npz", **outputs(agent, given.get("env")), **resumed)


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2:] or RUNS)
