"""Videos and pictures. Each checks its file when it is made, and writes nothing before a frame."""

import math
import os
import subprocess
from collections.abc import Collection
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageOps

from rlcli.cli.views.picture import enlarged
from rlcli.errors import UserError, file_access, writing
from rlcli.evaluation.evaluation import Scene

# A palette for each frame lets a GIF be streamed; one for all would hold every frame in memory.
PALETTES = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
ENCODERS = {
    ".mp4": ["-vcodec", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p"],
    ".gif": ["-vf", PALETTES],
}
FASTEST = {".mp4": 1000, ".gif": 50}  # frames a second; viewers slow a faster GIF right down


def check_writable(path: Path, suffixes: Collection[str] = ()) -> None:
    """Raise `UserError` unless a file can be written there, with one of the `suffixes` if any."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise UserError(
            f"Cannot tell the format of {path}.\nEnd its name with {' or '.join(suffixes)}."
        )
    with file_access(f"write {path}"):
        if path.is_dir():
            raise UserError(f"{path} is a folder.\nName a file.")
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if (nearest != path and not nearest.is_dir()) or not os.access(nearest, os.W_OK):
            raise UserError(f"Cannot write {path}: {nearest} is read-only, or is not a folder.")


class Video:
    """An .mp4 or a .gif, streamed to ffmpeg frame by frame."""

    def __init__(self, path: Path, fps: float) -> None:
        check_writable(path, ENCODERS)
        self.path, self.format = path, path.suffix.lower()
        self.fps = min(fps, FASTEST[self.format])
        self.ffmpeg: subprocess.Popen[bytes] | None = None

    def add(self, frame: Image.Image) -> None:
        with file_access(f"write {self.path}"):
            if not self.ffmpeg:
                self.size, self.ffmpeg = frame.size, self._start(*frame.size)
            assert self.ffmpeg.stdin
            # A game's picture may change its shape, and a video cannot.
            self.ffmpeg.stdin.write(ImageOps.pad(frame, self.size).tobytes())

    def close(self) -> None:
        if self.ffmpeg:
            _, complaint = self.ffmpeg.communicate()
            if self.ffmpeg.returncode:
                raise UserError(f"Cannot write {self.path}:\n{complaint.decode().strip()}")

    def _start(self, width: int, height: int) -> subprocess.Popen[bytes]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self.fps} -i -".split()
        target = [*ENCODERS[self.format], "-y", f"file:{self.path}"]
        return subprocess.Popen(
            [imageio_ffmpeg.get_ffmpeg_exe(), "-loglevel", "error", "-xerror", *source, *target],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C must not reach it before the file is finished
        )


class BestFrame:
    """The picture at which the highest score of any episode was first reached."""

    def __init__(self, path: Path) -> None:
        check_writable(path, (".png", ".jpg", ".jpeg"))
        self.path, self.score = path, -math.inf
        self.picture: np.ndarray | None = None

    def add(self, scene: Scene) -> None:
        if scene.moment.episode.score > self.score:
            self.score, self.picture = scene.moment.episode.score, scene.picture

    def close(self) -> None:
        if self.picture is not None:
            with writing(self.path):
                enlarged(self.picture).save(self.path)
