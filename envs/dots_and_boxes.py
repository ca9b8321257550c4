"""A game for two to copy, in pure JAX. Whoever closes a box moves again.

muzero train tic_tac_toe env=envs/dots_and_boxes.py:DotsAndBoxes
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# The twelve lines around four boxes, numbered in reading order. They are the actions.
LINES = np.array([(y, x) for y in range(5) for x in range(5) if (y + x) % 2])
NUMBERS = np.zeros((5, 5), int)
NUMBERS[tuple(LINES.T)] = range(12)
SIDES = np.array(
    [NUMBERS[[y - 1, y + 1, y, y], [x, x, x - 1, x + 1]] for y in (1, 3) for x in (1, 3)]
)


class State(NamedTuple):
    drawn: jax.Array
    lead: jax.Array  # The first player's boxes less the second's.
    player: jax.Array


class DotsAndBoxes:
    num_actions = 12

    def reset(self, key: jax.Array) -> State:
        return State(jnp.zeros(12, bool), jnp.int32(0), jnp.int32(0))

    def step(self, state: State, action: jax.Array, key: jax.Array) -> tuple:
        """The reward is the mover's. The other player loses as much."""
        drawn = state.drawn.at[action].set(True)
        closed = drawn[SIDES].all(1).sum() - state.drawn[SIDES].all(1).sum()
        side = 1 - 2 * state.player
        lead = state.lead + side * closed
        after = State(drawn, lead, jnp.where(closed > 0, state.player, 1 - state.player))
        return after, drawn.all() * jnp.sign(side * lead), drawn.all(), False

    def observe(self, state: State) -> dict:
        """The whole position, from the side of the player to move."""
        return {"drawn": state.drawn, "lead": state.lead * (1.0 - 2 * state.player)}

    def legal(self, state: State) -> jax.Array:
        return ~state.drawn

    def player(self, state: State) -> jax.Array:
        return state.player

    # The rest is optional, and gets NumPy arrays.

    def symmetries(self, observation: dict, policy: np.ndarray) -> list:
        turned = [np.rot90(NUMBERS[::flip], k) for flip in (1, -1) for k in range(4)]
        orders = [numbers[tuple(LINES.T)] for numbers in turned]
        return [(observation | {"drawn": observation["drawn"][o]}, policy[o]) for o in orders]

    def move_name(self, state: State, action: int) -> str:
        return "abcdefghijkl"[action]

    def render(self, state: State) -> str:
        cells = np.full((5, 5), " ")
        cells[::2, ::2] = "+"
        for action, (y, x) in enumerate(LINES):
            cells[y, x] = "-|"[y % 2] if state.drawn[action] else self.move_name(state, action)
        return "\n".join([*map(" ".join, cells), f"The first player leads by {state.lead}."])
