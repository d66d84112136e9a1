"""Hands an experiment's runs to workers, and tells how they stand."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from threading import Event
from typing import Literal, NamedTuple, Protocol

from rlcli.experiments.schedule import Job
from rlcli.runs.folder import BEST_CIRCUIT
from rlcli.synthesis.best import is_wrong

LOOK_SECONDS = 0.25
State = Literal["running", "failed", "waiting", "interrupted", "finished", "skipped"]


class Workers(Protocol):
    def submit(self, run: Path) -> Future[None]:
        """Resume the run to its end."""

    def close(self) -> None:
        """Runs that are under way save and stop."""


class Standing(NamedTuple):
    job: Job
    state: State
    step: int
    best: float | None
    fault: str = ""

    @classmethod
    def of(cls, job: Job, state: State, fault: str = "") -> "Standing":
        record = job.record()
        if state in ("finished", "skipped") and is_wrong(job.folder / BEST_CIRCUIT):
            state, fault = "failed", "Its circuit is NOT equivalent to the design: do not use it."
        return cls(job, state, record.get("step", 0), record.get("best_validation_reward"), fault)


def run_all(jobs: Sequence[Job], workers: Workers, stop: Event) -> Iterator[list[Standing]]:
    """Yield the standings, again and again, until every run has ended or `stop` is set."""
    standings = [Standing.of(job, "skipped" if job.has_finished() else "waiting") for job in jobs]
    before = {n: job.record() for n, job in enumerate(jobs) if standings[n].state == "waiting"}
    with closing(workers):
        futures = {n: workers.submit(jobs[n].folder) for n in before}
        while futures and not stop.is_set():
            yield standings
            stop.wait(LOOK_SECONDS)
            for n, future in list(futures.items()):
                if future.done():
                    standings[n] = _ended(jobs[n], futures.pop(n).exception())
                elif future.running() or jobs[n].record() != before[n]:
                    standings[n] = Standing.of(jobs[n], "running")
    for n in futures:
        if standings[n].state == "running":
            standings[n] = Standing.of(
                jobs[n], "finished" if jobs[n].has_finished() else "interrupted"
            )
    yield standings


def _ended(job: Job, error: BaseException | None) -> Standing:
    if error is None:
        return Standing.of(job, "finished")
    return Standing.of(job, "failed", str(getattr(error, "cause", error)))  # Ray wraps it
