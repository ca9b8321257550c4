"""Finds a mask of legal actions. Worker processes import this, so it does without JAX."""

from collections.abc import Mapping
from typing import Any

MASK_NAMES = ("action_mask", "action_masks")


def mask_in(holder: Any) -> Any:
    """Of an observation or an `info`, as Gymnasium, PettingZoo and RLlib name it."""
    names = MASK_NAMES if isinstance(holder, Mapping) else ()
    return next((holder[name] for name in names if holder.get(name) is not None), None)
