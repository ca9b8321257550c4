"""Memory by preset, and scaling to 8 devices on paper: `python -m benchmarks.devices [PRESET ...]`.

Nothing runs: the figures are the sizes of the state's arrays. Averaging gradients over a ring of n
devices moves 2 (n − 1) / n times their size through each link.
"""

import sys

import jax

from benchmarks.output import Row, show
from muzero import config as configs
from muzero.devices.memory import bytes_per_device
from muzero.training.assembly import prepare

PRESETS = (
    "cartpole",
    "minatar",
    "minatar_accelerator",
    "connect_four",
    "connect_four_accelerator",
    "go9",
    "go9_accelerator",
    "atari_cpu",
    "atari_100k",
)
DEVICES = 8
LINK_BYTES_PER_SECOND = 200e9  # Assumed, as is the next.
SECONDS_PER_EXCHANGE = 20e-6
WANTED_EFFICIENCY = 0.9


def measure(preset: str) -> Row:
    config = configs.read(preset, {"devices": 1, "replay.place": "device"})
    driver = prepare(config)
    driver.close()
    state, shardings = driver.abstract_state, driver.shardings
    replay = bytes_per_device(state.buffer, shardings.buffer)
    gradients = 4 * sum(x.size for x in jax.tree.leaves(state.learner.params["networks"]))
    updates = config.environment.count * config.optimizer.updates_per_step
    moved = updates * gradients * 2 * (DEVICES - 1) / DEVICES
    # Each step and each update also exchange a few small sums, in about four rounds.
    waiting = moved / LINK_BYTES_PER_SECOND + 4 * (1 + updates) * SECONDS_PER_EXCHANGE
    return {
        "preset": preset,
        "replay_MB": replay / 1e6,
        "rest_MB": (bytes_per_device(state, shardings) - replay) / 1e6,
        "moved_per_step_MB": moved / 1e6,
        "waiting_ms": waiting * 1e3,
        "shortest_step_for_90%_ms": waiting * 1e3 * WANTED_EFFICIENCY / (1 - WANTED_EFFICIENCY),
    }


if __name__ == "__main__":
    show("Devices", [measure(preset) for preset in sys.argv[1:] or PRESETS])
