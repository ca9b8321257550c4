"""Lets an agent play, and tells what it saw and thought at each move, as scenes to be shown."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import jax
import numpy as np

from muzero.agent import Agent
from muzero.config.settings import MAX_STEPS
from muzero.envs.base import Env
from muzero.evaluation.episodes import EpisodeLoop, Lanes, key_for
from muzero.types import Decision, PyTree, Timestep
from muzero.viz.pictures import Narrator, Picture, first

MOST_MOVES = 7


class Moment(NamedTuple):
    """Of a batch of episodes, in NumPy."""

    seen: Timestep
    states: PyTree  # A compiled environment's.
    screen: np.ndarray | None  # The first episode's, if its environment draws one.
    key: np.ndarray  # The search's.
    decision: Decision  # Its actions count from 0.
    playing: np.ndarray  # False once an episode has reached its final observation.
    returns: np.ndarray  # So far, of whoever moved first.
    side: np.ndarray  # 1 on that player's turn, else −1.


def record(
    agent: Agent, env: Env, count: int, seed: int, simulations: int | None, *, screens: bool = False
) -> Iterator[Moment]:
    """One episode in each of `count` environments. In a game for two it takes both sides, and
    explores so that its games differ."""
    budget, explore = agent.budget(simulations), env.spec.players == 2 and count > 1
    decision: Decision

    def as_decided(params: object, key: object, now: Lanes) -> jax.Array:
        return decision.action

    with closing(EpisodeLoop(env, as_decided, MAX_STEPS).play({}, count, (seed,))) as played:
        for move, (now, *_) in enumerate(played):
            (episodes, seen), key = now.boards, key_for(seed, move, 0)
            seen, states = jax.device_get((seen, episodes.state))
            position = agent.model.position(seen.observation, states)
            decided = agent.compiled_decide(
                agent.params, key, position, seen.legal, budget, explore
            )
            decision = jax.device_get(decided)
            decision = decision._replace(action=decision.action - env.spec.actions.start)
            screen = episodes.screen() if screens and not env.rules else None
            counts = map(np.asarray, (now.playing, now.returns, now.side))
            yield Moment(seen, states, screen, key, decision, *counts)


class Scene(NamedTuple):
    picture: Picture
    caption: str
    value: float
    policy: list[tuple[str, float, bool]]  # The likeliest moves: name, chance, whether played.


def scenes(moments: Iterable[Moment], narrator: Narrator, players: int) -> Iterator[Scene]:
    """A return, and in a game for two the value, is that of whoever moved first."""
    for number, moment in enumerate(moments):
        seen, (action, policy, value) = moment.seen, first(moment.decision)
        score, side = float(moment.returns[0]), float(moment.side[0])
        names = narrator.names(seen, moment.states) if moment.playing[0] else {}
        shown = sorted(names, key=lambda each: (each != action, -policy[each]))[:MOST_MOVES]
        caption = f"move {number:,}, return {score:g}"
        if players == 2:
            results = ["a draw", "the first player wins", "the second player wins"]
            ending = results[(score > 0) - (score < 0)]
            caption = f"move {number:,}" if moment.playing[0] else ending
        yield Scene(
            narrator.picture(seen, moment.states, moment.screen),
            caption,
            side * float(value) * bool(seen.discount[0] or moment.playing[0]),
            [(names[each], float(policy[each]), each == action) for each in sorted(shown)],
        )
