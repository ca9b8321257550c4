"""The players `rollout:N` and `uct:N`, which plan at each move and learn nothing."""

import dataclasses
import math
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mctx
import numpy as np
from jax import Array

from muzero import config, search
from muzero.agent import Agent
from muzero.config.settings import setting
from muzero.devices.keys import abstract_key
from muzero.devices.memory import bytes_of
from muzero.envs.base import Boards
from muzero.envs.compiled import CompiledEnv
from muzero.envs.trial import try_out
from muzero.errors import UsageError, suggest
from muzero.evaluation.kept import KeptTrees
from muzero.evaluation.table import Player, RandomPlayer
from muzero.models.base import Model
from muzero.models.rules import BareRules
from muzero.types import Decision, Key, Moves, Params, PyTree

KINDS: dict[str, Callable] = {"rollout": search.rollout_policy, "uct": search.uct_policy}
MOST = 10**7  # Simulations or trials.
MEMORY = 2**28  # Bytes of trees or rollouts at once. Fewer games are played together to fit.
ROOM = 40_000  # Nodes of a timed tree, for each second. Handing a larger one over eats its time.
LEAST_SECONDS = 0.02  # A shorter search is mostly overhead.
SPARE = 0.05  # The share of its time that a search may leave unused.


@dataclasses.dataclass(frozen=True)
class Options:
    """What may follow a planner's budget, as in `uct:1000,epsilon=0.1,exploration=0`."""

    agent: str = setting("", "Plan in this agent's model, and roll out by its policy.")
    discount: float = setting(1.0, "γ, unless an agent's model has its own.", high=1)
    max_steps: int = setting(1000, "A rollout is cut off here.", high=10**6)
    tolerance: float = setting(0.0, "`rollout`: stop once every standard error is below this.")
    exploration: float = setting(2**0.5, "`uct`: the weight of UCB's bonus.")
    epsilon: float = setting(0.0, "`uct`: the chance of a random action in the tree.", high=1)
    rollouts: int = setting(1, "`uct`: rollouts from each leaf, in parallel.", low=1, high=10**4)
    by_value: bool = setting(False, "`uct`: play the best move, not the most visited.")
    keep: bool = setting(True, "`uct`: keep the subtree, over the true rules of a game for two.")


@dataclasses.dataclass(frozen=True)
class Order:
    """A planner's name, read. It has a `count` or `seconds`."""

    kind: str
    count: int
    seconds: float | None
    options: Options

    @classmethod
    def read(cls, name: object) -> Order | None:
        kind, colon, rest = str(name).partition(":")
        if not (isinstance(name, str) and colon and kind in KINDS):
            return None
        budget, *words = (word.strip() for word in rest.split(","))
        try:
            size = float(budget.removesuffix("s"))
        except ValueError:
            size = math.nan
        is_time = budget.endswith("s")
        if not (0 < size <= MOST and (is_time or size % 1 == 0)):
            raise UsageError(
                f"{name} needs a count from 1 to {MOST:,} or a time: {kind}:1000 or {kind}:0.5s."
            )
        other = next(f"`{each}`" for each in KINDS if each != kind)
        known = {key: row for key, row in config.schema(Options) if other not in row[1].meaning}
        options = {}
        for key, value in config.parse_overrides(words, known).items():
            if key not in known:
                raise UsageError(f"{kind} has no option {key!r}. {suggest(key, known)}")
            options[key] = config.check_one(key, value, *known[key])
        return cls(kind, 0 if is_time else int(size), size if is_time else None, Options(**options))


class Planner(Player):
    def __init__(self, order: Order, game: CompiledEnv, agent: Agent | None) -> None:
        self._order, self._options = order, order.options
        self._game, self._agent = game, agent
        is_unknown = order.kind == "uct" and not agent and game.spec.players == 1
        if is_unknown and try_out(game.rules.env).chance:
            raise UsageError(
                "This environment has chance, and a tree would take one outcome of each move for "
                "certain. Choose rollout:N."
            )
        self._model: Model = agent.model if agent else BareRules(game.rules, order.options.discount)
        self._params = agent.params if agent else {}
        self._policy = search.by_prior if agent else search.at_random
        # A subtree is of no use if chance, or a learned model, may have got its root wrong.
        is_exact = game.spec.players == 2 and (not agent or agent.model.takes_states)
        self._keeps = order.kind == "uct" and order.options.keep and is_exact
        self._spent = 0.0  # Seconds, on moving the subtree along since the last move.
        self._root = jax.jit(self._root_of)

        boards = jax.eval_shape(lambda key: game.reset(key, 1), abstract_key())
        node = bytes_of(self._root.eval_shape(self._params, boards)) + 32 * game.spec.num_actions
        self._count = order.count or MOST
        self._kept = KeptTrees(self._count)
        if order.kind == "uct" and order.seconds:
            self._count = max(min(int(ROOM * order.seconds), MEMORY // node), 1)
            self._kept = KeptTrees(max(self._count // 4, 1))
        lanes = self._count + order.options.rollouts if order.kind == "uct" else 1
        if node * lanes > 8 * MEMORY:
            raise UsageError(f"This game allows at most uct:{8 * MEMORY // node}, for its memory.")
        fitting = max(MEMORY // (node * lanes), 1)
        self.most_at_once = 1 if order.seconds else min(fitting, Player.most_at_once)

    def cheaper(self, factor: int) -> Player:
        """When no budget is left, it plays at random."""
        count, seconds = self._order.count // factor, (self._order.seconds or 0) / factor
        if not count and seconds < LEAST_SECONDS:
            return RandomPlayer(self._game)
        order = dataclasses.replace(self._order, count=count, seconds=seconds or None)
        return Planner(order, self._game, self._agent)

    def begin(self) -> None:
        self._kept.forget()

    def observe(self, actions: np.ndarray) -> None:
        if self._keeps:
            began = time.monotonic()
            self._kept.follow(actions)
            jax.block_until_ready(self._kept.trees)
            self._spent += time.monotonic() - began

    def move(self, key: np.ndarray, boards: Boards, turn: np.ndarray) -> Moves:
        began, self._spent = time.monotonic() - self._spent, 0.0
        deadline = self._order.seconds and began + self._order.seconds
        root, legal = self._root(self._params, boards), boards.timestep.legal
        invalid = None if legal is None else ~np.asarray(legal)

        def plan(key: Key, **options: object) -> PyTree:
            return KINDS[self._order.kind](
                self._params, key, root, self._model.recurrent_fn, self._count, invalid,
                policy=self._policy, max_steps=self._options.max_steps,
                seconds=deadline and deadline - time.monotonic(), **options,
            )  # fmt: skip

        if self._order.kind == "rollout":
            found = plan(key, tolerance=self._options.tolerance)
            self.decision = _best_of(found.action, found.qvalues)
        else:
            if self._kept.trees is None and (self._keeps or deadline):
                self._kept.plant(root)
            output = self._grow(plan, key, deadline)
            self._kept.note(output.search_tree, turn)
            self.decision = Decision(output.action, output.action_weights, _value(output))
        return np.asarray(self.decision.action)

    def _grow(
        self, plan: Callable[..., mctx.PolicyOutput], key: Key, deadline: float | None
    ) -> mctx.PolicyOutput:
        """A tree that fills its room with time to spare is pruned, and grows on."""
        names = ("exploration", "epsilon", "rollouts", "by_value")
        options, subtree = {name: getattr(self._options, name) for name in names}, self._kept.trees
        while True:
            output = jax.block_until_ready(plan(key, subtree=subtree, **options))
            if not deadline or deadline - time.monotonic() < SPARE * (self._order.seconds or 0):
                return output
            subtree, key = self._kept.pruned(output.search_tree), key + 1

    def _root_of(self, params: Params, boards: Boards) -> mctx.RootFnOutput:
        position = self._model.position(boards.timestep.observation, boards.episodes.state)
        return self._model.root(params, position)


@jax.jit
def _best_of(action: Array, qvalues: Array) -> Decision:
    return Decision(action, jax.nn.one_hot(action, qvalues.shape[1]), qvalues.max(1))


@jax.jit
def _value(output: mctx.PolicyOutput) -> Array:
    qvalues = output.search_tree.summary().qvalues
    return qvalues[jnp.arange(len(qvalues)), output.action]
