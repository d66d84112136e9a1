"""The figures of a run, for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tensorboardX import SummaryWriter


class Board:
    def __init__(self, folder: Path, step: int) -> None:
        """TensorBoard hides what an earlier process wrote after `step`."""
        # An absolute path, because the writer takes what comes before a colon for a protocol.
        self.writer = SummaryWriter(str(folder.absolute()), flush_secs=5, purge_step=step + 1)

    def scalars(self, step: int, group: str, values: Mapping[str, float | None]) -> None:
        for name, value in values.items():
            if value is not None:
                self.writer.add_scalar(f"{group}/{name}", value, step)

    def histograms(self, step: int, arrays: Mapping[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            self.writer.add_histogram(f"weights/{name}", array, step)

    def close(self) -> None:
        self.writer.close()
