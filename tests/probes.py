"""Tiny environments whose true values are known."""

import os
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces


class Rooms:
    """Starts in one of five rooms, each of which asks one thing of the trainer.

    Room 0 pays 1 and terminates. Room 1 leads to room 0 with no reward. Room 2 pays 1 and is cut
    off in room 2 again. Room 3 pays 2 for action 1 and −1 otherwise. In room 4, action 0 would pay
    5 but is illegal, and action 1 pays −1.
    """

    num_actions = 2
    scale = 1.0

    @staticmethod
    def values(discount):
        return np.array([1, discount, 1 / (1 - discount), 2, -1])

    def reset(self, key):
        return jax.random.randint(key, (), 0, 5)

    def step(self, room, action, key):
        reward = jnp.array([[1, 1], [0, 0], [1, 1], [-1, 2], [5, -1]])[room, action]
        terminated = (room == 0) | (room >= 3)
        return jnp.where(room == 1, 0, room), self.scale * reward, terminated, room == 2

    def observe(self, room):
        return jax.nn.one_hot(room, 5)

    def legal(self, room):
        return jnp.array([room != 4, True])


class HostedRooms(gymnasium.Env):
    """The same rooms, with numbering that starts elsewhere than 0."""

    action_space = spaces.Discrete(2, start=-1)
    observation_space = spaces.Discrete(5, start=5)

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room = int(self.np_random.integers(5))
        return self.room + 5, {"action_mask": np.array([self.room != 4, 1], np.int8)}

    def step(self, action):
        assert action in (-1, 0)
        room = self.room
        reward = [[1, 1], [0, 0], [1, 1], [-1, 2], [5, -1]][room][action + 1]
        self.room = 0 if room == 1 else room
        return self.room + 5, self.scale * reward, room in (0, 3, 4), room == 2, {}


class Counter:
    """Counts its steps, earning 1 for each, and never ends. Its state holds a typed key."""

    num_actions = 2

    def reset(self, key):
        return {"count": 0, "key": jax.random.key(0)}

    def step(self, state, action, key):
        return state | {"count": state["count"] + 1}, 1.0, False, False

    def observe(self, state):
        return jnp.float32(state["count"])[None]


class Spoils(Counter):
    """Goes wrong at its 60th step, in the way that PROBE_FAULT says."""

    def __init__(self):
        self.fault = os.environ.get("PROBE_FAULT")

    def step(self, state, action, key):
        state, reward, *ends = super().step(state, action, key)
        return state, jnp.where(self._spoiled(state, "reward"), jnp.nan, reward), *ends

    def observe(self, state):
        return jnp.where(self._spoiled(state, "observation"), jnp.inf, super().observe(state))

    def legal(self, state):
        return ~jnp.full(2, self._spoiled(state, "legal"))

    def _spoiled(self, state, fault):
        return (state["count"] >= 60) & (self.fault == fault)


def fixed_lengths(*lengths):
    """A factory whose environments take their episode lengths from `lengths` in turn."""
    made = []

    class Fixed(gymnasium.Env):
        action_space = spaces.Discrete(2)
        observation_space = spaces.Box(0, 100, (1,))

        def __init__(self):
            self.length = lengths[len(made) % len(lengths)]
            made.append(self)

        def reset(self, *, seed=None, options=None):
            self.count = 0
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.count += 1
            return np.float32([self.count]), 1.0, self.count == self.length, False, {}

    return Fixed


class Vast(Counter):
    def observe(self, state):
        return jnp.full(2 * 10**7, state["count"], jnp.float32)


class Hangs(fixed_lengths(1000)):
    """From its 30th step it is stuck, in the way that `how` says, and creates the file `mark`."""

    def __init__(self, how, mark):
        super().__init__()
        self.how, self.mark = how, mark

    def step(self, action):
        while self.count == 30:
            with suppress(BaseException):
                if self.how == "compiled":
                    spin = jax.jit(lambda x: jax.lax.while_loop(lambda x: x > 0, abs, x))
                    spin(0)
                    Path(self.mark).touch()
                    int(spin(1))
                Path(self.mark).touch()
                time.sleep(100)
        return super().step(action)
