"""Is the model any good? Its predictions against what really followed, and what search adds."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from muzero.agent import Agent
from muzero.devices.jax_settings import lenient
from muzero.evaluation.matches import against_bare_policy
from muzero.evaluation.scores import Scores
from muzero.evaluation.table import Table
from muzero.models.base import Model
from muzero.types import Params, PyTree
from muzero.viz.recording import Moment, record

DEPTH = 5
STARTS = 512
SIMULATIONS = (0, 4, 16, 64)


class Checkup(NamedTuple):
    values: list[np.ndarray]  # For each depth from 0, [2, unrolls]: the real and the predicted.
    rewards: list[np.ndarray]  # The same from depth 1.
    scores: dict[int, Scores]  # By simulations. In a game for two, against the bare policy.


@lenient()
def check_up(agent: Agent, episodes: int, max_steps: int) -> Checkup:
    budgets = SIMULATIONS if agent.model.searches else SIMULATIONS[:1]
    world = agent.make_env(workers=False).settled()

    def played(budget: int) -> Iterator[Moment]:
        """Each budget compiles only its search, which is most of the cost."""
        return itertools.islice(record(agent, world, episodes, 0, budget), max_steps + 1)

    def score(budget: int) -> Scores:
        if world.spec.players == 2:
            table = Table(world, max_steps)
            return against_bare_policy(table, agent, budget, episodes, (0,)).scores
        (last,) = deque(played(budget), 1)
        return Scores(last.returns.tolist(), int(last.playing.sum()))

    scores = {budget: score(budget) for budget in budgets}
    return Checkup(*_predictions(agent, played(budgets[:3][-1])), scores)


def _predictions(
    agent: Agent, played: Iterator[Moment]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The model follows the agent's own moves from positions of fresh episodes."""
    seen, states, _, _, decision, playing, *_ = jax.tree.map(lambda *each: np.stack(each), *played)
    rewards = agent.config.environment.learned(seen.reward)
    returns = real_returns(rewards, agent.config.discount * seen.discount, playing, decision.value)

    starts = np.argwhere(playing[:-1])
    time, episode = np.random.default_rng(0).permutation(starts)[:STARTS].T
    ahead = np.minimum(time + np.arange(DEPTH + 1)[:, None], len(playing) - 1), episode
    # An unroll is real until its episode ends, a life is lost, or the record does.
    goes_on = playing[ahead] & (ahead[0] < len(playing) - 1)
    goes_on[1:] &= seen.discount[ahead][1:] != 0
    goes_on = np.logical_and.accumulate(goes_on)
    start = jax.tree.map(lambda x: x[time, episode], (seen.observation, states))
    values, imagined = jax.jit(_unroll, static_argnums=0)(
        agent.model, agent.params, start, decision.action[ahead][:-1]
    )
    return _pairs(returns[ahead], values, goes_on), _pairs(rewards[ahead][1:], imagined, goes_on)


def _pairs(real: np.ndarray, predicted: np.ndarray, kept: np.ndarray) -> list[np.ndarray]:
    return [pair[:, kept[depth]] for depth, pair in enumerate(np.stack([real, predicted], 1))]


def real_returns(
    rewards: np.ndarray, discounts: np.ndarray, playing: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """[time, episodes], where row t has the reward and discount of the move into position t.

    Where an episode or its record is cut off, the search's value stands for the rest.
    """
    returns = values.copy()
    for time in reversed(range(len(values) - 1)):
        longer = rewards[time + 1] + discounts[time + 1] * returns[time + 1]
        returns[time] = np.where(playing[time], longer, values[time])
    return returns


def _unroll(model: Model, params: Params, start: PyTree, actions: np.ndarray) -> PyTree:
    def step(latent: PyTree, action: PyTree) -> PyTree:
        latent, reward, _ = model.dynamics(params, latent, action)
        return latent, (model.predict(params, latent).value, reward)

    latent = model.represent(params, model.position(*start))
    _, (values, rewards) = jax.lax.scan(step, latent, actions)
    return jax.numpy.concatenate([model.predict(params, latent).value[None], values]), rewards
