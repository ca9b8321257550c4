"""AlphaZero (Silver et al., 2018): MuZero's trainer, with the game's rules in the place of g."""

from muzero.models.rules import RulesModel
from muzero.training.algorithm import Algorithm
from muzero.training.trainer import Trainer

ALPHAZERO = Algorithm(model=RulesModel, settings=Trainer.SETTINGS, trainer=Trainer)
