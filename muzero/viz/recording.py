"""Lets an agent play in any kind of environment, and tells what it saw and thought at each move."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from muzero.agent import Agent
from muzero.agent_env import fitting_env
from muzero.envs import registry
from muzero.envs.compiled import CompiledEnv
from muzero.envs.faults import environment_faults, raise_first
from muzero.devices.keys import draw_key
from muzero.types import Decision, Timestep


class Moment(NamedTuple):
    """Of a batch of episodes, in NumPy."""

    seen: Timestep
    states: Any  # A compiled environment's.
    screen: np.ndarray | None  # The first episode's, if its environment draws one.
    key: np.ndarray  # The search's.
    decision: Decision  # Its actions count from 0.
    playing: np.ndarray  # False once an episode has reached its final observation.


def stage_for(agent: Agent, env: str | registry.Factory | None) -> registry.Env:
    """The agent's environment, without the worker processes that would hide its screen."""
    config = replace(agent.config, environment=replace(agent.config.environment, workers=False))
    made = fitting_env(config, agent.model.spec, env or agent.env)
    return made.settled() if isinstance(made, CompiledEnv) else made


def record(
    agent: Agent,
    env: registry.Env,
    count: int,
    seed: int,
    simulations: int | None,
    *,
    screens: bool = False,
) -> Iterator[Moment]:
    """One episode in each of `count` environments. In a game for two it takes both sides, and
    explores so that its games differ."""
    random, budget = np.random.default_rng(seed), agent.budget(simulations)
    playing, explore = np.ones(count, bool), env.spec.players == 2 and count > 1
    with closing(
        _compiled(env, count, random)
        if isinstance(env, CompiledEnv)
        else _hosted(env, count, seed, screens)
    ) as world:
        actions = None
        while playing.any():
            seen, states, screen = jax.device_get(world.send(actions))
            raise_first(environment_faults(seen))
            key, position = draw_key(random), agent.model.position(seen.observation, states)
            decided = agent.compiled_decide(
                agent.params, key, position, seen.legal, budget, explore
            )
            decision = jax.device_get(decided)
            actions, playing = decision.action - env.spec.first_action, playing & ~seen.final
            yield Moment(seen, states, screen, key, decision._replace(action=actions), playing)


def _compiled(env: CompiledEnv, count: int, random: np.random.Generator) -> Any:
    episodes, seen = env.reset(draw_key(random), count)
    while True:
        actions = yield seen, episodes.state, None
        episodes, seen = env.step(episodes, actions, draw_key(random))


def _hosted(env: Any, count: int, seed: int, screens: bool) -> Any:
    with closing(env.open(count)) as batch:
        seen = batch.reset(seed)
        while True:
            seen = batch.step((yield seen, None, batch.screen() if screens else None))
