"""A Gymnasium environment to copy: `muzero train default env=envs/corridor.py:Corridor`."""

from typing import Any

import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    """Walk left or right to a random goal. Reaching it earns 1, and any other step costs 0.1."""

    LENGTH = 8
    MAX_STEPS = 12

    def __init__(self) -> None:
        self.action_space = gymnasium.spaces.Discrete(2)
        self.observation_space = gymnasium.spaces.Box(0, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.choice(self.LENGTH, 2, replace=False).tolist()
        self.steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.position = min(max(self.position + (1 if action else -1), 0), self.LENGTH - 1)
        self.steps += 1
        arrived = bool(self.position == self.goal)
        reward = 1.0 if arrived else -0.1
        # Running out of time is `truncated`, not `terminated`: the position still has a value.
        return self._observe(), reward, arrived, self.steps >= self.MAX_STEPS, {}

    def _observe(self) -> np.ndarray:
        return np.array([self.position, self.goal], np.float32) / (self.LENGTH - 1)
