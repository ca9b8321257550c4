"""Saves and restores the whole training state with Orbax.

A checkpoint is a folder named after its step. Orbax gives it that name only once it is complete,
and the one before it is removed only after that.
"""

import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np

from muzero.errors import UsageError
from muzero.weights import first_misfit, named_leaves, rebuild

FORMAT = 1


def checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and a run can do that while it compiles.

    return ocp.Checkpointer(ocp.StandardCheckpointHandler())


def latest(folder: Path) -> Path | None:
    complete = [path for path in folder.glob("*") if path.name.isdecimal()]
    return max(complete, key=lambda path: int(path.name), default=None)


def save(folder: Path, state: Any, seconds: float) -> None:
    last, path = latest(folder), folder / str(int(state.steps))
    if last == path:
        return
    _keep_only(folder, last)
    stored = {"format": np.array(FORMAT), "seconds": np.array(seconds)}
    leaves = named_leaves(
        jax.tree.map(_key_data, state)
    ).items()  # Orbax refuses empty arrays, so they are left out.
    arrays = {name: np.asarray(leaf) for name, leaf in leaves if np.size(leaf)}
    try:
        checkpointer().save(path.resolve(), stored | arrays)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        raise OSError(str(error).partition(" [")[0]) from error
    finally:
        _keep_only(folder, latest(folder))


def restore(path: Path, like: Any) -> tuple[Any, float]:
    """The state, and the seconds that the run had taken."""
    stored, seconds = read(path)
    return fit(path, stored, like), seconds


def read(path: Path) -> tuple[dict[str, Any], float]:
    try:
        stored = checkpointer().restore(path.resolve())
        version, seconds = int(stored.pop("format")), float(stored.pop("seconds"))
    except Exception as error:  # Orbax has no one type for this.
        raise UsageError(f"The checkpoint {path} is damaged: {error}") from error
    if version > FORMAT:
        raise UsageError(f"The checkpoint {path} is from a newer muzero. Upgrade to resume it.")
    return stored, seconds


def fit(path: Path, stored: dict[str, Any], like: Any) -> Any:
    shapes = jax.eval_shape(lambda state: jax.tree.map(_key_data, state), like)
    stored |= {n: np.empty(x.shape, x.dtype) for n, x in named_leaves(shapes).items() if not x.size}
    if misfit := first_misfit(shapes, stored):
        raise UsageError(
            f"The checkpoint {path} does not fit the run's settings and environment: {misfit}."
        )
    return jax.tree.map(_rewrap, rebuild(like, stored), like)


def _is_key(array: Any) -> bool:
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _key_data(array: jax.Array) -> jax.Array:
    """An environment may keep a typed random key in its state, which is stored as numbers."""
    return jax.random.key_data(array) if _is_key(array) else array


def _rewrap(array: jax.Array, like: Any) -> jax.Array:
    return jax.random.wrap_key_data(array) if _is_key(like) else array


def _keep_only(folder: Path, kept: Path | None) -> None:
    for path in folder.glob("[0-9]*"):
        if path != kept:
            shutil.rmtree(path, ignore_errors=True)
