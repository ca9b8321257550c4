"""Describes an environment's observations and actions, and turns observations into floats."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from dataclasses import field as attribute
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from muzero.config.migrations import Named
from muzero.envs.actions import Discrete
from muzero.envs.masks import mask_in
from muzero.errors import UsageError
from muzero.types import Observation, PyTree

SMALLEST_IMAGE = 8  # Anything narrower is read as a vector.
SMALLEST_GREY_IMAGE = 20  # Without an axis of channels, a small array is more often a table.
LARGEST_READING = 1e15  # Sums of squares must fit in 32 bits.
LEAST_PIXEL_SPREAD = 16  # Of 255. A still scene would otherwise magnify its first change.


@dataclass(frozen=True)
class Field:
    """One array of an observation. With `classes`, each entry is a category from `start` up.

    The last three say how an agent reads it, so they make no difference to what fits that agent.
    """

    shape: tuple[int, ...]
    dtype: str
    classes: int = 0
    start: int | tuple[int, ...] = 0
    pixels: bool = attribute(default=False, compare=False)  # Intensities from 0 to 255.
    flags: bool = attribute(default=False, compare=False)  # 0 or 1, though not as booleans.
    channels_first: bool = attribute(default=False, compare=False)  # Encoding moves them last.

    @property
    def is_flags(self) -> bool:
        return self.flags or self.dtype == "bool"

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        return (*self.shape[1:], self.shape[0]) if self.channels_first else self.shape

    @property
    def plane(self) -> tuple[int, int] | None:
        """The axes of its rows and columns, if it is an image."""
        plane = image_axes(self.encoded_shape)
        return (-2, -1) if plane and self.channels_first else plane

    @property
    def varies(self) -> bool:
        """Whether it holds quantities, and not categories or flags."""
        return not (self.classes or self.is_flags)


def image_axes(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Where a frame of this shape has its rows and columns, counted from the end, if an image."""
    if len(shape) not in (2, 3):
        return None
    channels_first = len(shape) == 3 and (
        shape[0] < shape[1] == shape[2] or shape[0] < SMALLEST_IMAGE
    )
    rows = -2 if len(shape) == 2 or channels_first else -3
    smallest = SMALLEST_IMAGE if len(shape) == 3 else SMALLEST_GREY_IMAGE
    return (rows, rows + 1) if min(shape[rows], shape[rows + 1]) >= smallest else None


@dataclass(frozen=True)
class Spec:
    observation: Observation  # One frame: a Field, or a dict or tuple of these.
    num_actions: int
    first_action: int = 0  # What the environment calls action 0.
    history: int = 1  # Above 1, an observation is that many frames, on an axis after the batch.
    players: int = 1

    @property
    def actions(self) -> Discrete:
        return Discrete(self.num_actions, self.first_action)

    @property
    def is_board(self) -> bool:
        """Whether this is a game for two, seen as [rows, columns, planes] of flags."""
        field = self.observation
        flags = isinstance(field, Field) and field.is_flags and len(field.shape) == 3
        return flags and self.players == 2

    def remarks(self) -> list[str]:
        """How it reads an observation, where a user might expect otherwise."""
        return [
            f"An observation of shape {field.shape} is read as flags"
            + f", in {field.shape[0]} planes that come first" * field.channels_first
            + ". environment.recognise and environment.channels change that."
            for field in jax.tree.leaves(self.observation)
            if field.flags or field.channels_first
        ]

    def mask_in(self, observations: Observation) -> PyTree:
        """The legal actions, if they are part of the observations."""
        frame = self.newest(observations)
        return mask_in(frame[0] if isinstance(frame, tuple) else frame)

    def blank(self, batch: int, xp: ModuleType = np) -> Observation:
        return jax.tree.map(lambda f: xp.zeros((batch, *f.shape), f.dtype), self._stacked)

    def newest(self, observations: Observation) -> Observation:
        """The latest frame of each."""
        return jax.tree.map(lambda x: x[:, -1], observations) if self.history > 1 else observations

    def conform(self, observations: Observation) -> Observation:
        """A batch of observations as arrays in plain containers, or an error that says why not."""
        return _map_fields(_as_batch, self._stacked, observations)

    def encode(self, observations: Observation, moments: PyTree = None) -> Observation:
        """Floats of moderate size, in the observation's own structure.

        `moments` has that structure too, with a mean and a variance for each field that `varies`.
        """
        if self.is_board:
            return _as_flags(self.observation, self.conform(observations))
        if moments is None:
            moments = jax.tree.map(lambda _: None, self.observation)
        return jax.tree.map(_encode, self.observation, self.conform(observations), moments)

    @property
    def _stacked(self) -> PyTree:
        frames = (self.history,) if self.history > 1 else ()
        return jax.tree.map(lambda f: replace(f, shape=(*frames, *f.shape)), self.observation)

    def to_json(self) -> Named:
        return {**asdict(self), "observation": _dump(self.observation)}

    @classmethod
    def from_json(cls, stored: Named) -> Spec:
        return cls(**{**stored, "observation": _parse(stored["observation"])})


def _map_fields(
    function: Callable[[Field, PyTree], PyTree], layout: PyTree, value: PyTree
) -> PyTree:
    if isinstance(layout, Field):
        return function(layout, value)
    if isinstance(layout, dict):
        if not isinstance(value, Mapping) or set(value) != set(layout):
            raise UsageError(f"Observations must be a dict with the keys {sorted(layout)}.")
        return {key: _map_fields(function, part, value[key]) for key, part in layout.items()}
    if not isinstance(value, tuple | list) or len(value) != len(layout):
        raise UsageError(f"Observations must be a tuple of {len(layout)} parts.")
    return tuple(_map_fields(function, *pair) for pair in zip(layout, value, strict=True))


def _as_batch(field: Field, value: PyTree) -> PyTree:
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    if not array.ndim or array.shape[1:] != field.shape:
        shape = ", ".join(map(str, ("batch", *field.shape)))
        raise UsageError(
            f"Observations must have the shape ({shape}), not {array.shape}. "
            "For a single one, add a leading axis."
        )
    if isinstance(array, np.ndarray) and not np.isfinite(array).all():
        raise UsageError("The observations hold a NaN or an infinity.")
    # Another type would compile anew.
    if isinstance(array, np.ndarray) and array.dtype != field.dtype:
        with np.errstate(invalid="ignore", over="ignore"):
            cast = array.astype(field.dtype)
        return cast if field.dtype == "float32" or np.array_equal(cast, array) else array
    return array


def _encode(field: Field, array: jax.Array, moments: jax.Array | None) -> jax.Array:
    if field.classes:
        start = np.reshape(field.start, field.shape)
        one_hot = jax.nn.one_hot(array - start, field.classes, dtype=jnp.float32)
        # A long list of categories would otherwise pass for an image.
        return one_hot.reshape(*array.shape[:-1], -1) if len(field.shape) == 1 else one_hot
    if field.is_flags:
        array = _as_flags(field, array)
        if len(field.shape) != 3:
            return array
        # A lone cell in one plane counts as much as a crowd in another.
        plane = image_axes(field.encoded_shape) or (-3, -2)
        return array * jax.lax.rsqrt(abs(array).mean(plane, keepdims=True) + 1e-3)
    array = jnp.asarray(array, jnp.float32)
    if moments is not None:
        return _standardise(field, array, *jax.lax.stop_gradient(moments))
    if field.pixels:
        return array / 255
    return jnp.arcsinh(array)  # Compresses large readings, and leaves small ones as they are.


def _as_flags(field: Field, array: jax.Array) -> jax.Array:
    """A number other than 0 or 1, which random play never showed, keeps its information."""
    array = jnp.asarray(array, jnp.float32)
    if field.flags:
        array = array.clip(0, 1) + jnp.arcsinh(array - array.clip(0, 1))
    return jnp.moveaxis(array, -3, -1) if field.channels_first else array


def _standardise(field: Field, array: jax.Array, mean: jax.Array, variance: jax.Array) -> jax.Array:
    """An image loses its background, and has one scale for each channel."""
    if plane := field.plane:
        variance = variance.mean(plane, keepdims=True)
    if field.pixels:
        return (array - mean) / jnp.maximum(jnp.sqrt(variance), LEAST_PIXEL_SPREAD)
    array = array.clip(-LARGEST_READING, LARGEST_READING)
    return jnp.arcsinh((array - mean) * jax.lax.rsqrt(jnp.where(variance > 0, variance, 1)))


def _dump(layout: PyTree) -> Named:
    if isinstance(layout, Field):
        return {"field": asdict(layout)}
    if isinstance(layout, dict):
        return {"dict": [[key, _dump(part)] for key, part in layout.items()]}
    return {"tuple": [_dump(part) for part in layout]}


def _parse(stored: Named) -> PyTree:
    if "field" in stored:
        field = Field(**stored["field"])
        start = field.start if isinstance(field.start, int) else tuple(field.start)
        return replace(field, shape=tuple(field.shape), start=start)
    if "dict" in stored:
        return {key: _parse(part) for key, part in stored["dict"]}
    return tuple(_parse(part) for part in stored["tuple"])
