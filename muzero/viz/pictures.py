"""What a position looks like, as text or as an RGB image, and what its moves are called."""

import jax
import numpy as np

from muzero.envs.base import Env
from muzero.envs.spaces import image_axes
from muzero.types import PyTree, Timestep

Picture = str | np.ndarray

# For planes of flags. The first is the empty cell's.
PALETTE = np.array(
    [
        (24, 26, 33), (86, 180, 233), (240, 228, 66), (120, 120, 135), (213, 94, 0), (0, 158, 115),
        (204, 121, 167), (230, 159, 0), (0, 114, 178), (235, 235, 235), (140, 90, 60),
    ],
    np.uint8,
)  # fmt: skip
MOST_NUMBERS = 12


def first(batch: PyTree) -> PyTree:
    return jax.tree.map(lambda x: np.asarray(x)[0], batch)


class Narrator:
    """For the first episode of a batch. It uses the environment's own picture and names if any."""

    def __init__(self, env: Env) -> None:
        self._spec, self._game = env.spec, env.rules and env.rules.env

    def picture(self, seen: Timestep, states: PyTree, screen: np.ndarray | None = None) -> Picture:
        if screen is not None:
            return screen
        if hasattr(self._game, "render"):
            return str(self._game.render(first(states)))  # type: ignore[union-attr]
        parts = jax.tree.leaves(first(self._spec.newest(seen.observation)))
        for part, field in zip(parts, jax.tree.leaves(self._spec.observation), strict=True):
            if part.ndim in (2, 3):
                return _coloured(
                    np.moveaxis(part, 0, -1) if field.channels_first else part, field.pixels
                )
        numbers = np.concatenate([part.ravel() for part in parts])[:MOST_NUMBERS]
        return "\n".join(f"{number:9.4g}" for number in numbers)

    def name(self, states: PyTree, action: int) -> str:
        if hasattr(self._game, "move_name"):
            return str(self._game.move_name(first(states), action))  # type: ignore[union-attr]
        return str(self._spec.actions.decode(action))

    def names(self, seen: Timestep, states: PyTree) -> dict[int, str]:
        """Of the legal moves."""
        legal = np.ones(self._spec.num_actions) if seen.legal is None else first(seen.legal)
        states = jax.device_get(states)
        return {action: self.name(states, action) for action in np.flatnonzero(legal).tolist()}


def _coloured(frame: np.ndarray, is_pixels: bool) -> np.ndarray:
    frame = np.moveaxis(frame, image_axes(frame.shape) or (0, 1), (0, 1))
    frame = frame.reshape(*frame.shape[:2], -1)
    if is_pixels:
        return frame if frame.shape[-1] == 3 else frame[..., -1:].repeat(3, -1)
    if frame.shape[-1] == 1 and frame.dtype != bool:
        grey = 255 * (frame - np.float64(frame.min())) / (np.ptp(np.float64(frame)) or 1)
        return grey.astype(np.uint8).repeat(3, -1)
    # A cell takes the colour of the first plane that marks it, other than one that marks all.
    marks = (frame != 0) & ~(frame != 0).all((0, 1))
    return PALETTE[np.where(marks.any(-1), 1 + marks.argmax(-1) % (len(PALETTE) - 1), 0)]
