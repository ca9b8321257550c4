"""Draws the search tree of one decision, from the root on the left."""

import io
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from muzero.types import PyTree
from muzero.viz.gif import ACCENT, FAINT

MOST_NODES = 40


def as_image(tree: PyTree, played: int, name: Callable[[list[int]], str], kind: str) -> bytes:
    """Of one tree in NumPy. `name` gives that of the last move on a path from the root."""
    # A parent has more visits than its child, so the most visited nodes are connected.
    order = np.argsort(-tree.node_visits, kind="stable")[:MOST_NODES]
    shown = {int(node) for node in order if tree.node_visits[node]}
    figure = Figure(layout="constrained")
    axes, leaves, deepest = figure.subplots(), 0, 1

    def draw(node: int, path: list[int]) -> float:
        """Gives the height at which it has drawn the node."""
        nonlocal leaves, deepest
        actions = np.argsort(-tree.children_visits[node], kind="stable").tolist()
        below = {a: int(child) for a in actions if (child := tree.children_index[node, a]) in shown}
        heights = [draw(child, [*path, action]) for action, child in below.items()]
        leaves, deepest = leaves + (not below), max(deepest, len(path))
        x, y = len(path), float(np.mean(heights)) if below else -leaves
        for (action, child), height in zip(below.items(), heights, strict=True):
            width = 0.7 + 6 * tree.node_visits[child] / tree.node_visits[0]
            colour = ACCENT if [*path, action][0] == played else FAINT
            axes.plot([x, x + 0.45, x + 1], [y, height, height], color=colour, linewidth=width)
        label = f"value {tree.raw_values[0]:+.3g}\n{tree.node_visits[0] - 1} simulations"
        if path:
            edge = tree.parents[node], path[-1]
            ahead = tree.children_discounts[edge] * tree.children_values[edge]
            q = tree.children_rewards[edge] + ahead
            logits = tree.children_prior_logits[edge[0]].astype(float)
            prior = np.exp(logits[path[-1]] - np.logaddexp.reduce(logits))
            label = f"{name(path)}   N {tree.node_visits[node]}\nP {prior:.0%}  Q {q:+.3g}"
        box = {"boxstyle": "round", "facecolor": "white", "edgecolor": FAINT}
        axes.text(x, y, label, ha="center", va="center", size=8, bbox=box, parse_math=False)
        return y

    draw(0, [])
    axes.set(xlim=(-0.5, deepest + 0.5), ylim=(-leaves - 0.6, -0.4))
    axes.set_title("N visits, P prior, Q value for the mover; the move played is blue", size=9)
    axes.axis("off")
    figure.set_size_inches(max(1.5 * (deepest + 1), 5), 0.6 + 0.45 * leaves)
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=110)
    return file.getvalue()
