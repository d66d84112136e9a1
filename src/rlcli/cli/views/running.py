"""Shows `rlcli run`: one live table in a terminal, and a line for each change elsewhere."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import filterfalse
from pathlib import Path
from typing import TypeVar, get_args

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from rlcli import plugins
from rlcli.cli.views.console import console, errors, is_live, quoted, table
from rlcli.cli.views.stopping import answering_signals
from rlcli.experiments.schedule import RunStatus, Schedule, State, run_all
from rlcli.experiments.settings import Resources
from rlcli.experiments.worker import WORKER, Cluster, Processes
from rlcli.settings.fields import number
from rlcli.system.devices import visible_gpus
from rlcli.system.paths import shown
from rlcli.system.process import cores
from rlcli.system.signals import stop_on_signal

STYLES = {"running": "cyan", "failed": "bold red", "finished": "green", "interrupted": "yellow"}
ORDER = get_args(State).index
AROUND_ROWS = 7  # lines of the screen that the table's frame and summary take
T = TypeVar("T")


def run_experiment(path: Path, out: Path | None, resources: Resources, *, dry_run: bool) -> int:
    schedule = Schedule.read(path, out, here=resources.ray is None)
    if dry_run:
        _list(schedule)
        return 0
    rooms = [job.room for job in schedule.jobs if not job.has_finished()]
    workers, _ = workers_for(resources, len(rooms), min(rooms, default=1))
    with answering_signals(), stop_on_signal() as stop, schedule.claimed():
        statuses = follow(run_all(schedule.jobs, workers, stop), _screenful, _lines)
    console.print(_table(statuses), _summary(statuses), soft_wrap=False)
    failed = [status for status in statuses if status.state == "failed"]
    for status in failed:
        errors.print(f"\n{status.job.folder} failed:", style="bold red")
        errors.print(status.problem)
    if stop.cause:
        console.print("Give the same command again to go on.")
        return 128 + stop.cause
    if len(failed) < len(statuses):
        for command in ("compare", "plot"):
            console.print(f"  rlcli {command} {quoted(schedule.out)}", style="cyan")
    return 1 if failed else 0


def _list(schedule: Schedule) -> None:
    for job in schedule.jobs:
        plan = "skip" if job.has_finished() else "resume" if job.record() else "train"
        agent, game = map(plugins.short, (job.settings.agent, job.settings.game))
        what = f"{agent} on {game}, {job.settings.total_steps:,} steps"
        console.print(f"{plan:6} {shown(job.folder)}  {what}")
    console.print(f"Runs: {len(schedule.jobs):,}. All their settings are valid.")


def workers_for(
    resources: Resources, runs: int, room: int, worker: str = WORKER
) -> tuple[Processes | Cluster, int]:
    """Return the workers, and how many work at a time. `room` is what memory allows here."""
    if resources.ray is not None:
        cluster = Cluster(resources.ray, resources.cpus or 1, resources.gpus or 0, worker)
        if not cluster.room:
            errors.print("No node has those --cpus and --gpus: the runs wait until one joins.")
        return cluster, max(min(cluster.room, runs), 1)
    count = max(min(resources.jobs or min(cores(), room), runs), 1)
    return Processes(count, visible_gpus(), worker), count


def follow(
    updates: Iterator[T],
    screenful: Callable[[T], RenderableType],
    lines: Callable[[T], Iterable[str]],
) -> T:
    """Show each update's screenful in a terminal, and elsewhere its new lines. Return the last."""
    live, printed = Live(console=console, auto_refresh=False, transient=True), {""}
    with live if is_live else nullcontext():
        for update in updates:
            if is_live:
                live.update(screenful(update), refresh=True)
                continue
            for line in filterfalse(printed.__contains__, lines(update)):
                printed.add(line)
                console.print(line)
    return update


def _lines(statuses: list[RunStatus]) -> Iterable[str]:
    return (f"{state:11} {job.folder}" for job, state, *_ in statuses if state != "waiting")


def _screenful(statuses: list[RunStatus]) -> RenderableType:
    """Return as many rows as fit the screen. If not all do, those under way come first."""
    shown = statuses
    if len(statuses) > (rows := max(console.height - AROUND_ROWS, 1)):
        shown = sorted(statuses, key=lambda each: ORDER(each.state))[:rows]
    return Group(_table(shown), _summary(statuses))


def _table(statuses: Sequence[RunStatus]) -> RenderableType:
    runs = table("run", "seed", "state", "step", "of", "best validation", numbers=True)
    for job, state, step, best, _ in statuses:
        figures = map(number, (step, job.settings.total_steps, best))
        runs.add_row(
            job.label, str(job.settings.seed), Text(state, STYLES.get(state, "")), *figures
        )
    return runs


def _summary(statuses: Sequence[RunStatus]) -> Text:
    counts = Counter(status.state for status in statuses)
    return Text(", ".join(f"{counts[state]:,} {state}" for state in sorted(counts, key=ORDER)))
