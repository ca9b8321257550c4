"""Draws scenes as a GIF: the picture, and beside it the policy and the value so far."""

import io
from collections.abc import Iterable
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from muzero.viz.pictures import Picture
from muzero.viz.recording import MOST_MOVES, Scene

SIDE, PANEL, MARGIN, LINE = 320, 220, 16, 20
PAPER, INK, ACCENT, FAINT, WOOD = "white", "#222222", "#0072b2", "#c3ccd4", "#e3bd7a"
STONES = {"X": INK, "O": PAPER}
SECONDS_AT_THE_END = 2


def as_gif(scenes: Iterable[Scene], seconds_each: float) -> bytes:
    frames, values = [], []
    for scene in scenes:
        values.append(scene.value)
        frame = Image.new("RGB", (SIDE + PANEL, SIDE), PAPER)
        picture = _drawn(scene.picture)
        frame.paste(picture, ((SIDE - picture.width) // 2, (SIDE - picture.height) // 2))
        _draw_thoughts(ImageDraw.Draw(frame), scene, values)
        frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
    durations = [1000 * seconds_each] * (len(frames) - 1) + [1000 * SECONDS_AT_THE_END]
    file = io.BytesIO()
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return file.getvalue()


def _drawn(picture: Picture) -> Image.Image:
    if not isinstance(picture, str):
        scale = SIDE / max(picture.shape[:2])
        size = (max(int(picture.shape[1] * scale), 1), max(int(picture.shape[0] * scale), 1))
        blend = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX
        return Image.fromarray(picture).resize(size, blend)
    # A character is half as wide as it is high, and X and O are stones.
    lines, image = picture.splitlines() or [""], Image.new("RGB", (SIDE, SIDE), WOOD)
    columns, draw = max(map(len, lines)), ImageDraw.Draw(image)
    step = min(SIDE / (max(len(lines), columns / 2) + 1), 3 * LINE)
    for row, line in enumerate(lines):
        for column, letter in enumerate(line):
            x = SIDE / 2 + step * (column - (columns - 1) / 2) / 2
            y = SIDE / 2 + step * (row - (len(lines) - 1) / 2)
            if letter in STONES:
                draw.circle((x, y), 0.46 * step, STONES[letter], INK)
            elif letter != " ":
                draw.text((x, y), letter, INK, _font(int(0.6 * step) + 1), "mm")
    return image


def _draw_thoughts(draw: ImageDraw.ImageDraw, scene: Scene, values: list[float]) -> None:
    left, right, font = SIDE + MARGIN, SIDE + PANEL - MARGIN, _font(14)
    draw.text((left, MARGIN), scene.caption, INK, font)
    for number, (name, chance, is_played) in enumerate(scene.policy):
        y, start = MARGIN + (number + 2) * LINE, left + 50
        draw.text((start - 6, y), name, INK, font, "rm")
        end = start + chance * (right - start - 40)
        draw.rectangle((start, y - 6, end, y + 6), ACCENT if is_played else FAINT)
        draw.text((right, y), f"{chance:.0%}", INK, font, "rm")
    top, bottom = MARGIN + (MOST_MOVES + 3.2) * LINE, SIDE - MARGIN
    draw.text((left, top - LINE), f"value {scene.value:+.3g}", INK, font)
    low, high = min(*values, 0), max(*values, 1e-9)
    heights = np.interp([0, *values], (low, high), (bottom, top)).tolist()
    draw.line((left, heights[0], right, heights[0]), FAINT)
    draw.line(list(zip(np.linspace(left, right, len(values)), heights[1:], strict=True)), ACCENT, 2)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
