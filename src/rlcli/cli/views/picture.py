"""The game and its panel as one picture, for the window and for videos."""

import math
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rlcli.cli.views import panel
from rlcli.evaluation.evaluation import Scene
from rlcli.games.game import Game

HEIGHT, PANEL_WIDTH, MARGIN, LINE = 420, 280, 16, 22
BACKGROUND, TEXT, FAINT, BAR, TAKEN = "#14171c", "#f0f2f5", "#98a1ae", "#3f4c61", "#45c98a"


def enlarged(picture: np.ndarray) -> Image.Image:
    """Resize to a fixed height and an even width, as encoders need. Small pixels stay sharp."""
    height, width, *_ = picture.shape
    size = (2 * math.ceil(min(width * HEIGHT / height, 3 * HEIGHT) / 2), HEIGHT)
    method = Image.Resampling.NEAREST if 2 * height <= HEIGHT else Image.Resampling.BILINEAR
    return Image.fromarray(picture).convert("RGB").resize(size, method)


def compose(scene: Scene, game: Game) -> Image.Image:
    picture = Image.new("RGB", (0, 0)) if scene.picture is None else enlarged(scene.picture)
    canvas = Image.new("RGB", (picture.width + PANEL_WIDTH, HEIGHT), BACKGROUND)
    canvas.paste(picture)
    draw = ImageDraw.Draw(canvas)
    left, right, y = picture.width + MARGIN, canvas.width - MARGIN, MARGIN + LINE // 2

    for label, value in panel.facts(scene, game).items():
        draw.text((left, y), label, FAINT, _font(15), anchor="lm")
        draw.text((right, y), value, TEXT, _font(15), anchor="rm")
        y += LINE

    bars = panel.bars(scene, game)
    y += LINE // 2
    line = min(LINE + 6, (HEIGHT - y) // len(bars))
    font, bar_left, bar_width = _font(min(12, line - 2)), left + 104, right - left - 160
    for bar in bars:
        draw.text((left, y), bar.name, TAKEN if bar.taken else FAINT, font, anchor="lm")
        corners = (bar_left, y - line // 3, bar_left + round(bar_width * bar.share), y + line // 3)
        draw.rectangle(corners, TAKEN if bar.taken else BAR)
        draw.text((right, y), bar.score, TEXT, font, anchor="rm")
        y += line
    return canvas


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
