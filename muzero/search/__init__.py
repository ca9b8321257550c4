"""Batched tree search with the interface of mctx. It knows no network and no environment."""

from muzero.search.gumbel import gumbel_muzero_policy
from muzero.search.puct import muzero_policy, timed_muzero_policy
from muzero.search.qtransforms import qtransform_by_tree_min_max
from muzero.search.reuse import empty_subtree, subtree_after
from muzero.search.rollouts import Rollouts, at_random, by_prior, rollout_policy
from muzero.search.uct import uct_policy

__all__ = [
    "Rollouts",
    "at_random",
    "by_prior",
    "empty_subtree",
    "gumbel_muzero_policy",
    "muzero_policy",
    "qtransform_by_tree_min_max",
    "rollout_policy",
    "subtree_after",
    "timed_muzero_policy",
    "uct_policy",
]
