"""pgx's Go on any square board, and all that needs to look inside its states."""

import math
import re
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import pgx.go
from jax import Array, lax
from pgx._src.games.go import ZOBRIST_BOARD, _count_scores

from muzero.config.settings import Environment
from muzero.devices.jax_settings import in_32_bits
from muzero.envs import pgx_games
from muzero.envs.base import Factory
from muzero.envs.boards import LETTERS, Cells, square_symmetries
from muzero.envs.compiled import CompiledEnv
from muzero.envs.pgx_games import PgxGame
from muzero.envs.rules import Rules
from muzero.errors import UsageError
from muzero.go.chains import Chains, together
from muzero.types import PyTree

SMALLEST, LARGEST = 3, 19
KOMI = 7.5


@in_32_bits()
def make_go(
    side: int, komi: float = KOMI, max_moves: int | None = None, **kwargs: Any
) -> pgx.go.Go:
    """pgx ends a game at twice as many moves as there are points, unless told `max_moves`."""
    if not SMALLEST <= side <= LARGEST:
        raise UsageError(f"A Go board has from {SMALLEST} to {LARGEST} lines, not {side}.")
    if not (isinstance(komi, int | float) and math.isfinite(komi)):
        raise UsageError(f"komi must be a number, not {komi!r}.")
    return pgx.go.Go(size=side, komi=komi, **{"max_terminal_steps": max_moves} | kwargs)


def named(size: str, settings: Environment) -> Factory:
    if not (square := re.fullmatch(r"(\d{1,3})x\1", size)):
        raise UsageError(f"pgx has no game 'go_{size}'. A board is square, as in pgx:go_9x9.")
    return partial(make_go, int(square[1]))


def adapt(game: pgx.go.Go, factory: Factory, settings: Environment) -> CompiledEnv:
    """A subclass may have changed the rules, so it is a game like any other."""
    if type(game) is not pgx.go.Go:
        return pgx_games.adapt(game, factory, settings)
    return CompiledEnv(GoRules(game), settings)


class GoRules(PgxGame):
    """Tromp-Taylor: area scoring with every stone alive, no suicide, and positional superko."""

    def __init__(self, game: pgx.go.Go) -> None:
        super().__init__(game)
        inner, cells = game._game, Cells(LETTERS.replace("i", ""), upward=True)
        self.legal, self.symmetries = self._legal, square_symmetries
        self.render, self.move_name = cells.render, cells.move_name
        self.side, self.komi = inner.size, float(inner.komi)
        self.pass_move, self.max_moves = inner.size**2, inner.max_termination_steps

    @in_32_bits()
    def _legal(self, state: PyTree) -> Array:
        """pgx's mask allows a move that repeats a position, and its player then loses."""
        inner, points = state._x, np.arange(self.pass_move)
        mover = 1 - 2 * inner.color
        stones = jnp.sign(inner.board)[None] * mover
        taken_at = Chains.of(stones, together(inner.board[None])).captured_by()
        empty, mine, theirs = (ZOBRIST_BOARD[x, : len(points)].T for x in (0, mover, -mover))
        removed = lax.reduce_xor((theirs ^ empty)[:, None] * (taken_at == points[:, None]), (2,))
        now = inner.hash_history[jnp.maximum(inner.step_count - 1, 0)]
        low, high = (now[:, None] ^ mine ^ empty ^ removed)[..., None]
        repeats = (low == inner.hash_history[:, 0]) & (high == inner.hash_history[:, 1])
        return state.legal_action_mask & (state.terminated | ~jnp.append(repeats.any(1), False))

    @in_32_bits()
    def margin(self, state: PyTree) -> Array:
        """Black's lead, with komi."""
        black, white = _count_scores(state._x, self.side)
        return black - white - self.komi

    @in_32_bits()
    def step_on(self, state: PyTree, action: Array, is_skip: Array) -> PyTree:
        """A step that ends no game, for when another program is the referee.

        A pass that `is_skip` only hands the turn over, and a pass in reply to it is the first.
        """
        after = self._game._step(state, action, None)
        passes = jnp.where(is_skip, 0, jnp.minimum(after._x.consecutive_pass_count, 1))
        after = after.replace(
            terminated=state.terminated,
            rewards=state.rewards,
            _step_count=state._step_count + 1,
            _x=after._x._replace(consecutive_pass_count=passes, is_psk=state._x.is_psk),
        )
        return after.replace(observation=self._game.observe(after))


def go_rules(of: Rules | None, wanted_by: str) -> GoRules:
    if not isinstance(rules := of and of.env, GoRules):
        raise UsageError(f"{wanted_by} is for Go alone. Choose a game such as pgx:go_9x9.")
    return rules
