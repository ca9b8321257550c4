"""Reads and writes games in SGF. A move is its point, counted by rows from the top, or a pass."""

import codecs
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from sgfmill import sgf, sgf_properties

from muzero.errors import UsageError
from muzero.go import archives

WIDE_ENCODINGS = ("cp932", "gb18030", "cp950", "iso2022_jp")
ILLEGAL, UNREADABLE = "an illegal move", "unreadable"
MOVE = (b"B", b"W")
ROOT = frozenset(b"GM FF SZ".split())
GAME_INFO = frozenset(b"AP CA PB PW BR WR KM HA RU RE DT EV PC TM".split())
LOWER_CASE = string.ascii_lowercase.encode()  # Old files spell `SZ` as `SiZe`.
LEAST_REPEAT = 3  # Two games may end in the same two moves by chance, as passes do.

# A value that has lost its `]` stops before the next node, so that it hides no game. No quantifier
# backtracks, and this looks no further ahead than the second bracket: tokenising is linear.
_NEXT_NODE = rb"""
    (?:\(\s*+(?:;\s*+)?)? ;\s*+ [A-Z][A-Za-z]*+\s*+ \[ (?:[^\\\[\]]++|\\[^\[\]])*+ \]
  | \)\s*+ \(\s*+ ;\s*+ (?![BW]\[) [A-Z]++ \[ [^\\\[\]]*+ [\\\[]
"""
TOKEN = re.compile(
    rb"""
    (?P<node> (?P<opens>\(\s*+)? ; )
  | (?P<close> \) )
  | (?P<property>
        (?:(?P<name>[A-Za-z]++)\s*+)?
        \[ (?P<value> (?: [^\\\]();]++ | \\[\\\]]? | (?!%b)[();] )*+ ) (?P<end>\])?
    )
  | [A-Za-z]++ | [^\s;()\[A-Za-z]++ | \(
    """
    % _NEXT_NODE,
    re.VERBOSE,
)
# The end of a value that has lost its `]`, and run on over a move, a set-up stone or the size.
RUN_ON = re.compile(rb"(?:[BWE]\[(?:[a-z]{2}(?::[a-z]{2})?)?|[ZM]\[[\d:]++)\Z")

type Move = tuple[bytes, bytes]  # A colour and a point, as written.


class _Skip(Exception):
    """Its message is the cause."""


@dataclass(slots=True)
class _Node:
    opens: bool = False  # It follows a `(`.
    is_damaged: bool = False
    properties: dict[bytes, list[bytes]] = field(default_factory=dict)

    def add(self, name: bytes, value: bytes) -> None:
        values = self.properties.setdefault(name, [])
        if (values and name in MOVE) or (b"[" in value and RUN_ON.search(value)):
            self.is_damaged = True
        values.append(value)

    @property
    def moves(self) -> list[Move]:
        return [(name, values[0]) for name, values in self.properties.items() if name in MOVE]

    @property
    def is_root(self) -> bool:
        return not ROOT.isdisjoint(self.properties)

    @property
    def is_header(self) -> bool:
        """Only a game begins with such a node. A variation may begin with any other."""
        return self.is_root or not (GAME_INFO.isdisjoint(self.properties) or self.moves)


@dataclass(slots=True)
class _Tree:
    """A game tree, or what is left of one. Its main line is all that precedes the first `)`."""

    root: _Node
    depth: int = 1
    is_damaged: bool = False
    variations: int = 0  # That branch from the trunk.
    main_line: list[_Node] = field(default_factory=list)
    forks: list[int] = field(default_factory=list)  # The moves before each `(` of the main line.
    lines: list[list[Move]] = field(default_factory=lambda: [[]])  # All moves, split at each `)`.

    def add(self, node: _Node) -> None:
        is_main = len(self.lines) == 1
        self.is_damaged |= node.is_damaged
        if node.opens and node is not self.root:
            self.variations += self.depth == 1
            self.depth += 1
            if is_main:
                self.forks.append(len(self.lines[0]))
        if is_main:
            self.main_line.append(node)
        self.lines[-1] += node.moves

    def close(self) -> None:
        self.depth -= 1
        self.lines.append([])

    def ends_before(self, node: _Node) -> bool:
        return node.is_root or (node.opens and node.is_header and self.root.is_header)

    @property
    def is_sound(self) -> bool:
        """Whether it is well formed, but for a last `)` whose loss leaves no doubt."""
        if self.is_damaged or not self.root.opens or self.depth > 1:
            return False
        if not (self.depth and self.variations):
            return True
        # An inner `)` may be the lost one, which splices a variation or the next game onto the
        # main line. That leaves a lone variation, and is in turn after an even number of moves.
        starts = [0, *self.forks] if self.forks[0] else self.forks
        may_be_spliced = any((b - a) % 2 == 0 for a, b in pairwise(starts))
        return self.root.is_header and not (self.variations == 1 and may_be_spliced)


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
    skipped = Counter[str]()
    for content in archives.contents(path):
        readings = [_games(data, side) for data in _readings(content)]
        found, causes = max(readings, key=lambda reading: sum(map(len, reading[0])))
        games += found
        skipped += causes
    return games, skipped


def write(
    moves: Sequence[int], side: int, komi: float, black: str, white: str, result: str
) -> bytes:
    game = sgf.Sgf_game(side)
    header = {"KM": komi, "RU": "Chinese", "PB": black, "PW": white, "RE": result}
    for name, value in header.items():
        game.get_root().set(name, value)
    for number, action in enumerate(moves):
        game.extend_main_sequence().set_move("bw"[number % 2], point_of(action, side))
    return game.serialise()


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
    for tree in _trusted(_trees(_nodes(data))):
        try:
            games.append(_moves(tree, side))
        except _Skip as cause:
            skipped[str(cause)] += 1
    return games, skipped if games or skipped else Counter([UNREADABLE])


def _nodes(data: bytes) -> Iterator[_Node | None]:
    """Each node, and None for each `)`. Text outside any node makes a damaged one."""
    node: _Node | None = None
    name: bytes | None = None
    for token in TOKEN.finditer(data):
        kind = token.lastgroup
        if kind in ("node", "close"):
            if node:
                yield node
            # Only a `(` or a `)` may follow a `)`.
            opens, name = token["opens"] is not None, None
            node = _Node(opens, not (opens or node)) if kind == "node" else None
            if not node:
                yield None
            continue
        node = node or _Node(is_damaged=True)
        if token["name"]:
            name = token["name"].translate(None, LOWER_CASE)
        if kind and name is not None:
            node.add(name, token["value"])
        node.is_damaged |= name is None or not token["end"]
    if node:
        yield node


def _trees(nodes: Iterator[_Node | None]) -> Iterator[_Tree]:
    """Stray moves make a tree too, as does a surplus `)`. Other text between games is ignored."""
    tree, previous = None, None
    for node in nodes:
        if tree and node and tree.ends_before(node):
            tree.is_damaged |= node.is_damaged or not node.opens or bool(node.moves)
            yield tree
            tree = None
        if not tree and node and (node.opens or node.is_header or node.moves):
            tree = _Tree(node)
        elif not (tree or node or previous):
            tree = _Tree(_Node())
        if tree and node:
            tree.add(node)
        elif tree:
            tree.close()
            if not tree.depth:
                yield tree
                tree = None
        previous = node
    if tree:
        yield tree


def _sections(trees: Iterator[_Tree]) -> Iterator[list[_Tree]]:
    """Each tree that has a header, with those that follow it and have none."""
    section: list[_Tree] = []
    for tree in trees:
        if section and tree.root.is_header:
            yield section
            section = []
        section.append(tree)
    if section:
        yield section


def _trusted(trees: Iterator[_Tree]) -> Iterator[_Tree | None]:
    """Each tree that is a game, and None for each that is damaged or may be part of another.

    A tree without a header looks just like a variation that has come loose from its game.
    """
    previous, has_variations = None, False
    for section in _sections(trees):
        first = section[0]
        has_variations |= first.root.is_header and first.variations > 0
        may_be_loose = has_variations or not all(tree.is_sound for tree in section)
        for tree in section:
            if tree.root.is_header:
                yield tree if tree.is_sound and not _closed_early(section, previous) else None
            elif tree.main_line:
                yield None if may_be_loose else tree
        previous = first


def _closed_early(section: list[_Tree], previous: _Tree | None) -> bool:
    """Whether a surplus `)` may have ended the main line, and is not a copy of some ending."""
    game, *after = section
    if not any(not tree.root.opens and not tree.depth for tree in after):
        return False
    # A copy may begin inside a comment that quotes moves, with their `]` escaped.
    moves, stray = game.lines[0], [move for move in after[0].lines[0] if b"\\" not in move[1]]
    rest = game.lines[1] if game.variations else stray
    if not rest or rest[0][0] != MOVE[len(moves) % 2]:
        return False
    if not stray:  # Then only a variation that begins with the wrong colour gives it away.
        return (len(moves) - game.forks[-1]) % 2 == 1
    if previous and len(stray) >= LEAST_REPEAT and _has_ending(previous, stray):
        return _has_ending(previous, moves + stray)  # A second copy of that game, and no ending.
    return not _has_ending(game, stray)


def _has_ending(tree: _Tree, moves: list[Move]) -> bool:
    return any(line[-len(moves) :] == moves for line in tree.lines)


def _moves(tree: _Tree | None, side: int) -> list[int]:
    if tree is None:
        raise _Skip(UNREADABLE)
    _check_start([node.properties for node in tree.main_line], side)
    moves: list[int] = []
    for colour, text in tree.lines[0]:
        try:
            point = sgf_properties.interpret_go_point(text.strip(), side)
        except ValueError:
            raise _Skip(ILLEGAL) from None
        if colour != MOVE[len(moves) % 2]:
            raise _Skip("a move out of turn")
        moves.append(action_of(point, side))
    if not moves:
        raise _Skip("no moves")
    return moves


def _check_start(nodes: list[dict[bytes, list[bytes]]], side: int) -> None:
    """It must be Go on an empty board of this size."""
    try:
        kind = int(nodes[0].get(b"GM", [b"1"])[0])
        sizes = {int(each) for each in nodes[0].get(b"SZ", [b"19"])[0].split(b":")}
    except ValueError:
        raise _Skip(UNREADABLE) from None
    if kind != 1:
        raise _Skip("not Go")
    if sizes != {side}:
        raise _Skip("another size")
    if any(any(node[name]) for node in nodes for name in (b"AB", b"AW", b"AE") if name in node):
        raise _Skip("set-up stones")
