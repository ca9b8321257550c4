"""Charts as SVG. They hold numbers only: all words are the page's, where they are escaped."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from muzero.viz.runs import Curve

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933")
DASHES = ("solid", "dashed", "dotted")
FEW_POINTS = 12


def style_of(group: int) -> tuple[str, str]:
    return COLOURS[group % len(COLOURS)], DASHES[group // len(COLOURS) % len(DASHES)]


def lines(curves: Sequence[Curve | None], ticks: Sequence[str] = ()) -> str:
    """A line and its band for each group. `ticks` name the places 0, 1, 2 and so on."""
    axes = _axes(3.7, 2.4)
    for group, curve in enumerate(curves):
        if curve:
            (x, mean, width), (colour, dash) = curve, style_of(group)
            if len(x) > FEW_POINTS:
                axes.plot(x, mean, color=colour, linestyle=dash, linewidth=1.4)
                axes.fill_between(x, mean - width, mean + width, color=colour, alpha=0.15, lw=0)
            else:
                axes.errorbar(
                    x, mean, width, color=colour, linestyle=dash, marker="o", markersize=4
                )
    if ticks:
        axes.set_xticks(range(len(ticks)), ticks)
    else:
        axes.set_xlim(left=0)
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
    return _svg(axes)


def scatter(pairs: np.ndarray, limits: tuple[float, float], group: int) -> str:
    axes = _axes(1.8, 1.8)
    axes.axline((0, 0), slope=1, color="#bbbbbb", linewidth=1)
    axes.plot(*pairs, ".", color=style_of(group)[0], alpha=0.35, markersize=4, markeredgewidth=0)
    room = 0.06 * (limits[1] - limits[0]) or 1
    axes.set(xlim=(limits[0] - room, limits[1] + room), ylim=(limits[0] - room, limits[1] + room))
    axes.locator_params(nbins=3)
    return _svg(axes)


def _axes(width: float, height: float) -> Axes:
    """With fixed margins, as fitting them takes longer than all the rest."""
    left, bottom = 0.5 / width, 0.28 / height
    axes = Figure((width, height)).add_axes((left, bottom, 0.96 - left, 0.93 - bottom))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.grid(color="#eeeeee")
    return axes


def _svg(axes: Any) -> str:
    file = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        axes.figure.savefig(
            file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return "<svg" + file.getvalue().partition("<svg")[2]
