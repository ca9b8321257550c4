"""A convolution that stays fast inside compiled loops on a CPU."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array


class Convolution(nn.Module):
    """`nn.Conv` without padding, with the same parameters.

    Inside a loop, XLA's CPU gradient of a convolution is tens of times slower than that of a
    matrix product. So a CPU multiplies patches, and accelerators get the real convolution.
    """

    channels: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, images: Array) -> Array:
        shape = (self.size, self.size, images.shape[-1], self.channels)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        return bias + jax.lax.platform_dependent(
            images, kernel, cpu=self._by_patches, default=self._native
        )

    def _native(self, images: Array, kernel: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            images, kernel, (self.stride, self.stride), "VALID", dimension_numbers=layout
        )

    def _by_patches(self, images: Array, kernel: Array) -> Array:
        if self.size == self.stride:  # Tiles do not overlap, so one transposition gathers them.
            rows, columns = (side // self.size for side in images.shape[1:3])
            tiles = images[:, : rows * self.size, : columns * self.size]
            tiles = tiles.reshape(len(images), rows, self.size, columns, -1).swapaxes(2, 3)
            return tiles.reshape(len(images), rows, columns, -1) @ kernel.reshape(-1, self.channels)
        rows, columns = (side - self.size + 1 for side in images.shape[1:3])
        shifted = [
            images[:, y : y + rows : self.stride, x : x + columns : self.stride]
            for y in range(self.size)
            for x in range(self.size)
        ]
        return jnp.concatenate(shifted, -1) @ kernel.reshape(-1, self.channels)
