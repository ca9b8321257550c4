"""One episode, move by move, as it is shown."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from muzero.viz.pictures import Narrator, Picture, first
from muzero.viz.recording import Moment

MOST_MOVES = 7


class Scene(NamedTuple):
    picture: Picture
    caption: str
    value: float
    policy: list[tuple[str, float, bool]]  # The likeliest moves: name, chance, whether played.


def scenes(moments: Iterable[Moment], narrator: Narrator, players: int) -> Iterator[Scene]:
    """A return, and in a game for two the value, is that of whoever moved first."""
    score, side = 0.0, 1
    for number, moment in enumerate(moments):
        seen, (action, policy, value) = moment.seen, first(moment.decision)
        score += side * float(seen.reward[0])
        side *= -1 if seen.discount[0] < 0 else 1
        names = narrator.names(seen, moment.states) if moment.playing[0] else {}
        shown = sorted(names, key=lambda each: (each != action, -policy[each]))[:MOST_MOVES]
        caption = f"move {number:,}, return {score:g}"
        if players == 2:
            results = ["a draw", "the first player wins", "the second player wins"]
            ending = results[(score > 0) - (score < 0)]
            caption = f"move {number:,}" if moment.playing[0] else ending
        yield Scene(
            narrator.picture(seen, moment.states, moment.screen),
            caption,
            side * float(value) * bool(seen.discount[0] or moment.playing[0]),
            [(names[each], float(policy[each]), each == action) for each in sorted(shown)],
        )
