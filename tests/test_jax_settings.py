"""Training, resuming and acting work under the JAX settings that users choose."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

PROGRAM = """
import sys, jax, numpy as np, muzero
with jax.legacy_prng_key("allow"):
    from tests.support import CATCH, TINY

EXTRAS = {"replay.priority": 0.5, "targets.reanalyse": 0.5, "network.value_prefix": True}
preset, settings = {
    "native": ("default", TINY | EXTRAS | {"env": CATCH}),
    "hosted": ("cartpole", TINY | {"search.kind": "puct", "optimizer.kind": "muon"}),
    "game": ("tic_tac_toe", TINY | {"algorithm": "alphago_zero", "gate.games": 2}),
    "dyna": ("maze_blocking", {"dyna.model": "network"}),
}[sys.argv[1]]
settings |= {"steps": 200, "evaluation.episodes": 2, "evaluation.max_steps": 20, "seed": 2**32 - 1}
muzero.train(preset, settings, out=sys.argv[2])
agent = muzero.resume(sys.argv[2], {"steps": 200})
assert all(x.dtype == np.float32 for x in jax.tree.leaves(muzero.load(sys.argv[2]).params))

shipped = muzero.load("pretrained:cartpole")
falling = np.array([[0, 0, -0.1, -1], [0, 0, 0.1, 1]])
assert shipped.act(jax.random.key(0), falling, simulations=2).action.tolist() == [0, 1]
"""
SETTINGS = {
    "JAX_ENABLE_X64": "1",
    "JAX_DEFAULT_PRNG_IMPL": "rbg",
    "JAX_NUMPY_RANK_PROMOTION": "raise",
    "JAX_NUMPY_DTYPE_PROMOTION": "strict",
    "JAX_LEGACY_PRNG_KEY": "error",
}


@pytest.mark.parametrize("kind", ["native", "hosted", "game", "dyna"])
def test_a_run_works_under_all_of_them_with_the_largest_32_bit_seed(kind, tmp_path):
    result = subprocess.run(
        [sys.executable, "-W", "error::FutureWarning", "-c", PROGRAM, kind, tmp_path / "run"],
        env=os.environ | SETTINGS,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
