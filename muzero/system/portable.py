"""The calls that differ between Windows and other systems."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

IS_WINDOWS = sys.platform == "win32"
NEW_PROCESS_GROUP = 0x200  # `subprocess` has this name, and `signal` the next, only on Windows.
CTRL_BREAK_EVENT = 1
REPLACE_TRIES, SECONDS_BETWEEN_TRIES = 50, 0.1


def split_command(command: str) -> list[str]:
    """Its words. On Windows a backslash belongs to a path, and escapes nothing."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if IS_WINDOWS:
        words.escape, words.quotes = "", '"'
    return list(words)


def quote(word: object) -> str:
    """As the system's shell needs it."""
    return subprocess.list2cmdline([str(word)]) if IS_WINDOWS else shlex.quote(str(word))


def own_group() -> dict[str, Any]:
    """`Popen`'s options for a child that Ctrl-C does not reach."""
    return {"creationflags": NEW_PROCESS_GROUP} if IS_WINDOWS else {"start_new_session": True}


def stoppable() -> dict[str, Any]:
    """`Popen`'s options for a child that `ask_to_stop` can reach."""
    return own_group() if IS_WINDOWS else {}


def ask_to_stop(process: subprocess.Popen[Any]) -> None:
    """On Windows `terminate` would leave it no time to save."""
    process.send_signal(CTRL_BREAK_EVENT if IS_WINDOWS else signal.SIGTERM)


def replace(source: Path, target: Path) -> None:
    """Windows refuses while any program has the target open, which is usually brief."""
    for tries_left in reversed(range(REPLACE_TRIES if IS_WINDOWS else 1)):
        try:
            source.replace(target)
            return
        except PermissionError:
            if not tries_left:
                raise
            time.sleep(SECONDS_BETWEEN_TRIES)


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk.

    Windows syncs only a file that is open for writing, and cannot open a folder.
    """
    if IS_WINDOWS and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if IS_WINDOWS else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def link_folder(link: Path, target: Path) -> None:
    """On Windows a symbolic link needs privileges, and a junction does not."""
    if IS_WINDOWS:
        import _winapi

        _winapi.CreateJunction(str(target), str(link))  # type: ignore[attr-defined]
    else:
        link.symlink_to(target)
