"""The game in a terminal: each character is two pixels, one above the other."""

from itertools import groupby

import numpy as np
from rich.bar import Bar
from rich.color import Color
from rich.console import Console, Group
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table

from rlcli.cli.views import panel
from rlcli.evaluation.evaluation import Scene
from rlcli.games.game import Game

PANEL_WIDTH, SMALLEST_SIDE = 34, 32


class Terminal:
    """Draws each scene over the last one."""

    dismissed = False  # Ctrl-C is the way out

    def __init__(self, game: Game, console: Console) -> None:
        self.game, self.console = game, console
        self.live = Live(
            console=console, auto_refresh=False, transient=True, vertical_overflow="crop"
        )
        self.live.start()

    def show(self, scene: Scene) -> None:
        picture = np.zeros((1, 1, 3), np.uint8) if scene.picture is None else scene.picture
        height, width, _ = picture.shape
        room = min(
            (self.console.width - PANEL_WIDTH - 2) / width, 2 * (self.console.height - 2) / height
        )
        scale = min(room, max(SMALLEST_SIDE / max(height, width), 1))
        columns, rows = max(int(width * scale), 1), max(int(height * scale / 2), 1)
        view = Table.grid(padding=(0, 2))
        view.add_column(width=columns)
        view.add_column(width=PANEL_WIDTH)
        view.add_row(half_blocks(picture, columns, rows), self._panel(scene))
        self.live.update(view, refresh=True)

    def close(self) -> None:
        self.live.stop()

    def _panel(self, scene: Scene) -> Group:
        facts = Table.grid(expand=True)
        facts.add_column(style="dim")
        facts.add_column(justify="right")
        for label, value in panel.facts(scene, self.game).items():
            facts.add_row(label, value)
        bars = Table.grid(expand=True, padding=(0, 1))
        bars.add_column()
        bars.add_column(ratio=1)
        bars.add_column(justify="right", width=7)
        for bar in panel.bars(scene, self.game):
            drawn = Bar(1, 0, bar.share, color="green" if bar.taken else "blue")
            bars.add_row(bar.name, drawn, bar.score, style="bold green" if bar.taken else None)
        return Group(facts, "", bars)


def half_blocks(picture: np.ndarray, columns: int, rows: int) -> Segments:
    pixels = shrunk(picture, columns, 2 * rows).tolist()
    segments = []
    for upper, lower in zip(pixels[::2], pixels[1::2], strict=True):
        for (above, below), run in groupby(zip(upper, lower, strict=True)):
            style = Style.from_color(Color.from_rgb(*above), Color.from_rgb(*below))
            segments.append(Segment("▀" * len(list(run)), style))
        segments.append(Segment.line())
    return Segments(segments)


def shrunk(picture: np.ndarray, width: int, height: int) -> np.ndarray:
    """Shrink a picture, keeping the brightest pixel of each block or, on white, the darkest.

    A mean would lose the ball.
    """
    extreme = np.minimum if picture[::8, ::8].mean() > 160 else np.maximum
    for axis, size in enumerate((height, width)):
        starts = np.arange(size) * picture.shape[axis] // size
        picture = extreme.reduceat(picture, starts, axis=axis)
    return picture
