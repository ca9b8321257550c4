"""Writes the page. Whatever comes from a run passes through `escape`."""

import json
import statistics
from collections.abc import Iterable, Sequence
from contextlib import closing
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from muzero.config import check
from muzero.errors import RunError, UsageError
from muzero.storage.metrics import final_score
from muzero.system.display import Display, cell
from muzero.system.files import require_writable, user_path, write_whole
from muzero.training.sweep import interval
from muzero.viz import charts
from muzero.viz.runs import Curve, Group, read_groups

if TYPE_CHECKING:
    from muzero.networks.families import OwnNetworks
    from muzero.viz.checkup import Checkup

LEARNING = ("return", "eval_return", "elo", "game_length")
OTHERS = ("_loss", "_accuracy", "_wins", "td_error", "policy_entropy", "gradient_norm")
HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>muzero report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 1120px; margin: 2em auto; padding: 0 1em }
figure { display: inline-block; margin: 0 .4em .8em 0; vertical-align: top; max-width: 100% }
figcaption { font-size: 13px; text-align: center } svg { max-width: 100%; height: auto }
.table { overflow-x: auto } table { border-collapse: collapse }
td, th { padding: .25em 1em .25em 0; text-align: left; border-bottom: 1px solid #ddd; overflow-wrap: anywhere; min-width: 5em }
i { display: inline-block; width: 1.6em; margin-right: .5em; vertical-align: middle }
</style>
<h1>muzero report</h1>
"""  # noqa: E501


def report(
    runs: Sequence[str | Path] | str | Path,
    out: str | Path = "report.html",
    *,
    checks: int = 2,
    episodes: int = 16,
    max_steps: int = 1000,
    networks: OwnNetworks | None = None,
    quiet: bool = True,
) -> None:
    """The first `checks` groups of runs also have an agent play, to test its model."""
    out, checks = user_path(out), check("steps", checks, "checks")
    episodes = check("gate.games", episodes, "episodes")
    max_steps = check("evaluation.max_steps", max_steps, "max_steps")
    require_writable(out, ".html", ".htm")
    with closing(Display(quiet)) as display:
        groups = read_groups([runs] if isinstance(runs, str | Path) else runs, display.say)
        checkups = [_checked(x, episodes, max_steps, networks, display) for x in groups[:checks]]
    names = dict.fromkeys(
        name for g in groups for run in g.runs for row in run.rows for name in row
    )
    learning = [(x, y) for y in LEARNING if y in names for x in ("step", "seconds")]
    others = [("step", name) for name in names if name.endswith(OTHERS)]
    parts = [
        HEAD,
        _summary(groups),
        "<h2>Learning</h2><p>Runs that differ only in their seed share a line: their mean, with "
        "Student's 95% interval, as far as all of them have come.</p>",
        *_curves(groups, learning),
        "<h2>Losses</h2>",
        *_curves(groups, others, fewest=2),
        "<h2>Throughput</h2>",
        *_curves(groups, [("step", "frames_per_second")]),
        "<h2>Is the model any good?</h2>",
        *_errors_in_training(groups),
        *_checkups(groups, checkups, max_steps),
        "<h2>Settings that differ</h2>",
        _differences(groups),
    ]
    write_whole(out, "\n".join(parts).encode(errors="replace"))


def _checked(
    group: Group, episodes: int, max_steps: int, networks: OwnNetworks | None, display: Display
) -> Checkup | None:
    from muzero.storage.loading import load_among_others
    from muzero.viz.checkup import check_up

    display.working_on(f"Testing the model of {group.name}...")
    folders = [run.folder for run in group.runs]
    try:
        folder = next((each for each in folders if each.weights.exists()), folders[0])
        return check_up(
            load_among_others(folder.path, {"networks": networks}, None), episodes, max_steps
        )
    except (UsageError, RunError) as error:
        display.warn(f"The model of {group.name} cannot be tested: {error}")
        return None  # The cause may hold paths, or what was passed to the user's code.


def _summary(groups: list[Group]) -> str:
    rows = []
    for number, group in enumerate(groups):
        ends = [run.rows[-1] for run in group.runs if run.rows]
        scores = [x for run in group.runs if (x := final_score(run.rows)) is not None]
        score = cell(statistics.fmean(scores)) if scores else "none yet"
        score += f" ± {cell(interval(scores))}" * (len(scores) > 1)
        score += f" ({len(scores)} of the seeds)" * (0 < len(scores) < len(group.runs))
        seeds = [run.settings["seed"] for run in group.runs]
        reached = (f"{min((row[x] for row in ends), default=0):,.0f}" for x in ("step", "seconds"))
        figures = (group.runs[0].settings["env"], cell(seeds), *reached, score)
        rows.append([_label(number, group), *map(escape, figures)])
    return _table(["Run", "Environment", "Seeds", "Frames", "Seconds", "Final score"], rows)


def _curves(groups: list[Group], axes: list[tuple[str, str]], fewest: int = 1) -> Iterable[str]:
    for x, y in axes:
        curves = [group.curve(x, y) for group in groups]
        if any(curve and len(curve.x) >= fewest for curve in curves):
            yield _figure(f"{y} by {x.replace('step', 'frames')}", charts.lines(curves))


def _errors_in_training(groups: list[Group]) -> Iterable[str]:
    for name, first in (("value_error", 0), ("reward_error", 1)):
        curves: list[Curve | None] = []
        for group in groups:
            logged = [[row[name] for row in run.rows if row.get(name)] for run in group.runs]
            last = np.array([np.mean(each[-10:], 0) for each in logged if each])
            widths = np.array([interval(at) or 0 for at in last.T.tolist()]) if last.size else None
            depths = first + np.arange(last.shape[-1])
            curves.append(None if widths is None else Curve(depths, last.mean(0), widths))
        if deepest := max((curve.x[-1] for curve in curves if curve), default=0):
            chart = charts.lines(curves, [str(depth) for depth in range(deepest + 1)])
            yield _figure(f"{name} on replay by depth, in reward units", chart)


def _checkups(groups: list[Group], checkups: list[Checkup | None], max_steps: int) -> Iterable[str]:
    for number, (group, checkup) in enumerate(zip(groups, checkups, strict=False)):
        yield f"<h3>{_label(number, group)}</h3>"
        if checkup is None:
            yield "<p>Its model cannot be tested. <code>muzero eval</code> says why.</p>"
            continue
        scores = list(checkup.scores.values())
        yield (
            f"<p>Its first agent plays {len(scores[0].returns)} fresh episodes of at most "
            f"{max_steps:,} steps. The model follows the same moves from one observation. Real "
            "figures run across and predicted ones up; a real value is the discounted return.</p>"
        )
        for name, depths, first in (("value", checkup.values, 0), ("reward", checkup.rewards, 1)):
            both = np.concatenate(depths, 1)
            for depth, pairs in enumerate(depths, first):
                if pairs.size:
                    error = cell(float(np.abs(pairs[0] - pairs[1]).mean()))
                    chart = charts.scatter(pairs, (both.min(), both.max()), number)
                    yield _figure(f"{name} {depth}: off by {error}", chart)
            yield "<br>"
        means, errors = np.array([(each.mean, each.stderr) for each in scores]).T
        curves = [None] * number + [Curve(np.arange(len(scores)), means, errors)]
        capped = sum(each.capped for each in scores)
        yield _figure(
            "score by simulations, ± standard error",
            charts.lines(curves, list(map(str, checkup.scores))),
        )
        yield f"<p>{capped} of those episodes were cut off.</p>" * bool(capped)
    if checkups:
        yield "<p>In a game for two, a score is against the agent's own bare policy.</p>"
    if len(checkups) < len(groups):
        yield f"<p>{len(checkups)} of {len(groups)} models are tested: see --checks.</p>"


def _differences(groups: list[Group]) -> str:
    each = [group.runs[0].settings for group in groups]
    rows = []
    for key in dict.fromkeys(key for settings in each for key in settings if key != "seed"):
        values = [json.dumps(x[key], ensure_ascii=False) if key in x else "" for x in each]
        if len(set(values)) > 1:
            rows.append(list(map(escape, [key, *values])))
    heads = ["Setting", *(_label(*pair) for pair in enumerate(groups))]
    return _table(heads, rows) if rows else "<p>None.</p>"


def _label(number: int, group: Group) -> str:
    colour, dash = charts.style_of(number)
    return f'<i style="border-top: 3px {dash} {colour}"></i>{escape(group.name)}'


def _figure(caption: str, chart: str) -> str:
    return f"<figure>{chart}<figcaption>{escape(caption.replace('_', ' '))}</figcaption></figure>"


def _table(heads: list[str], rows: list[list[str]]) -> str:
    body = "".join(f"<tr><td>{'<td>'.join(row)}" for row in rows)
    return f'<div class="table"><table><tr><th>{"<th>".join(heads)}{body}</table></div>'
