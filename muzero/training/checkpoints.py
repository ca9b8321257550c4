"""Saves and restores the whole training state with Orbax.

A checkpoint is a folder named after its step. Orbax gives it that name only once it is complete,
and the one before it is removed only after that.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from muzero.errors import RunError, UsageError, describe
from muzero.training import cluster
from muzero.trees import first_misfit, named_leaves, rebuild

FORMAT = 1
LARGE = 2**20  # Entries.
HEADER = ("format", "seconds")


def checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and a run can do that while it compiles.

    return ocp.Checkpointer(ocp.StandardCheckpointHandler())


def latest(folder: Path) -> Path | None:
    complete = [path for path in folder.glob("*") if path.name.isdecimal()]
    return max(complete, key=lambda path: int(path.name), default=None)


def agreed_latest(folder: Path) -> str | None:
    """Its name, as the first process sees the folder."""
    return cluster.from_first(lambda: getattr(latest(folder), "name", None))


def save(folder: Path, state: Any, seconds: float) -> None:
    """Every process calls this, and writes the parts that its own devices hold."""
    last, path = cluster.from_first(lambda: _keep_latest(folder)), folder / str(int(state.steps))
    if last == path.name:
        return
    stored = {"format": np.array(FORMAT), "seconds": np.array(seconds)}
    leaves = named_leaves(jax.tree.map(_key_data, state)).items()
    # Orbax refuses empty arrays, so they are left out.
    stored |= {name: _storable(leaf) for name, leaf in leaves if np.size(leaf)}
    try:
        checkpointer().save(path.resolve(), stored)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        raise OSError(str(error).partition(" [")[0]) from error
    finally:
        if cluster.is_first():
            _keep_latest(folder)


def contents(path: Path) -> dict[str, Any]:
    """The shape and type of each stored array, by name."""
    with _blaming(path):
        return dict(checkpointer().metadata(path.resolve()).item_metadata.tree)


def restore(path: Path, like: Any, shardings: Any = None) -> tuple[Any, float]:
    """The state, on these devices or else in NumPy, and the seconds that the run had taken."""
    found, shapes = contents(path), jax.eval_shape(partial(jax.tree.map, _key_data), like)
    wanted, places = named_leaves(shapes), named_leaves(shardings)
    empty = {name: np.empty(x.shape, x.dtype) for name, x in wanted.items() if not x.size}
    misfit = first_misfit(shapes, {n: x for n, x in found.items() if n not in HEADER} | empty)
    # Devices read their own parts of large arrays. Small ones are quicker through NumPy.
    places = (
        {} if misfit else {n: each for n, each in places.items() if _is_direct(wanted[n], each)}
    )
    targets = {
        name: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=places[name])
        if name in places
        else np.empty(x.shape, x.dtype)
        for name, x in found.items()
    }
    with _blaming(path):
        stored = checkpointer().restore(path.resolve(), targets)
        version, seconds = int(stored["format"]), float(stored["seconds"])
    if version > FORMAT:
        raise UsageError(f"The checkpoint {path} is from a newer muzero. Upgrade to resume it.")
    if misfit:
        raise UsageError(
            f"The checkpoint {path} does not fit the run's settings and environment: {misfit}."
        )
    state = rebuild(like, stored | empty)
    if shardings is not None:
        state = jax.device_put(state, shardings)
    return jax.tree.map(_rewrap, state, like), seconds


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        raise RunError(f"Cannot load {path}, which is left as it was: {describe(error)}") from error
    except Exception as error:  # Orbax has no one type for this.
        raise UsageError(f"The checkpoint {path} is damaged: {error}") from error


def _storable(leaf: Any) -> Any:
    is_direct = isinstance(leaf, jax.Array) and _is_direct(leaf, leaf.sharding)
    return leaf if is_direct else np.asarray(leaf)


def _is_direct(array: Any, sharding: Any) -> bool:
    """Whether it passes between the devices and the disk shard by shard."""
    return array.size > LARGE or not sharding.is_fully_replicated


def _is_key(array: Any) -> bool:
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _key_data(array: jax.Array) -> jax.Array:
    """An environment may keep a typed random key in its state, which is stored as numbers."""
    return jax.random.key_data(array) if _is_key(array) else array


def _rewrap(array: jax.Array, like: Any) -> jax.Array:
    return jax.random.wrap_key_data(array) if _is_key(like) else array


def _keep_latest(folder: Path) -> str | None:
    """Removes older checkpoints and unfinished ones, and names the one that is left."""
    kept = latest(folder)
    for path in folder.glob("[0-9]*"):
        if path != kept:
            shutil.rmtree(path, ignore_errors=True)
    return kept.name if kept else None
