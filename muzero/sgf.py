"""Reads and writes games in SGF. A move is its point, counted by rows from the top, or a pass."""

import codecs
import lzma
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from sgfmill import sgf, sgf_grammar, sgf_properties

from muzero.errors import UsageError

MOST_BYTES = 2**30  # Of SGF in all: about 500,000 games on 19×19.
WIDE_ENCODINGS = ("cp932", "gb18030", "cp950", "iso2022_jp")
ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
# Just before a node that has a property which only a game's first may have.
ROOT = re.compile(rb"(?=\(\s*+;(?:\s*+\w++(?:\s*+\[[^]]*+])++){0,50}?\s*+(?:GM|FF|SZ)\[[\d:]++])")
ILLEGAL = "an illegal move"
_DAMAGED = (
    OSError,
    EOFError,
    RuntimeError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


class _Skip(Exception):
    """Its message is the cause."""


def action_of(point: tuple[int, int] | None, side: int) -> int:
    """From sgfmill's row and column, which count from the bottom left."""
    return side**2 if point is None else (side - 1 - point[0]) * side + point[1]


def point_of(action: int, side: int) -> tuple[int, int] | None:
    return None if action == side**2 else (side - 1 - action // side, action % side)


def read(path: Path, side: int) -> tuple[list[list[int]], Counter[str]]:
    """The main line of each game in a file, folder or archive, and those skipped, by cause."""
    if not path.exists():
        raise UsageError(
            f"{path} does not exist. Name an SGF file, or a folder or archive of them."
        )
    games: list[list[int]] = []
    skipped, left = Counter[str](), MOST_BYTES
    try:
        for size, content in _files(path):
            if (left := left - size) < 0:
                raise UsageError(f"{path} holds over {MOST_BYTES / 1e9:.1f} GB of SGF. Use a part.")
            readings = [_games(data, side) for data in _readings(content())]
            found, causes = max(readings, key=lambda reading: sum(map(len, reading[0])))
            games += found
            skipped += causes
    except _DAMAGED as error:
        raise UsageError(f"Cannot read {path}: {error}. Get a fresh copy.") from None
    return games, skipped


def write(
    moves: Sequence[int], side: int, komi: float, black: str, white: str, result: str
) -> bytes:
    game = sgf.Sgf_game(side)
    for name, value in {
        "KM": komi,
        "RU": "Chinese",
        "PB": black,
        "PW": white,
        "RE": result,
    }.items():
        game.get_root().set(name, value)
    for number, action in enumerate(moves):
        game.extend_main_sequence().set_move("bw"[number % 2], point_of(action, side))
    return game.serialise()


def _files(path: Path) -> Iterator[tuple[int, Callable[[], bytes]]]:
    """Each one's size, and a function that reads it. Archives are never unpacked to disk."""
    if path.is_dir():
        for file in sorted(path.rglob("*")):
            if file.is_file() and _ends_in(file.name, ".sgf", *ARCHIVES):
                yield from _files(file)
    elif _ends_in(path.name, ".sgf"):
        yield path.stat().st_size, path.read_bytes
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                if _ends_in(entry.filename, ".sgf"):
                    yield entry.file_size, partial(zipped.read, entry)
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as tar:
            for member in tar:
                if (
                    member.isfile()
                    and _ends_in(member.name, ".sgf")
                    and (held := tar.extractfile(member))
                ):
                    yield member.size, held.read
    else:
        yield path.stat().st_size, path.read_bytes


def _ends_in(name: str, *endings: str) -> bool:
    """macOS adds a `._` file beside each one that it copies."""
    return name.lower().endswith(endings) and not PurePosixPath(name).name.startswith("._")


def _readings(data: bytes) -> list[bytes]:
    """In East Asian encodings half of a character can look like a bracket or a backslash.

    A file's `CA` is often absent or wrong. A wrong reading only ever loses moves, so the caller
    takes the one that has the most.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return [data.decode("utf-16", "replace").encode()]
    if b"\x1b" not in data and data.decode(errors="replace").encode() == data:
        return [data]
    return [data, *(data.decode(codec, "replace").encode() for codec in WIDE_ENCODINGS)]


def _games(data: bytes, side: int) -> tuple[list[list[int]], Counter[str]]:
    games, skipped = [], Counter[str]()
    for text in list(_split(data)) or [data]:
        try:
            games.append(_moves(text, side))
        except _Skip as cause:
            skipped[str(cause)] += 1
    return games, skipped


def _split(data: bytes) -> Iterator[bytes]:
    """One by one, so that a damaged or unclosed game does not take the rest of its file along."""
    for part in ROOT.split(data):
        start = 0
        while end := sgf_grammar.tokenise(part, start)[1]:
            yield part[start:end]
            start = end


def _moves(text: bytes, side: int) -> list[int]:
    try:
        nodes = list(sgf_grammar.main_sequence_iter(sgf_grammar.parse_sgf_game(text)))
        kind = int(nodes[0].get("GM", [b"1"])[0])
        sizes = {int(each) for each in nodes[0].get("SZ", [b"19"])[0].split(b":")}
    except ValueError:
        raise _Skip("unreadable") from None
    if kind != 1:
        raise _Skip("not Go")
    if sizes != {side}:
        raise _Skip("another size")
    if any(any(node.get(name, ())) for node in nodes for name in ("AB", "AW", "AE")):
        raise _Skip("set-up stones")
    moves: list[int] = []
    for colour, values in (
        item for node in nodes for item in node.items() if item[0] in ("B", "W")
    ):
        try:
            point = sgf_properties.interpret_go_point(values[0].strip(), side)
        except ValueError:
            raise _Skip(ILLEGAL) from None
        if colour != "BW"[len(moves) % 2]:
            raise _Skip("a move out of turn")
        moves.append(action_of(point, side))
    if not moves:
        raise _Skip("no moves")
    return moves
