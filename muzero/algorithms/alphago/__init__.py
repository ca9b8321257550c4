"""The original AlphaGo (Silver et al., 2016), which learns in stages from recorded games."""

from muzero.algorithms.alphago.model import AlphaGoModel
from muzero.algorithms.alphago.pipeline import Pipeline
from muzero.training.algorithm import Algorithm

SETTINGS = (
    "games networks alphago.* network.* search.* optimizer.* loss.symmetries -search.random_* "
    "-search.decided -search.prior_scale -optimizer.updates_per_step -network.scale_rewards "
    "-network.standardise -evaluation.every -evaluation.rivals -environment.max_steps"
)
ALPHAGO = Algorithm(AlphaGoModel, SETTINGS, learns_by_search=False, runner=Pipeline)
