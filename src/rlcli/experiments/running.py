"""Handing an experiment's runs to workers, and following their status."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from threading import Event
from typing import Any, Literal, NamedTuple, Protocol, Self

from rlcli.experiments.schedule import Job

POLL_SECONDS = 0.25
State = Literal["running", "failed", "waiting", "interrupted", "finished", "skipped"]


class Workers(Protocol):
    def submit(self, run: Path, named: Mapping[str, Any]) -> Future[None]:
        """Resume the run to its end, with the parts and callbacks that are `named`."""

    def close(self) -> None:
        """Make the runs that are under way save and stop."""


class RunStatus(NamedTuple):
    job: Job
    state: State
    step: int
    best: float | None
    problem: str = ""

    @classmethod
    def of(cls, job: Job, state: State, problem: str = "") -> Self:
        """Read the run's record. A finished run with a `problem` there counts as failed."""
        record = job.record()
        if state in ("finished", "skipped") and record.get("problem"):
            state, problem = "failed", str(record["problem"])
        return cls(job, state, record.get("step", 0), record.get("best_validation_reward"), problem)


def run_all(jobs: Sequence[Job], workers: Workers, stop: Event) -> Iterator[list[RunStatus]]:
    """Yield every run's status, again and again, until all have ended or `stop` is set."""
    statuses = [RunStatus.of(job, "skipped" if job.has_finished() else "waiting") for job in jobs]
    before = {n: job.record() for n, job in enumerate(jobs) if statuses[n].state == "waiting"}
    with closing(workers):
        futures = {n: workers.submit(jobs[n].folder, jobs[n].named) for n in before}
        while futures and not stop.is_set():
            yield statuses
            stop.wait(POLL_SECONDS)
            for n, future in list(futures.items()):
                if future.done():
                    statuses[n] = _ended(jobs[n], futures.pop(n).exception())
                elif future.running() or jobs[n].record() != before[n]:
                    statuses[n] = RunStatus.of(jobs[n], "running")
    for n in futures:
        if statuses[n].state == "running":
            statuses[n] = RunStatus.of(
                jobs[n], "finished" if jobs[n].has_finished() else "interrupted"
            )
    yield statuses


def _ended(job: Job, error: BaseException | None) -> RunStatus:
    if error is None:
        return RunStatus.of(job, "finished")
    return RunStatus.of(job, "failed", problem_of(error))


def problem_of(error: BaseException) -> str:
    """Return the message of a worker's error, which Ray wraps in one of its own."""
    return str(getattr(error, "cause", error))
