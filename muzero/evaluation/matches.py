"""Matches between two players. Each opening is played twice, with the seats swapped."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from muzero.agent import Agent
from muzero.config import Overrides, check, plugins
from muzero.devices.jax_settings import lenient
from muzero.envs.base import Boards, Source
from muzero.evaluation import elo
from muzero.evaluation.players import Entrant, player_for, seat
from muzero.evaluation.scores import Scores
from muzero.evaluation.table import DISPUTED, ENDINGS, FORFEIT, Player, Table
from muzero.system.display import Display
from muzero.system.files import user_path
from muzero.types import PyTree


@dataclass(frozen=True)
class Match:
    """From the side of the first player named, who starts in the first game and every other."""

    returns: list[float]
    records: list[tuple[int, ...]]  # Each game's seat, and then its moves.
    capped: int = 0  # Games cut off unfinished. Their returns so far decide them.
    endings: tuple[str, ...] = ()  # For each game: "resigned", "forfeited", "disputed" or "".
    may_repeat: bool = False  # Whether only their openings made the games differ.

    @property
    def forfeits(self) -> int:
        """Games that another program lost by an illegal move."""
        return self.endings.count(ENDINGS[FORFEIT])

    @property
    def disputes(self) -> int:
        """Games in which another program names a different winner. The game's own rules stand."""
        return self.endings.count(DISPUTED)

    @property
    def scores(self) -> Scores:
        distinct = self.distinct_games if self.may_repeat else None
        return Scores(self.returns, self.capped, distinct=distinct)

    @property
    def wins(self) -> int:
        return sum(result > 0 for result in self.returns)

    @property
    def draws(self) -> int:
        return self.returns.count(0)

    @property
    def losses(self) -> int:
        return len(self.returns) - self.wins - self.draws

    @property
    def share(self) -> float:
        """Of the points, a draw counting half."""
        return (self.wins + self.draws / 2) / len(self.returns)

    @property
    def elo(self) -> float:
        return elo.difference(self.share, len(self.returns))

    @property
    def distinct_games(self) -> int:
        return len(set(self.records))

    @property
    def elo_interval(self) -> tuple[float | None, float | None]:
        """95%, with None for no bound. A game played twice is no new evidence, and counts once."""
        low, high = elo.interval(self.share, self.distinct_games)
        return (low if low > -math.inf else None, high if high < math.inf else None)

    def __str__(self) -> str:
        low, high = ("no bound" if x is None else f"{x:+.0f}" for x in self.elo_interval)
        return (
            f"{self.wins} wins, {self.draws} draws, {self.losses} losses; Elo {self.elo:+.0f} "
            f"(95%: {low} to {high}); {self.distinct_games} distinct games"
            + (f", {self.capped} cut off" if self.capped else "")
            + (f", {self.forfeits} forfeited by an illegal move" if self.forfeits else "")
            + (f", {self.disputes} with a disputed result" if self.disputes else "")
        )


def contest(
    table: Table,
    players: tuple[Player, Player],
    games: int,
    seed: tuple[int, ...],
    progress: Callable[[int, int], None] = lambda over, move: None,
    keep: Callable[[Match], None] = lambda games: None,
) -> Match:
    """`progress` hears, after every move, how many games are over and how long the rest are.
    `keep` is given the games of each round as it ends.

    In a game for one, the first player plays alone.
    """
    pairs = -(-games // table.seats)
    rounds = -(-pairs // min(player.most_at_once for player in players))
    count = -(-pairs // rounds)
    openings = np.zeros((rounds * count, 0), np.int32)
    if has_openings := table.seats == 2 and not any(player.is_random for player in players):
        openings = table.openings(count, rounds * count, seed)
    results: list[tuple[float, bool, tuple[int, ...], str]] = []
    done = 0

    def report(boards: Boards, playing: np.ndarray) -> None:
        move = int(np.max(np.asarray(boards.episodes.steps)))
        progress(min(done + int(np.sum(~playing)), games), move)

    for number, batch in enumerate(np.split(openings, rounds)):
        seats = []
        for first in range(table.seats):
            # Openings need the boards that they were found on. Other games start afresh.
            boards = seed if batch.size else (*seed, number)
            played = table.play(players, first, batch, boards, number, report)
            seats.append(zip(played.returns.tolist(), *played[1:], strict=True))
            done += count
        latest = [game for pair in zip(*seats, strict=True) for game in pair]
        if latest := latest[: games - len(results)]:
            keep(_as_match(latest))
            results += latest
    return replace(_as_match(results), may_repeat=has_openings)


def against_bare_policy(
    table: Table, agent: Agent, simulations: int | None, *arguments: PyTree
) -> Match:
    """What search adds. The arguments that follow are `contest`'s."""
    return contest(table, (player_for(agent, simulations), player_for(agent, 0)), *arguments)


def _as_match(results: list[tuple[float, bool, tuple[int, ...], str]]) -> Match:
    returns, capped, records, endings = zip(*results, strict=True)
    return Match(list(returns), list(records), int(sum(capped)), endings)


@lenient()
def match(
    first: Entrant,
    second: Entrant,
    env: Source | None = None,
    *,
    games: int = 100,
    simulations: int | None = None,
    seed: int = 0,
    sgf: str | Path | None = None,
    overrides: Overrides | None = None,
    quiet: bool = True,
) -> Match:
    """Each player is an agent, anything that `load` takes, "random", "rollout:N", "uct:N" or
    "gtp:COMMAND". Games of Go are saved in the new file `sgf` as they end."""
    games, seed = check("gate.games", games, "games"), check("seed", seed)
    game, (a, b) = seat((first, second), env, simulations, for_two=True, overrides=overrides)
    table, keep = Table(game, min(a.step_cap, b.step_cap)), []
    if sgf is not None:
        keep = [plugins.load(plugins.RECORDS).new(user_path(sgf), game, (first, second)).add]
    with closing(Display(quiet)) as display:
        return contest(table, (a, b), games, (seed,), partial(display.playing, games), *keep)
