"""MuZero (Schrittwieser et al., 2020): search in a learned model, which learns from replay."""

from muzero.models.learned import LearnedModel
from muzero.training.algorithm import Algorithm
from muzero.training.trainer import Trainer

MUZERO = Algorithm(model=LearnedModel, settings=Trainer.SETTINGS, trainer=Trainer)
