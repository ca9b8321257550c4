"""Saves a match's games, as they end, in one SGF file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from muzero.envs.base import Env
from muzero.errors import UsageError
from muzero.evaluation.matches import Match
from muzero.evaluation.players import is_external
from muzero.evaluation.table import ENDINGS, FORFEIT, RESIGN
from muzero.go import sgf
from muzero.go.rules import GoRules, go_rules
from muzero.system import portable

HOW = {ENDINGS[RESIGN]: "R", ENDINGS[FORFEIT]: "F"}


class Scoresheet(NamedTuple):
    path: Path
    rules: GoRules
    names: Sequence[str]

    @classmethod
    def new(cls, path: Path, game: Env, entrants: Sequence[object]) -> Scoresheet:
        rules = go_rules(game.rules, "SGF")
        try:
            path.touch(exist_ok=path.is_file() and not path.stat().st_size)
        except OSError as error:
            raise UsageError(f"Cannot create {path}: {error.strerror}. Name a new file.") from None
        return cls(path, rules, [_name(each) for each in entrants])

    def add(self, games: Match) -> None:
        with self.path.open("ab") as file:
            for result, (seat, *moves), ending in zip(
                games.returns, games.records, games.endings, strict=True
            ):
                winner = "B" if (result > 0) == (seat == 0) else "W"
                # pgx has no draws.
                outcome = f"{winner}+{HOW.get(ending, '')}" if result else "Void"
                black, white = self.names[seat], self.names[1 - seat]
                file.write(
                    sgf.write(moves, self.rules.side, self.rules.komi, black, white, outcome)
                )


def _name(entrant: object) -> str:
    """Without folders and a program's options, as games are shared."""
    if not isinstance(entrant, str | Path):
        return "muzero"
    if is_external(entrant):
        return Path(portable.split_command(str(entrant).partition(":")[2])[0]).name
    path = Path(entrant)
    return (path.stem == "weights" and path.parent.name) or path.name
