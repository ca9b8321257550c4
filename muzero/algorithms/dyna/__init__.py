"""Dyna-Q and Dyna-Q+: Q-learning from real steps, and from steps that a model imagines."""

from functools import partial

from muzero.algorithms.dyna.model import DynaModel
from muzero.algorithms.dyna.trainer import DynaTrainer
from muzero.training.algorithm import Algorithm

DYNA_Q = Algorithm(DynaModel, "dyna.* -dyna.bonus", DynaTrainer, learns_by_search=False)
DYNA_Q_PLUS = DYNA_Q._replace(settings="dyna.*", trainer=partial(DynaTrainer, is_plus=True))
