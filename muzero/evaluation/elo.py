"""Elo differences from the results of games."""

import math

Z = 1.96  # For 95% intervals.


def difference(share: float, games: int) -> float:
    """From a share of the points. A clean sweep counts as if one more game had been drawn."""
    least = 0.5 / (games + 1)
    return _logistic_inverse(min(max(share, least), 1 - least))


def interval(share: float, games: int) -> tuple[float, float]:
    """Wilson's, which is on the wide side where games are drawn. A clean sweep has no bound."""
    middle = share + Z**2 / (2 * games)
    spread = Z * math.sqrt(share * (1 - share) / games + Z**2 / (4 * games**2))
    low, high = ((middle + side * spread) / (1 + Z**2 / games) for side in (-1, 1))
    return (
        _logistic_inverse(low) if share > 0 else -math.inf,
        _logistic_inverse(high) if share < 1 else math.inf,
    )


def _logistic_inverse(share: float) -> float:
    return 400 * math.log10(share / (1 - share))
