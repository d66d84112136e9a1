"""The callback that every run of Synthesis gets."""

from collections.abc import Callable
from pathlib import Path

from rich.console import RenderableType

from rlcli.runs.folder import RESULTS
from rlcli.synthesis import view
from rlcli.synthesis.best import BestFolder
from rlcli.synthesis.search import Search

NOT_EQUIVALENT = "Its circuit is NOT equivalent to the design: do not use it."
NOT_PROVED = "Its circuit is not proved equivalent to the design."


class KeepBestCircuit:
    """Keeps the best circuit so far in the run's folder, and proves it as the run ends.

    A seed's search begins with its environments, so `get_search` is not called before `on_start`.
    """

    def __init__(self, get_search: Callable[[], Search]) -> None:
        self.get_search = get_search
        self.best: BestFolder | None = None

    def on_start(self, run: Path) -> None:
        self.best = BestFolder(self.get_search(), run / RESULTS)

    def on_rollout(self) -> None:
        if self.best:
            self.best.update()

    def __call__(self, epoch: object) -> None:
        self.on_rollout()  # validation may have found a better circuit too

    def on_end(self) -> str | None:
        if not self.best or (proof := self.best.finish()) == "proved":
            return None
        return NOT_EQUIVALENT if proof == "different" else NOT_PROVED

    def status(self) -> str | None:
        return view.status(self.best.search) if self.best else None

    def curve_point(self) -> float | None:
        return self.best.search.best.end.area if self.best else None

    def summary(self) -> RenderableType | None:
        return view.summary(self.best.result, self.best.folder) if self.best else None

    def close(self) -> None:
        if self.best:
            self.best.pool.close()
