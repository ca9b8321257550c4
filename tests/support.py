"""What several test files share."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np

from muzero import Networks, config
from muzero.envs.spaces import Field, Spec
from muzero.models.learned import LearnedModel
from muzero.training.algorithm import Parts
from muzero.training.assembly import prepare
from muzero.training.state import Schedule
from muzero.types import Row

ROOT = Path(__file__).parent.parent
PROBES = ROOT / "tests" / "probes.py"
CATCH = f"{ROOT / 'envs' / 'catch.py'}:Catch"
KEY = jax.random.PRNGKey(0)

TINY = {
    "steps": 600,
    "environment.count": 4,
    "network.latent": 8,
    "network.hidden": 16,
    "search.simulations": 2,
    "replay.capacity": 256,
    "replay.warmup": 64,
    "targets.steps": 2,
    "loss.unroll": 2,
    "loss.starts": 2,
    "optimizer.batch": 8,
    "evaluation.episodes": 0,
    "output.log_every": 100,
}


def words(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def command(*arguments):
    return [sys.executable, "-m", "muzero", *map(str, arguments)]


def run_command(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def random_model(settings, spec=None):
    """A model whose output layers are not zero, so that every path carries a gradient."""
    spec = spec or Spec(Field((3,), "float32"), num_actions=3)
    model = LearnedModel(
        config.build(TINY | {"network.standardise": False} | settings), spec, None, Networks()
    )
    random = np.random.default_rng(0)
    params = jax.tree.map(
        lambda x: random.normal(0, 0.3, x.shape).astype(np.float32), jax.eval_shape(model.init, KEY)
    )
    return model, params | {"reward_unit": np.float32(1), "value_error": np.float32(1)}


def random_rows(model, seed=0, windows=1):
    """Windows from the middle of episodes, as NumPy arrays to be edited."""
    random, shape = np.random.default_rng(seed), (windows, model.window)
    return Row(
        observation=random.normal(size=(*shape, 3)).astype(np.float32),
        legal=np.ones((*shape, 3), bool),
        final=np.zeros(shape, bool),
        action=random.integers(3, size=shape, dtype=np.int32),
        policy=random.dirichlet(np.ones(3), shape).astype(np.float32),
        value=random.normal(size=shape).astype(np.float32),
        reward=random.normal(size=shape).astype(np.float32),
        discount=np.ones(shape, np.float32),
    )


def advanced(settings, env, chunks):
    """A driver's state after so many ticks in each call."""
    driver = prepare(config.build(TINY | settings), Parts(env))
    with ThreadPoolExecutor() as pool:
        driver.compile(pool)
    state = driver.start(None)
    for ticks in chunks:
        state = driver.advance(state, Schedule(np.float32(0), np.float32(0)), ticks, 10**9)
    return state


def lowered(function, *arguments):
    """For a GPU and a TPU, with no callback and no float64."""
    text = jax.export.export(function, platforms=("cuda", "tpu"))(*arguments).mlir_module()
    assert not re.search(r"callback|f64\b", text)
    return text
