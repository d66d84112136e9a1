"""The figures of a run, for TensorBoard."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

# Buckets that grow by a fifth, out from 0, so that weights of any size have a shape. They are no
# more than that needs, since the writer's checksum is in Python and costs more than a small epoch.
_EDGES = 1e-5 * 1.2 ** np.arange(550)
BINS = np.concatenate([-_EDGES[::-1], [0], _EDGES])


class TensorBoardWriter:
    """Writes each event at once: `SummaryWriter`'s thread dies on a full disk, and a run hangs."""

    def __init__(self, folder: Path, step: int) -> None:
        """TensorBoard hides what an earlier process wrote after `step`."""
        folder.mkdir(exist_ok=True)
        # An absolute path, because the writer takes what comes before a colon for a protocol.
        self.writer = EventsWriter(str(folder.absolute() / "events"))
        self.writer.write_event(Event(step=step + 1, session_log=SessionLog(status="START")))

    def scalars(self, step: int, group: str, values: Mapping[str, float | None]) -> None:
        known = {name: value for name, value in values.items() if value is not None}
        self._write(step, (summary.scalar(f"{group}/{name}", x) for name, x in known.items()))

    def histograms(self, step: int, arrays: Mapping[str, np.ndarray]) -> None:
        self._write(step, (summary.histogram(f"weights/{n}", x, BINS) for n, x in arrays.items()))

    def close(self) -> None:
        with suppress(OSError):  # all is flushed, or a write has already failed and said so
            self.writer.close()

    def _write(self, step: int, summaries: Iterable[Any]) -> None:
        for each in summaries:
            self.writer.write_event(Event(wall_time=time.time(), step=step, summary=each))
        self.writer.flush()
