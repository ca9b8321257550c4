"""Games for two whose true values are known."""

import jax
import jax.numpy as jnp
import numpy as np


class Script:
    """One forced line: who makes each move, and what it earns them."""

    num_actions = 2

    def __init__(self, movers=(0, 1, 0), rewards=(0, 0, 1)):
        self.movers, self.rewards = np.array([*movers, 1 - movers[-1]]), np.float32([*rewards, 0])

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        last = len(self.movers) - 1
        return (
            jnp.minimum(state + 1, last),
            jnp.array(self.rewards)[state],
            state + 1 >= last,
            False,
        )

    def observe(self, state):
        return jnp.arange(len(self.movers)) == state

    def legal(self, state):
        return jnp.array([False, True])

    def player(self, state):
        return jnp.array(self.movers)[state]


class Dice(Script):
    def step(self, state, action, key):
        after, reward, *ends = super().step(state, action, key)
        return after, reward * jax.random.uniform(key), *ends


class WrongMirror(Script):
    def symmetries(self, observation, policy):
        return [(observation, 0 * policy)]
