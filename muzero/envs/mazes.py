"""The mazes of Sutton and Barto (2018), chapter 8. Reaching G earns 1, and nothing else does."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.config.settings import Environment
from muzero.envs.base import Factory
from muzero.errors import UsageError, suggest

ROWS, COLUMNS = 6, 9
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # Up, right, down, left.


def _walled(row: str) -> str:
    return f"........G ......... ......... {row} ......... ...S....."


# The walls at first, the walls later, and the step at which they change.
MAZES = {
    "plain": (".......#G ..#....#. S.#....#. ..#...... .....#... .........",) * 2 + (0,),
    "blocking": (_walled("########."), _walled(".########"), 1000),
    "shortcut": (_walled(".########"), _walled(".#######."), 3000),
}


class State(NamedTuple):
    cell: Array
    clock: Array  # Steps over all episodes.


class Maze:
    """`change_at` is the step at which the walls move, if not the book's."""

    num_actions, num_observations = len(MOVES), ROWS * COLUMNS

    def __init__(self, name: str, change_at: int | None = None) -> None:
        if name not in MAZES:
            raise UsageError(f"There is no maze {name!r}. {suggest(name, MAZES)}")
        *pictures, step = MAZES[name]
        layouts = [str(picture).replace(" ", "") for picture in pictures]
        self._name, self._change_at = name, step if change_at is None else change_at
        self.start, self.goal = layouts[0].index("S"), layouts[0].index("G")
        cells = np.arange(ROWS * COLUMNS)[:, None]
        rows, columns = cells // COLUMNS + MOVES[:, 0], cells % COLUMNS + MOVES[:, 1]
        aimed = rows.clip(0, ROWS - 1) * COLUMNS + columns.clip(0, COLUMNS - 1)
        walls = np.array([list(layout) for layout in layouts]) == "#"
        self._layouts = layouts
        self.leads_to = np.where(walls[:, aimed], cells, aimed)  # [layouts, cells, actions]

    def reset(self, key: Array) -> State:
        return State(jnp.int32(self.start), jnp.int32(0))

    def restart(self, state: State, key: Array) -> State:
        return self.reset(key)._replace(clock=state.clock)

    def settled(self) -> Maze:
        return Maze(self._name, change_at=0)

    def step(self, state: State, action: Array, key: Array) -> tuple[State, Array, Array, Array]:
        layout = jnp.int32(state.clock >= self._change_at)
        cell = jnp.asarray(self.leads_to, jnp.int32)[layout, state.cell, action]
        arrived = cell == self.goal
        return State(cell, state.clock + 1), arrived, arrived, jnp.bool_(False)

    def observe(self, state: State) -> Array:
        return state.cell

    def render(self, state: State) -> str:
        cells = list(self._layouts[int(state.clock >= self._change_at)])
        cells[int(state.cell)] = "X"
        return "\n".join(" ".join(row) for row in np.reshape(cells, (ROWS, COLUMNS)))

    def move_name(self, state: State, action: int) -> str:
        return ("up", "right", "down", "left")[action]


def named(name: str, settings: Environment) -> Factory:
    return partial(Maze, name)
