"""A moment of play: the panel beside the game, and both as a picture, a video or a file.

A file is checked before play begins, and is written whole or not at all.
"""

import math
import subprocess
import textwrap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from rlcli.games.game import Game
from rlcli.rollout.episodes import Scene
from rlcli.runs.durable import check_writable, saving
from rlcli.settings.fields import number
from rlcli.spaces.actions import BoxActions

MOST_BARS = 18
HEIGHT, PANEL_WIDTH, MARGIN, LINE = 420, 280, 16, 22
BACKGROUND, TEXT, FAINT, BAR, TAKEN = "#14171c", "#f0f2f5", "#98a1ae", "#3f4c61", "#45c98a"
# A palette for each frame lets a GIF be streamed; one for all would hold every frame in memory.
PALETTES = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
ENCODERS = {
    ".mp4": ["-vcodec", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p"],
    ".gif": ["-vf", PALETTES],
}
FASTEST = {".mp4": 1000, ".gif": 50}  # frames a second; viewers slow a faster GIF right down


class Bar(NamedTuple):
    """An action's bar.

    `share` places a score between this step's lowest and highest, or a mean in its range.
    """

    name: str
    score: str
    share: float
    taken: bool


def action_name(scene: Scene, game: Game) -> str:
    action, actions = np.asarray(scene.decision.action), game.spec.actions
    if not action.ndim:
        return game.action_names[action]
    form = ".2f" if actions.continuous else "d"
    return " ".join(format(value, form) for value in actions.to_env(action).ravel().tolist())


def scores(scene: Scene, game: Game) -> np.ndarray:
    """Return each action's value or probability, or each continuous one's mean in its own units."""
    found, actions = np.asarray(scene.decision.scores), game.spec.actions
    return actions.to_env(found).ravel() if actions.continuous else found


def score_text(score: float) -> str:
    """A forbidden action has no value."""
    return "-" if score == -np.inf else f"{score:.3f}"


def watched(scene: Scene) -> dict[str, str]:
    return {name.replace("_", " "): number(value) for name, value in scene.watched.items()}


def labels(scene: Scene, game: Game) -> dict[str, str]:
    _, decision, reward, episode, *_ = scene
    return {
        "episode": str(scene.number),
        "step": number(episode.length),
        "score": number(episode.score),
        "reward": number(reward),
        "state value": "-" if np.isnan(decision.value) else f"{float(decision.value):.3f}",
        "action": textwrap.shorten(action_name(scene, game), 24, placeholder=" ..."),
        **watched(scene),
    }


def action_bars(scene: Scene, game: Game) -> list[Bar]:
    """Return a bar for each action or, of very many, for those taken and the highest."""
    decision, values = scene.decision, scores(scene, game)
    actions = game.spec.actions
    if isinstance(actions, BoxActions):
        low, high = (x.astype(float).ravel() for x in (actions.space.low, actions.space.high))
        shares, taken = (values - low) / np.where(high > low, high - low, 1), set()
        shown = list(range(len(values)))
    else:
        known, taken = values[values != -np.inf], set(np.ravel(actions.positions(decision.action)))
        shares = np.maximum(values - known.min(), 0) / (np.ptp(known) or 1)
        shown = sorted(range(len(values)), key=lambda a: (a not in taken, -values[a]))
    return [
        Bar(game.action_names[a], score_text(values[a]), 0.05 + 0.95 * float(shares[a]), a in taken)
        for a in sorted(shown[:MOST_BARS])
    ]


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

    for label, value in labels(scene, game).items():
        draw.text((left, y), label, FAINT, _font(15), anchor="lm")
        draw.text((right, y), value, TEXT, _font(15), anchor="rm")
        y += LINE

    bars = action_bars(scene, game)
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


class Video(ExitStack):
    """An .mp4 or a .gif, streamed to ffmpeg. It appears when its `with` ends without an error."""

    def __init__(self, path: Path, fps: float) -> None:
        super().__init__()
        check_writable(path, ENCODERS)
        self.path, self.format = path, path.suffix.lower()
        self.fps = min(fps, FASTEST[self.format])
        self.frames: IO[bytes] | None = None

    def add(self, frame: Image.Image) -> None:
        if not self.frames:
            self.size, self.frames = frame.size, self.enter_context(self._encoding(*frame.size))
        try:
            # A game's picture may change its shape, and a video cannot.
            self.frames.write(ImageOps.pad(frame, self.size).tobytes())
        except OSError:
            self.close()  # which raises with ffmpeg's reason
            raise

    @contextmanager
    def _encoding(self, width: int, height: int) -> Iterator[IO[bytes]]:
        """Yield ffmpeg's input."""
        program = [imageio_ffmpeg.get_ffmpeg_exe(), "-loglevel", "error", "-xerror"]
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self.fps} -i -".split()
        with saving(self.path) as draft:
            ffmpeg = subprocess.Popen(
                [*program, *source, *ENCODERS[self.format], "-y", f"file:{draft}"],
                stdin=subprocess.PIPE,
                stderr=subprocess.PIPE,
                restore_signals=False,  # so a limit on a file's size is an error with a reason
                start_new_session=True,  # Ctrl-C must not reach it before the file is finished
            )
            assert ffmpeg.stdin
            try:
                yield ffmpeg.stdin
            finally:
                _, complaint = ffmpeg.communicate()
            if ffmpeg.returncode or complaint:  # it can fail to close the file, and exit with 0
                lines = complaint.decode(errors="replace").splitlines()
                reason = lines[0].rpartition(": ")[2] if lines else "ffmpeg was killed"
                raise OSError(reason)


def save_picture(picture: np.ndarray, path: Path) -> None:
    content = BytesIO()  # given a file, Pillow does not notice a write that is cut short
    enlarged(picture).save(content, Image.registered_extensions()[path.suffix.lower()])
    with saving(path) as draft:
        draft.write_bytes(content.getvalue())
