"""Describes an environment's observations and actions, and turns observations into floats."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from muzero.errors import UsageError
from muzero.types import Observation


@dataclass(frozen=True)
class Field:
    """One array of an observation. With `classes`, each entry is a category from `start` up."""

    shape: tuple[int, ...]
    dtype: str
    classes: int = 0
    start: int | tuple[int, ...] = 0
    pixels: bool = False  # Intensities from 0 to 255.


@dataclass(frozen=True)
class Spec:
    observation: Any  # A Field, or a dict or tuple of these.
    num_actions: int
    first_action: int = 0  # What the environment calls action 0.

    def blank(self, batch: int) -> Observation:
        return jax.tree.map(lambda f: np.zeros((batch, *f.shape), f.dtype), self.observation)

    def conform(self, observations: Observation) -> Observation:
        """A batch of observations as arrays in plain containers, or an error that says why not."""
        return _map_fields(_as_batch, self.observation, observations)

    def encode(self, observations: Observation) -> Observation:
        """Floats of moderate size, in the observation's own structure."""
        return jax.tree.map(_encode, self.observation, self.conform(observations))

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "observation": _dump(self.observation)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Spec":
        return cls(**{**stored, "observation": _parse(stored["observation"])})


def _map_fields(function: Callable[[Field, Any], Any], layout: Any, value: Any) -> Any:
    if isinstance(layout, Field):
        return function(layout, value)
    if isinstance(layout, dict):
        if not isinstance(value, Mapping) or set(value) != set(layout):
            raise UsageError(f"Observations must be a dict with the keys {sorted(layout)}.")
        return {key: _map_fields(function, part, value[key]) for key, part in layout.items()}
    if not isinstance(value, tuple | list) or len(value) != len(layout):
        raise UsageError(f"Observations must be a tuple of {len(layout)} parts.")
    return tuple(_map_fields(function, *pair) for pair in zip(layout, value, strict=True))


def _as_batch(field: Field, value: Any) -> Any:
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    if not array.ndim or array.shape[1:] != field.shape:
        shape = ", ".join(map(str, ("batch", *field.shape)))
        raise UsageError(
            f"Observations must have the shape ({shape}), not {array.shape}. "
            "For a single one, add a leading axis."
        )
    if isinstance(array, np.ndarray) and not np.isfinite(array).all():
        raise UsageError("The observations hold a NaN or an infinity.")
    return array


def _encode(field: Field, array: jax.Array) -> jax.Array:
    if field.classes:
        start = np.reshape(field.start, field.shape)
        return jax.nn.one_hot(array - start, field.classes, dtype=jnp.float32)
    array = jnp.asarray(array, jnp.float32)
    if field.pixels:
        return array / 255
    if field.dtype != "bool":
        return jnp.arcsinh(array)  # Compresses large readings, and leaves small ones as they are.
    if len(field.shape) == 3:  # A lone cell in one plane counts as much as a crowd in another.
        return array * jax.lax.rsqrt(array.mean((1, 2), keepdims=True) + 1e-3)
    return array


def _dump(layout: Any) -> dict[str, Any]:
    if isinstance(layout, Field):
        return {"field": asdict(layout)}
    if isinstance(layout, dict):
        return {"dict": [[key, _dump(part)] for key, part in layout.items()]}
    return {"tuple": [_dump(part) for part in layout]}


def _parse(stored: dict[str, Any]) -> Any:
    if "field" in stored:
        field = Field(**stored["field"])
        start = field.start if isinstance(field.start, int) else tuple(field.start)
        return replace(field, shape=tuple(field.shape), start=start)
    if "dict" in stored:
        return {key: _parse(part) for key, part in stored["dict"]}
    return tuple(_parse(part) for part in stored["tuple"])
