"""Batched tree search with the interface of mctx."""

from mctx import gumbel_muzero_policy, muzero_policy

__all__ = ["gumbel_muzero_policy", "muzero_policy"]
