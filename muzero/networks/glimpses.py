"""Reads an image through windows that follow objects, so that what is learned holds anywhere.

It suits grids with a plane for each kind of object. A convolution and a dense layer must learn
what it means to stand beside an enemy once for every place; a window learns it once.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

INTEREST_GAIN = 20  # The choice of plane settles long before the other weights do.
PROFILE_SCALE = 0.3  # Sums over a row or column would outweigh the windows.


class Glimpses(nn.Module):
    """Features of two windows, `size` and `size` − 2 wide, and of the sums by row and by column.

    Each window learns which plane to centre on. The task's gradient alone often picks a plane that
    is empty or crowded, so a sown loss draws the first window to those that hold one object.
    With more `objects`, each has a wide window, drawn to one that no earlier window follows.
    """

    size: int
    width: int
    objects: int = 1

    @nn.compact
    def __call__(self, images: Array) -> Array:
        logits = self.param("interest", nn.initializers.zeros, (self.objects + 1, images.shape[-1]))
        *drawn, free = jax.nn.softmax(INTEREST_GAIN * logits)
        by_row, by_column = profiles(jnp.abs(images))
        total = by_row.sum(1, keepdims=True) + 1e-6
        # Layers below would learn to sharpen a window by falling silent.
        ys, xs = jax.lax.stop_gradient((by_row / total, by_column / total))
        appeal, views = ys.max(1) * xs.max(1), []
        for planes in drawn:
            self.sow("losses", "blur", -jnp.log(appeal @ planes + 1e-3))
            y, x = ys @ planes, xs @ planes
            views.append((window(images, y, x, self.size), self.width))
            appeal *= jax.lax.stop_gradient(1 - _overlap(ys, y) * _overlap(xs, x))
        views += [
            (window(images, ys @ free, xs @ free, max(self.size - 2, 1)), self.width // 2),
            (PROFILE_SCALE * jnp.concatenate([by_row, by_column], 1), self.width),
        ]
        features = [nn.Dense(width)(view.reshape(len(view), -1)) for view, width in views]
        return nn.relu(jnp.concatenate(features, -1))


def _overlap(each_plane: Array, chances: Array) -> Array:
    """[B, planes]: from 0 to 1, how much each plane's places are those of a window."""
    return jnp.sqrt(each_plane * chances[..., None]).sum(1)


def profiles(images: Array) -> tuple[Array, Array]:
    """Each plane's sums by row and by column, in forms that a CPU runs faster than `sum`."""
    batch, height, width, planes = images.shape
    same_plane = np.tile(np.eye(planes, dtype=images.dtype), (width, 1))
    by_column: Array = sum((images[:, y] for y in range(1, height)), images[:, 0])
    return images.reshape(batch, height, -1) @ same_plane, by_column


def window(images: Array, ys: Array, xs: Array, size: int) -> Array:
    """[B, column, row, planes]: the mean window, over centres with the chances `ys` and `xs`.

    What lies past the image's edge is 0.
    """
    batch, height, width, planes = images.shape
    band = _shifts(ys, size) @ images.reshape(batch, height, -1)
    columns = band.reshape(batch, size, width, planes).swapaxes(1, 2).reshape(batch, width, -1)
    return (_shifts(xs, size) @ columns).reshape(batch, size, size, planes)


def _shifts(chances: Array, size: int) -> Array:
    """[B, size, places]: the chances, moved by each offset in a window."""
    batch, places = chances.shape
    moves = [np.eye(places, k=k - size // 2, dtype=chances.dtype) for k in range(size)]
    return (chances @ np.concatenate(moves, 1)).reshape(batch, size, places)
