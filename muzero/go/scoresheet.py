"""Saves a match's games, as they end, in one SGF file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from muzero.system import portable
from muzero.go import sgf
from muzero.envs.compiled import CompiledEnv
from muzero.go.rules import GoRules, go_rules
from muzero.errors import UsageError
from muzero.evaluation.players import GTP, is_external
from muzero.evaluation.table import ENDINGS, FORFEIT, RESIGN

if TYPE_CHECKING:
    from muzero.evaluation.matches import Match

HOW = {ENDINGS[RESIGN]: "R", ENDINGS[FORFEIT]: "F"}


class Scoresheet(NamedTuple):
    path: Path
    rules: GoRules
    names: Sequence[str]

    @classmethod
    def new(cls, path: Path, game: CompiledEnv, entrants: Sequence[object]) -> Scoresheet:
        rules = go_rules(game.rules.env, "SGF")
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
                outcome = (
                    f"{winner}+{HOW.get(ending, '')}" if result else "Void"
                )  # pgx has no draws.
                black, white = self.names[seat], self.names[1 - seat]
                file.write(
                    sgf.write(moves, self.rules.side, self.rules.komi, black, white, outcome)
                )


def _name(entrant: object) -> str:
    """Without folders and a program's options, as games are shared."""
    if not isinstance(entrant, str | Path):
        return "muzero"
    if is_external(entrant):
        return Path(portable.split_command(str(entrant).removeprefix(GTP))[0]).name
    path = Path(entrant)
    return (path.stem == "weights" and path.parent.name) or path.name
