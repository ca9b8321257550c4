"""Saves and restores the training state with Orbax, whose manager keeps the latest two.

A checkpoint is a folder named after its step. It counts once it is sealed: all of its files are
on the disk, and their checksums beside them. The one before it was sealed before it was begun, so
a whole one exists at any moment.
"""

import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np

from muzero.config import migrations
from muzero.devices import cluster
from muzero.errors import RunError, UsageError, describe
from muzero.storage.trees import first_misfit, named_leaves, rebuild
from muzero.system import portable
from muzero.system.files import write_whole
from muzero.types import PyTree

KEPT = 2
LARGE = 2**20  # Entries.
HEADER = ("format", "seconds")
ITEM, SEAL = "default", "checksums.json"  # In a checkpoint. Format 1 has neither.


def orbax() -> ModuleType:
    import orbax.checkpoint  # Slow to import, and a run can do that while it compiles.

    return orbax.checkpoint


def newest_first(folder: Path) -> list[Path]:
    found = [path for path in folder.glob("*") if re.fullmatch("[0-9]+", path.name)]
    return sorted(found, key=lambda path: -int(path.name))


def latest(folder: Path) -> Path | None:
    """The newest that was finished."""
    return next(filter(_is_finished, newest_first(folder)), None)


def latest_whole(folder: Path, say: Callable[[str], None]) -> Path | None:
    """The newest that is as it was written. If all are damaged, that is an error."""
    faults: list[str] = []
    for path in newest_first(folder):
        if not (fault := _damage(path)):
            for each in faults:
                say(f"{each} Going on from the one before it, at step {int(path.name):,}.")
            return path
        faults.append(f"The checkpoint {path} is damaged: {fault}.")
    if latest(folder):
        raise UsageError(
            f"{' '.join(faults)} Restore a copy, or begin a new run from this one's weights with "
            "start_from."
        )
    return None


def save(folder: Path, state: PyTree, seconds: float, after: int = -1) -> None:
    """Every process calls this, and writes the parts that its own devices hold.

    `after` is the step of the last whole checkpoint. Any later ones are damaged or unfinished.
    """
    step = int(state.steps)
    if step == after:
        return
    stored = {"format": np.array(migrations.FORMAT), "seconds": np.array(seconds)}
    leaves = named_leaves(jax.tree.map(_key_data, state)).items()
    # Orbax refuses empty arrays, so they are left out.
    stored |= {name: _storable(leaf) for name, leaf in leaves if np.size(leaf)}
    cluster.from_first(partial(_clear_after, folder, after))
    options = orbax().CheckpointManagerOptions(
        max_to_keep=KEPT,
        create=False,
        enable_async_checkpointing=False,
        lightweight_initialize=True,
    )
    try:
        with (
            _plainly_named(folder) as alias,
            closing(orbax().CheckpointManager(alias, options=options)) as manager,
        ):
            manager.save(step, args=orbax().args.StandardSave(stored), force=True)
        cluster.from_first(partial(_seal, folder / str(step)))
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        if cluster.is_first() and folder.is_dir():
            _clear_after(folder, after)
        raise OSError(str(error).partition(" [")[0]) from error


def contents(path: Path) -> dict[str, jax.ShapeDtypeStruct]:
    """The shape and type of each stored array, by name."""
    with _opened(path) as (checkpointer, item):
        return dict(checkpointer.metadata(item).item_metadata.tree)


def restore(path: Path, like: PyTree, shardings: PyTree = None) -> tuple[PyTree, float]:
    """The state, on these devices or else in NumPy, and the seconds that the run had taken."""
    shapes = jax.eval_shape(partial(jax.tree.map, _key_data), like)
    wanted, places = named_leaves(shapes), named_leaves(shardings)

    def target(name: str, found: jax.ShapeDtypeStruct) -> object:
        """Devices read their own parts of large arrays. Small ones are quicker through NumPy."""
        fits = name in places and wanted[name].shape == tuple(found.shape)
        if fits and _is_direct(wanted[name], places[name]):
            return jax.ShapeDtypeStruct(found.shape, wanted[name].dtype, sharding=places[name])
        return np.empty(found.shape, found.dtype)

    targets = {name: target(name, found) for name, found in contents(path).items()}
    with _opened(path) as (checkpointer, item):
        stored = checkpointer.restore(item, targets)
        version, seconds = (stored.pop(name).item() for name in HEADER)
    try:
        stored = migrations.upgrade("checkpoint", stored, version, wanted)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    stored |= {name: np.empty(x.shape, x.dtype) for name, x in wanted.items() if not x.size}
    if misfit := first_misfit(shapes, stored):
        raise UsageError(
            f"The checkpoint {path} does not fit the run's settings and environment, or JAX's "
            f"default random generator has changed: {misfit}."
        )
    state = rebuild(like, stored)
    if shardings is not None:
        state = jax.tree.map(lambda x, wanted: x.astype(wanted.dtype, copy=False), state, shapes)
        state = jax.device_put(state, shardings)
    return jax.tree.map(_rewrap, state, like), seconds


def _is_finished(path: Path) -> bool:
    return (path / SEAL).exists() or not (path / ITEM).exists()


def _seal(path: Path) -> None:
    inside = sorted(path.rglob("*"))
    sums = {x.relative_to(path).as_posix(): _checksum(x) for x in inside if x.is_file()}
    for each in inside:
        portable.sync(each)
    write_whole(path / SEAL, json.dumps(sums).encode())
    for folder in path.parents[:2]:
        portable.sync(folder)


def _damage(path: Path) -> str | None:
    """Format 1 has no checksums, so it is only known to be damaged if Orbax cannot open it."""
    if not _is_finished(path):
        return f"it has no {SEAL}, as its writing may have been cut short"
    if not (path / SEAL).exists():
        try:
            return None if contents(path) else "it is empty"
        except UsageError:
            return "it cannot be opened"
    try:
        sums = dict(json.loads((path / SEAL).read_bytes()))
        changed = [name for name, checksum in sums.items() if _checksum(path / name) != checksum]
    except FileNotFoundError:
        return "a file is missing"
    except ValueError, TypeError:
        return f"{SEAL} cannot be read"
    return f"{changed[0]} does not match its checksum" if changed else None


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _clear_after(folder: Path, step: int) -> None:
    folder.mkdir(exist_ok=True)
    later = [path for path in newest_first(folder) if int(path.name) > step]
    for path in (*later, *folder.glob("*.orbax-checkpoint-tmp*")):
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """A link to it. Orbax reads its path as a glob, turns `\\` into `/`, and takes only UTF-8.

    If the folder is renamed meanwhile the link breaks, where Orbax would make the old path anew.
    """
    is_plain = portable.IS_WINDOWS or re.fullmatch(r"[\w ./-]+", tempfile.gettempdir())
    with tempfile.TemporaryDirectory(dir=None if is_plain else "/tmp") as scratch:
        link = Path(scratch, "checkpoints")
        portable.link_folder(link, folder.resolve())
        yield link


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Path]]:
    """Orbax's reader, and the path to give it."""
    with (
        _plainly_named(path) as alias,
        closing(orbax().Checkpointer(orbax().StandardCheckpointHandler())) as checkpointer,
    ):
        try:
            yield checkpointer, alias / ITEM if (path / ITEM).exists() else alias
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            message = f"Cannot load {path}, which is left as it was: {describe(error)}"
            raise RunError(message) from error
        except Exception as error:  # Orbax has no one type for this.
            raise UsageError(f"The checkpoint {path} is damaged: {error}") from error


def _storable(leaf: PyTree) -> PyTree:
    is_direct = isinstance(leaf, jax.Array) and _is_direct(leaf, leaf.sharding)
    return leaf if is_direct else np.asarray(leaf)


def _is_direct(array: jax.Array, sharding: jax.sharding.Sharding) -> bool:
    """Whether it passes between the devices and the disk shard by shard."""
    return array.size > LARGE or not sharding.is_fully_replicated


def _is_key(array: PyTree) -> bool:
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _key_data(array: jax.Array) -> jax.Array:
    """An environment may keep a typed random key in its state, which is stored as numbers."""
    return jax.random.key_data(array) if _is_key(array) else array


def _rewrap(array: jax.Array, like: PyTree) -> jax.Array:
    return jax.random.wrap_key_data(array, dtype=like.dtype) if _is_key(like) else array
