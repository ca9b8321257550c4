"""Environments in processes of their own: the same episodes, and no way to hang or lose a run."""

import os
import subprocess
import sys
from contextlib import closing

import chex
import numpy as np
import pytest

import muzero
from muzero.config.settings import Environment
from muzero.envs import registry

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SOURCE = f"""
import os, signal
from gymnasium.envs.classic_control import CartPoleEnv

class Odd(Exception):
    def __init__(self, what, where):
        super().__init__(what + where)

class Mine(CartPoleEnv):
    def __init__(self, dies=False):
        super().__init__()
        self.dies = dies

    def step(self, action):
        if os.getpid() != {os.getpid()}:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                os.kill(os.getpid(), number)
            if action and self.dies:
                os._exit(3)
            if action:
                raise Odd("no turns ", "to the right")
        return super().step(action)
"""


@pytest.mark.parametrize(
    ("dies", "message"),
    [(False, r"Odd: no turns to the right \(.*mine.py"), (True, "died, with exit code 3")],
)
def test_workers_play_the_same_episodes_outlive_signals_and_report_faults(tmp_path, dies, message):
    (tmp_path / "mine.py").write_text(SOURCE)
    name, kwargs = f"{tmp_path / 'mine.py'}:Mine", {"dies": dies}
    here, apart = (
        registry.make(name, Environment(workers=workers, kwargs=kwargs)).open(2)
        for workers in (False, True)
    )
    with closing(apart):
        chex.assert_trees_all_equal(here.reset(3), apart.reset(3))
        for _ in range(15):
            chex.assert_trees_all_equal(here.step(np.zeros(2, int)), apart.step(np.zeros(2, int)))
        apart.reset(0)
        with pytest.raises(muzero.RunError, match=message):
            apart.step(np.array([0, 1]))


def test_a_program_that_leaves_its_workers_open_still_ends():
    program = """
from muzero.envs import registry
from muzero.config.settings import Environment
envs = registry.make("gymnasium:CartPole-v1", Environment(workers=True)).vector(1)
print(envs.reset(seed=0)[0].shape)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"(1, 4)\n", b"")
