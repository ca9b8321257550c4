"""Draws a sweep's learning curves.

python -m benchmarks.curves SWEEP_FOLDER OUT.png
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from muzero.storage.metrics import final_score, read_metrics

SMOOTHING = 5  # Lines of metrics averaged into each point.


def draw(sweep: Path) -> Figure:
    """A panel for each config: every finished seed's training return, and its final score."""
    configs = sorted(path for path in sweep.iterdir() if path.is_dir())
    figure = Figure(figsize=(1 + 3 * len(configs), 2.6), layout="constrained")
    for axes, config in zip(
        figure.subplots(1, len(configs), squeeze=False)[0], configs, strict=True
    ):
        for path in sorted(config.glob("*/metrics.jsonl")):
            rows = read_metrics(path)
            if (score := final_score(rows)) is None:
                continue
            points = np.array([(r["step"] / 1e6, r["return"]) for r in rows if "return" in r])
            groups = np.array_split(points, min(len(points), max(len(rows) // SMOOTHING, 1)))
            (line,) = axes.plot(*np.transpose([group.mean(0) for group in groups]))
            axes.plot(rows[-1]["step"] / 1e6, score, "o", color=line.get_color())
        axes.set_title(config.name, parse_math=False)
        axes.set(xlabel="million frames", ylim=0)
    figure.supylabel("return")
    return figure


if __name__ == "__main__":
    draw(Path(sys.argv[1])).savefig(sys.argv[2], dpi=100)
