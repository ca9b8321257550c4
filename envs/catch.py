"""A native JAX environment to copy: `muzero train default env=envs/catch.py:Catch`.

Write it for one episode. muzero batches it, resets it and compiles it into the training step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

ROWS, COLUMNS = 6, 5


class State(NamedTuple):
    ball_row: Array
    ball_column: Array
    paddle: Array


class Catch:
    """Move the paddle left, nowhere or right. A catch earns 1 and a miss −1."""

    num_actions = 3

    def reset(self, key: Array) -> State:
        column = jax.random.randint(key, (), 0, COLUMNS)
        return State(ball_row=jnp.int32(0), ball_column=column, paddle=jnp.int32(COLUMNS // 2))

    def step(self, state: State, action: Array, key: Array) -> tuple[State, Array, Array, bool]:
        """The next state, the reward, terminated, truncated."""
        state = state._replace(ball_row=state.ball_row + 1, paddle=state.paddle + action - 1)
        landed = state.ball_row == ROWS - 1
        reward = landed * jnp.where(state.paddle == state.ball_column, 1.0, -1.0)
        return state, reward, landed, False

    def observe(self, state: State) -> Array:
        board = jnp.zeros((ROWS, COLUMNS), bool)
        return board.at[state.ball_row, state.ball_column].set(True).at[-1, state.paddle].set(True)

    def legal(self, state: State) -> Array:
        """Optional. Without it every action is legal."""
        return jnp.array([state.paddle > 0, True, state.paddle < COLUMNS - 1])
