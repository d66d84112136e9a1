"""Videos and pictures. Each checks its file when it is made, and writes it whole or not at all."""

import math
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageOps

from rlcli.cli.views.picture import enlarged
from rlcli.evaluation.evaluation import Scene
from rlcli.runs.durable import check_writable, saving

# A palette for each frame lets a GIF be streamed; one for all would hold every frame in memory.
PALETTES = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
ENCODERS = {
    ".mp4": ["-vcodec", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p"],
    ".gif": ["-vf", PALETTES],
}
FASTEST = {".mp4": 1000, ".gif": 50}  # frames a second; viewers slow a faster GIF right down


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


class BestFrame:
    """The picture at which the highest score of any episode was first reached."""

    def __init__(self, path: Path) -> None:
        check_writable(path, (".png", ".jpg", ".jpeg"))
        self.path, self.score = path, -math.inf
        self.picture: np.ndarray | None = None

    def add(self, scene: Scene) -> None:
        if scene.moment.episode.score > self.score:
            self.score, self.picture = scene.moment.episode.score, scene.picture

    def save(self) -> None:
        if self.picture is not None:
            content = BytesIO()  # given a file, Pillow does not notice a write that is cut short
            kind = Image.registered_extensions()[self.path.suffix.lower()]
            enlarged(self.picture).save(content, kind)
            with saving(self.path) as draft:
                draft.write_bytes(content.getvalue())
