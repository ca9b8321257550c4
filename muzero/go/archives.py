"""Finds and reads the SGF files in a folder or an archive, compressed or not."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from muzero.errors import UsageError

MOST_BYTES = 2**30  # Of SGF in all: about 500,000 games on 19×19.
CHUNK = 2**20
COMPRESSED: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".lzma": lzma.open,
    ".zst": zstd.open, ".zstd": zstd.open,
}  # fmt: skip
SGF_FILES = (".sgf", *(f".sgf{suffix}" for suffix in COMPRESSED))
ARCHIVES = (
    ".zip", ".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst",
    *(f".tar{suffix}" for suffix in COMPRESSED),
)  # fmt: skip
_BAD_STREAM = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_DAMAGED = (OSError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, *_BAD_STREAM)


def contents(path: Path) -> Iterator[bytes]:
    """Of each SGF file, up to `MOST_BYTES` in all. Archives are never unpacked to disk."""
    files, left = [path], MOST_BYTES
    if path.is_dir():
        named = (each for each in path.rglob("*") if _ends_in(each.name, *SGF_FILES, *ARCHIVES))
        files = sorted(filter(Path.is_file, named))
    for file in files:
        try:
            for name, stream in _members(file):
                content = _decompressed(name, stream, left)
                if (left := left - len(content)) < 0:
                    most = f"{MOST_BYTES / 1e9:.1f} GB"
                    raise UsageError(f"{path} holds over {most} of SGF. Use a part.")
                yield content
        except _DAMAGED as error:
            raise UsageError(f"Cannot read {file}: {error}. Get a fresh copy.") from None


def _members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """The SGF files in an archive, or else the file itself."""
    may_be_archive = not _ends_in(path.name, *SGF_FILES)
    if may_be_archive and zipfile.is_zipfile(path):
        yield from _zip_members(path)
    elif may_be_archive and tarfile.is_tarfile(path):
        yield from _tar_members(path)
    elif _ends_in(path.name, *ARCHIVES):
        raise OSError("it is damaged, or not an archive")
    else:
        with path.open("rb") as stream:
            yield path.name, stream


def _zip_members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(path) as zipped:
        for entry in zipped.infolist():
            if _ends_in(entry.filename, *SGF_FILES):
                with zipped.open(entry) as stream:
                    yield entry.filename, stream


def _tar_members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(path) as tar:
        for member in tar:
            is_sgf = member.isfile() and _ends_in(member.name, *SGF_FILES)
            if is_sgf and (stream := tar.extractfile(member)):
                yield member.name, stream
        # tarfile takes a damaged header for the end, and stops short of the stream's checksum.
        if any(tar.fileobj.read(tarfile.BLOCKSIZE)):
            raise tarfile.ReadError("a header in it is damaged")
        while tar.fileobj.read(CHUNK):
            pass


def _decompressed(name: str, stream: IO[bytes], most: int) -> bytes:
    """It stops within a chunk of passing `most` bytes."""
    if decompress := COMPRESSED.get(PurePosixPath(name).suffix.lower()):
        stream = decompress(stream)
    content = bytearray()
    with stream:
        for chunk in iter(partial(stream.read, CHUNK), b""):
            content += chunk
            if len(content) > most:
                break
    return bytes(content)


def _ends_in(name: str, *endings: str) -> bool:
    """macOS adds a `._` file beside each one that it copies."""
    return name.lower().endswith(endings) and not PurePosixPath(name).name.startswith("._")
