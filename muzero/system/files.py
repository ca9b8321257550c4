"""Writes files so that a crash, a power cut or a full disk leaves the old one whole."""

import os
from pathlib import Path

from muzero.errors import UsageError
from muzero.system import portable


def user_path(text: str | Path) -> Path:
    """With `~` expanded. `Path.expanduser` would raise for a folder that is called `~draft`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def write_whole(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name[-40:]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        portable.replace(partial, path)
        portable.sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def require_writable(path: Path | None, *suffixes: str) -> None:
    """Before the work that will fill it. The suffix keeps a slip from overwriting other files."""
    if path is None:
        return
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UsageError(f"{path} must be the name of a file that ends in {' or '.join(suffixes)}.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise UsageError(f"Cannot write {path}: {path.parent} is not a folder that can be written.")
