"""Draws pictures and scenes in the terminal."""

import time
from collections.abc import Iterable

import numpy as np
from PIL import Image
from rich.color import Color
from rich.columns import Columns
from rich.console import Console
from rich.live import Live
from rich.style import Style
from rich.text import Text

from muzero.errors import printable
from muzero.viz.pictures import Picture
from muzero.viz.recording import Scene

SIZE = (48, 44)  # A character is one pixel wide and two high, so this fits 80 × 24.
BAR = 14


def as_text(picture: Picture) -> Text:
    if isinstance(picture, str):
        return Text(printable(picture))
    scale = min(SIZE[0] / picture.shape[1], SIZE[1] / picture.shape[0])
    scale, blend = (
        (int(scale), Image.Resampling.NEAREST) if scale >= 1 else (scale, Image.Resampling.BOX)
    )
    size = (max(int(picture.shape[1] * scale), 1), max(int(picture.shape[0] * scale) // 2 * 2, 2))
    pixels, text = np.asarray(Image.fromarray(picture).resize(size, blend)).tolist(), Text()
    for upper, lower in zip(pixels[::2], pixels[1::2], strict=True):
        for top, bottom in zip(upper, lower, strict=True):
            text.append("▀", Style(color=Color.from_rgb(*top), bgcolor=Color.from_rgb(*bottom)))
        text.append("\n")
    return text


def show(scenes: Iterable[Scene], seconds_each: float) -> None:
    """Anywhere but in a terminal it only says how the episode ended."""
    console, caption = Console(), ""
    with Live(console=console, auto_refresh=False) as live:
        due = time.monotonic()
        for scene in scenes:
            caption = scene.caption
            if console.is_terminal:
                time.sleep(max(due - time.monotonic(), 0))
                due = time.monotonic() + seconds_each
                live.update(Columns([as_text(scene.picture), _thoughts(scene)]), refresh=True)
    print(caption.capitalize())


def _thoughts(scene: Scene) -> Text:
    text = Text(f"{scene.caption}\nvalue {scene.value:+.3g}\n\n")
    for name, chance, is_played in scene.policy:
        line = f"{printable(name):>6} {'█' * round(BAR * chance):{BAR}} {chance:4.0%}\n"
        text.append(line, "bold" if is_played else "dim")
    return text
