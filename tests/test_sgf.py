"""Reading SGF as people have it: in any encoding, in archives, and damaged."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile
from compression import zstd
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muzero.errors import UsageError
from muzero.go import archives, sgf

CLEAN = "(;GM[1]SZ[9];B[ab];W[];B[ia])"
MOVES = [9, 81, 8]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        b"From: a mail\r\n\r\n(;SZ[9]\r\n;B[ab]\r;W[tt]\n;B[ia]\r\n)",
        b"(;SZ[9:9];B[ab]C[not ;W[cc\\] here)];C[no move](;W[](;B[ia])(;B[cc]))(;W[dd]AB[aa]))",
        b"(;SiZe[9]AB[];Black[ab];White[];Black[ia])",
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("SZ", "PB[Émile]SZ").encode("latin-1"),
        CLEAN.replace("SZ", "CA[Shift_JIS]C[表]SZ").encode("shift_jis"),
        CLEAN.replace("SZ", "PB[乚]CA[GB2312]PW[乗]SZ").encode("gbk"),
        CLEAN.replace(";W", "C[Ⅸ可能];W").encode("cp932"),
        CLEAN.replace("SZ", "CA[gb2312]PB[李]SZ").encode(),
        CLEAN.replace(";W", "C[許];W").encode("big5"),
        CLEAN.replace("SZ", "CA[no-such]SZ").encode(),
    ],
)
def test_sgf_as_people_have_it(tmp_path, data):
    (tmp_path / "game.sgf").write_bytes(data)
    assert sgf.read(tmp_path / "game.sgf", 9) == ([MOVES], {})


def test_skipped_games_are_counted_by_cause_and_spoil_no_others(tmp_path):
    bad = {
        "another size": ["(;SZ[19];B[aa])", "(;B[aa])"],
        "set-up stones": ["(;SZ[9]HA[2]AB[cc][gg];W[ee])", "(;SZ[9];B[aa];AE[aa])"],
        "an illegal move": ["(;SZ[9];B[jj])"],
        "a move out of turn": ["(;SZ[9];B[aa];B[bb])"],
        "not Go": ["(;GM[2]SZ[9];B[aa])"],
        "no moves": ["(;SZ[9])"],
        "unreadable": ["(;SZ[nine];B[aa])", "(;SZ[9];B[aa]?;W[bb])", "(;SZ[9];B[aa]C[cut o"],
    }
    (tmp_path / "all.sgf").write_text("\n".join([*sum(bad.values(), []), CLEAN, CLEAN]))  # noqa: RUF017
    counts = {cause: len(texts) for cause, texts in bad.items()}
    assert sgf.read(tmp_path / "all.sgf", 9) == ([MOVES] * 2, counts)


def test_folders_and_archives(tmp_path, monkeypatch):
    written = sgf.write(MOVES, 9, 7.5, "a]b\\", "c", "B+R")
    files = {"é 1/A.SGF": written, "b.sgf": written, "._b.sgf": b"\0", "LICENSE": b"(;"}
    with (
        zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped,
        tarfile.open(tmp_path / "a.tgz", "w:gz") as tar,
    ):
        for name, data in files.items():
            zipped.writestr(name, data)
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    zipfile.ZipFile(tmp_path / "a.zip").extractall(tmp_path / "folder")
    for name in ("a.zip", "a.tgz", "folder"):
        assert sgf.read(tmp_path / name, 9) == ([MOVES] * 2, {})
    (tmp_path / "cut.tgz").write_bytes((tmp_path / "a.tgz").read_bytes()[:200])
    monkeypatch.setattr(archives, "MOST_BYTES", len(written) + 1)
    for name, message in (
        ("a.zip", "holds over"),
        ("absent", "does not exist"),
        ("cut.tgz", "Cannot read|holds over"),
    ):
        with pytest.raises(UsageError, match=message):
            sgf.read(tmp_path / name, 9)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("sgf") / "games.sgf"

    def read_text(text, side=19):
        path.write_text(text)
        return sgf.read(path, side)

    return read_text


def tar_of(games, mode):
    held = io.BytesIO()
    with tarfile.open(fileobj=held, mode=f"w:{mode}") as tar:
        for number, data in enumerate(games):
            member = tarfile.TarInfo(f"{number}.sgf")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return held.getvalue()


PACKED = {
    **{f"sgf.{suffix}": module.compress for suffix, module in
       {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}.items()},
    **{suffix: lambda data, mode=mode: tar_of([data], mode) for suffix, mode in
       {"tar.zst": "zst", "tzst": "zst", "tbz2": "bz2", "txz": "xz", "TAR.GZ": "gz"}.items()},
}  # fmt: skip


@pytest.mark.parametrize("suffix", PACKED)
def test_compressed_games_are_read_and_damaged_ones_named(tmp_path, suffix):
    path, data = tmp_path / f"games.{suffix}", PACKED[suffix](CLEAN.encode())
    path.write_bytes(data)
    assert sgf.read(path, 9) == sgf.read(tmp_path, 9) == ([MOVES], {})
    for damaged in (data[:10], data[: len(data) // 2], data[:-2], b"junk" + data):
        path.write_bytes(damaged)
        with pytest.raises(UsageError, match=rf"^Cannot read .*games.{suffix}: .* fresh copy.$"):
            sgf.read(tmp_path, 9)


def test_a_damaged_header_does_not_end_a_tar_silently(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar_of([CLEAN.encode()] * 3, "").replace(b"1.sgf", b"?.sgf"))
    with pytest.raises(UsageError, match="Cannot read"):
        sgf.read(tmp_path / "a.tar", 9)


def test_decompression_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MOST_BYTES", 1000)
    # Reading to the end would meet the cut, and give the other message.
    (tmp_path / "a.sgf.gz").write_bytes(gzip.compress(bytes(4 * archives.CHUNK))[:-4])
    with pytest.raises(UsageError, match="holds over"):
        sgf.read(tmp_path, 19)


FIRST, SECOND = "(;GM[1];B[aa];W[ba];B[ca];W[da])", "(;FF[4];B[ab];W[bb](;B[cb];W[db])(;B[eb]))"
BOTH = [[0, 1, 2, 3], [19, 20, 21, 22]]


@pytest.mark.parametrize("games", [(FIRST, SECOND), (SECOND, FIRST)])
def test_an_end_that_is_repeated_yields_no_game_and_spoils_none(read, games):
    for start in range(games[1].index("["), len(games[1])):
        for copies in (1, 2):
            assert sorted(read("".join(games) + games[1][start:] * copies)[0]) == BOTH


def test_nor_does_a_loose_variation_or_the_end_of_the_game_before(read):
    assert read(FIRST + SECOND + "(;B[eb])") == (BOTH, {"unreadable": 1})
    other = "(;GM[1];B[ab])"
    assert read(FIRST + other + ";W[ba];B[ca];W[da])") == ([BOTH[0], [19]], {"unreadable": 1})


@pytest.mark.parametrize("second", [SECOND, "(;PB[x];B[aa])", "(;B[aa];W[bb])"])
@pytest.mark.parametrize("lost", ["(", ";", "(;"])
def test_a_game_without_its_start_is_counted(read, second, lost):
    first = "(;GM[1];B[aa];W[ba];B[ca])"
    assert read(first + second.replace(lost, "", 1)) == ([[0, 1, 2]], {"unreadable": 1})


@pytest.mark.parametrize(
    ("game", "moves"),
    [
        (FIRST, BOTH[0]),
        (SECOND, BOTH[1]),
        ("(;B[aa];W[ba])", [0, 1]),
        ("(;PB[x];B[aa];W[ba])", [0, 1]),
        ("(;GM[1](;B[aa](;W[ba](;B[ca]))))", [0, 1, 2]),  # A tree for each move, as OGS writes.
    ],
)
def test_a_game_without_its_last_parenthesis_is_read(read, game, moves):
    assert read(game[:-1] + "\n") == ([moves], {})
    assert read(game[:-1] + FIRST) == ([moves, BOTH[0]], {})


@pytest.mark.parametrize(
    "text",
    [
        "",
        "(;GM[1](;B[aa];W[ba](;B[ca]))",
        "(;GM[1];B[aa];W[ba](;B[ca])",
        "(;B[aa];W[ba](;B[ca])(;B[da])",
        "(;GM[1];B[aa]);W[ba])",
        "(;GM[1];B[aa])(;W[ba])(;W[ca]))",
        "(;GM[1](;B[aa];W[ba])(;B[ca])(;B[da]))(;B[ea]))",
        "(;GM[1](;B[aa])(;W[ba](;B[ca]))))",
        "(;GM[1](;B[aa];W[ba]C[lost)(;C[me [3k\\]]B[ca]))",
        "(;GM[1];B[aa][ba])",
        "(;GM[1];B[aa];C[lostW[ba])",
        "(;GM[1]C[lostSZ[9];B[aa])",
        "(;GM[1];B[aa];SZ[9];W[ba])",
    ],
)
def test_a_game_in_doubt_is_skipped(read, text):
    games, skipped = read(text)
    assert not games and set(skipped) == {"unreadable"}


def test_games_need_no_header_and_may_have_prose_between_them(read):
    text = f"Games (by me); see [1]\n(;B[aa](;W[ba])(;W[ca]))\n:) {FIRST}(;B[ba]) re[ply {SECOND}"
    assert read(text) == ([[0, 1], BOTH[0], [1], BOTH[1]], {})


@pytest.mark.parametrize(
    "unit",
    ["(;A[", "(", ")", "[", "]", " ", "A", ";", "\\", "(;", ";A", ") (", ")(;A[", "Z[1", "(;A[\\]"],
)
@pytest.mark.parametrize("start", ["(;SZ[9]", "(;SZ[9]C[", "(;SZ[9]C[(;A"])
def test_reading_takes_linear_time(read, start, unit):
    """Quadratic work on these would take from minutes to hours."""
    count = 500_000 if unit in " A" else 100_000 if start.endswith("[") else 30_000
    assert read(start + unit * count + "] " + CLEAN, 9)[0] == [MOVES]


def test_deep_variations_and_many_strays_take_neither_recursion_nor_quadratic_time(read):
    deep = "(;SZ[9]" + "(;B[](;W[]" * 25_000 + ")" * 50_001
    assert read(deep, 9) == ([[81] * 50_000], {})
    assert read(CLEAN + ";B[ia])" * 50_000, 9) == ([MOVES], {"unreadable": 50_000})


COMMENTS = ["", "good", "a; b (c)", ":)", "me [3k\\]: hi", "\\\\", "try (;B[aa\\];W[bb\\])"]


def random_game(dice, side, points):
    """Its text and main line. No move comes twice, so one game cannot pass for part of another."""

    def comment():
        return f"C[{dice.choice(COMMENTS)}]" * (dice.random() < 0.3)

    def tree(turn, depth):
        moves, text = [points.pop() for _ in range(dice.randint(1, 4))], ""
        for number, move in enumerate(moves, turn):
            point = chr(97 + move % side) + chr(97 + move // side)
            properties = [f"{'BW'[number % 2]}[{point}]", comment()]
            text += ";" + "".join(dice.sample(properties, 2)) + dice.choice(["", "\n"])
        count = dice.choice([0, 0, 2, 3 - depth]) if depth < 2 and len(points) > 50 else 0
        children = [tree(turn + len(moves), depth + 1) for _ in range(count)]
        text += "".join(f"({child})" for child, _ in children)
        return text, moves + (children[0][1] if children else [])

    size = "" if side == 19 and dice.random() < 0.5 else f"SZ[{side}]"
    text, moves = tree(0, 0)
    return f"(;{dice.choice(['GM[1]', 'PB[x]FF[4]'])}{comment()}{size}KM[7]{text})", moves


def damage(dice, kind, text):
    at = dice.randrange(1, len(text))
    if kind == "delete":
        at = dice.choice([i for i, letter in enumerate(text) if letter in "();[]\\"])
        return text[:at] + text[at + 1 :]
    return {
        None: text,
        "insert": text[:at] + dice.choice("();[]\\") + text[at:],
        "cut": text[:at],
        "tail": text + text[at:] * dice.randint(1, 2),
        "piece": text + text[at : dice.randrange(at, len(text))],
    }[kind]


@settings(max_examples=1500)
@given(
    st.integers(0, 2**32),
    st.sampled_from([9, 19]),
    st.lists(st.sampled_from([None, "delete", "insert", "cut", "tail", "piece"]), max_size=3),
)
def test_damage_yields_no_game_and_spoils_no_other(read, seed, side, kinds):
    """Each game suffers at most one fault. All that may come out of it is its own main line, or,
    if it was cut just after a property, a `;` or a `)`, the part of that line before the cut.

    Untouched games are always read. Where no two faults are neighbours, so are those followed by a
    copy of their own text, and a game that is lost is counted.
    """
    dice, points = random.Random(seed), list(range(side**2))
    dice.shuffle(points)
    games = [random_game(dice, side, points) for _ in kinds]
    texts = [damage(dice, kind, text) for kind, (text, _) in zip(kinds, games, strict=True)]
    whole, are_apart = "\n".join(texts), not any(map(all, pairwise(kinds)))
    found, skipped = read(whole, side)
    for kind, text, (_, moves) in zip(kinds, texts, games, strict=True):
        if found and found[0][0] == moves[0]:
            got, is_cut = found.pop(0), kind == "cut" and text.rstrip().endswith(("]", ";", ")"))
            assert got == (moves[: len(got)] if is_cut else moves), whole
        else:
            assert kind, whole
            if are_apart and text != "(":
                assert skipped and kind not in ("tail", "piece"), whole
    assert not found, whole
    if side == 9:  # A game that has lost its `SZ` would pass for one on 19×19.
        assert not read(whole, 19)[0], whole
