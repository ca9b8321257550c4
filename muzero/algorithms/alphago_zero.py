"""AlphaGo Zero (Silver et al., 2017): AlphaZero, where a champion plays until it is beaten."""

from collections.abc import Sequence

from jax import Array

from muzero.agent import Agent
from muzero.devices import cluster
from muzero.envs.base import Boards, Env
from muzero.models.rules import RulesModel
from muzero.training.algorithm import Algorithm
from muzero.training.callbacks import GameEvaluation, Progress, Result
from muzero.training.state import State, copied
from muzero.training.trainer import Trainer
from muzero.types import Line


class ChampionTrainer(Trainer):
    def init(self, key: Array, boards: Boards) -> State:
        state = super().init(key, boards)
        return state._replace(champion=state.learner.params)


class Gate(GameEvaluation):
    """The trained network takes the champion's place only by beating it."""

    decides_the_agent = True

    def __init__(self, agent: Agent, env: Env) -> None:
        super().__init__(agent, env)
        self.every, self.games = agent.config.gate.every, agent.config.gate.games

    def __call__(self, state: State, progress: Progress) -> Result:
        challenger = state.learner.params
        share = self._match(state, challenger, self._player(state.agent), 0, progress).share
        wins = cluster.from_each(share)[0, 0] >= self._config.gate.threshold
        return Result(
            state._replace(champion=copied(challenger)) if wins else state,
            {"challenger_share": share, "promoted": int(wins)},
            f"the challenger scores {share:.0%} and is {'promoted' if wins else 'rejected'}",
        )

    def last_word(self, lines: Sequence[Line]) -> str | None:
        if any(line.get("promoted") for line in lines):
            return None
        return "The agent is untrained: no challenger has beaten the first network."


SETTINGS = f"{Trainer.SETTINGS} gate.* -targets.network_rate"
ALPHAGO_ZERO = Algorithm(RulesModel, SETTINGS, ChampionTrainer, callbacks=[Gate])
