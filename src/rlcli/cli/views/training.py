"""Shows training: a live view in a terminal, plain lines anywhere else."""

import math
from collections import deque
from collections.abc import Generator, Mapping
from contextlib import closing, nullcontext
from statistics import fmean
from time import perf_counter
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlcli.cli import circuits
from rlcli.cli.views import training_lines as lines
from rlcli.cli.views.console import console, duration, is_live, number
from rlcli.cli.views.curve import curve
from rlcli.evaluation.episodes import of_known
from rlcli.runs import folder
from rlcli.synthesis import Synthesis
from rlcli.synthesis.best import is_wrong
from rlcli.training.events import (
    Epoch,
    Event,
    Finished,
    Progress,
    Proving,
    Ready,
    Started,
    Validating,
)
from rlcli.training.plan import Plan

RECENT_EPISODES = 16
LINE_SECONDS = 30  # without a terminal, the longest silence


def follow(plan: Plan, training: Generator[Mapping[int, Any]]) -> int:
    """Show training to its end, and give the exit code."""
    view, last_line, code = TrainingView(plan), perf_counter(), 0
    live = Live(
        console=console, get_renderable=lambda: view.render(), refresh_per_second=2, transient=True
    )
    with closing(training), live if is_live else nullcontext():
        for events in training:
            view.note(events)
            match event := next(iter(events.values())):
                case Started():
                    view = TrainingView(plan)
                    console.print(lines.opening(plan, events))
                    run = event.folder
                case Ready() if event.step:
                    console.print(lines.resuming(plan, event, folder.record(run)["exact"]))
                case Epoch():
                    console.print(lines.epoch_line(list(events.values())) + view.circuit())
                    last_line = perf_counter()
                case Progress() if not is_live and perf_counter() - last_line > LINE_SECONDS:
                    console.print(f"{view.position()}  {view.scores()}")
                    last_line = perf_counter()
                case Finished():
                    if is_live:
                        console.print(view.curve(), soft_wrap=False)
                    if view.synthesis:
                        console.print(circuits.outcome(event.folder))
                        code |= is_wrong(event.folder / folder.BEST_CIRCUIT)
                    seconds = perf_counter() - view.start
                    console.print(lines.closing(plan, events, view.last, seconds))
    return 128 + event.interrupted_by if event.interrupted_by else code


class TrainingView:
    """Of the seeds that train together, pooled. Rich calls `render` from a thread of its own."""

    def __init__(self, plan: Plan) -> None:
        self.settings = plan.settings
        self.synthesis = plan.game if isinstance(plan.game, Synthesis) else None
        self.start, self.step, self.activity = perf_counter(), 0, "starting"
        self.episode_scores: list[float] = []
        self.areas: list[float] = []
        self.marks: deque[tuple[float, int]] = deque(maxlen=2)  # when, and at what step
        self.rate: float | None = None
        self.earlier_episodes = 0
        self.validation_seconds = 0.0
        self.best: dict[int, float | None] = {}
        self.last: dict[int, Epoch] = {}

    def note(self, events: Mapping[int, Event]) -> None:
        for seed, event in events.items():
            match event:
                case Ready():
                    self.step, self.best[seed] = max(self.step, event.step), event.best_score
                    self.earlier_episodes += event.episodes
                    self.start = perf_counter() - event.seconds
                case Progress():
                    self.step, self.activity = event.step, "training"
                    self.episode_scores += [episode.score for _, episode in event.episodes]
                    if self.synthesis and event.episodes:
                        self.areas.append(self.synthesis.search.best.end.area)
                    self._measure_rate()
                case Validating():
                    self.activity, self.validation_seconds = "validating", 0
                    self.marks.clear()
                case Proving():
                    self.activity = "proving"
                case Epoch():
                    self.last[seed] = event
                    if event.best and event.validation:
                        self.best[seed] = event.validation.score
                    self.validation_seconds += event.validation.seconds if event.validation else 0

    def position(self) -> str:
        total = self.settings.total_steps
        text = f"step {self.step:,} of {total:,}"
        if self.rate:
            per_step = 1 / self.rate + self.validation_seconds / self.settings.epoch_steps
            left = min((total - self.step) * per_step, self._seconds_left())
            text += f"  {self.rate:,.0f} steps/s  {duration(left)} left"
        return text

    def scores(self) -> str:
        recent = self.episode_scores[-RECENT_EPISODES:]
        return (
            f"episodes {self.earlier_episodes + len(self.episode_scores):,}  "
            f"recent score {number(fmean(recent) if recent else None)}  "
            f"best validation {number(of_known(fmean, list(self.best.values())))}{self.circuit()}"
        )

    def circuit(self) -> str:
        return f"  {circuits.best_so_far(self.synthesis)}" if self.synthesis else ""

    def curve(self) -> RenderableType:
        return curve((self.areas or self.episode_scores)[:], width=min(console.width, 80) - 10)

    def render(self) -> RenderableType:
        bar = Table.grid(padding=(0, 1))
        width = min(console.width, 80) - 18
        done = self.step / self.settings.total_steps
        if self.settings.max_seconds:
            done = max(done, 1 - self._seconds_left() / self.settings.max_seconds)
        bar.add_row(ProgressBar(1, done, width=width), f"{done:.0%}", Text(self.activity, "dim"))
        return Group("", bar, Text(self.position()), Text(self.scores()), self.curve())

    def _seconds_left(self) -> float:
        return max(self.start + (self.settings.max_seconds or math.inf) - perf_counter(), 0)

    def _measure_rate(self) -> None:
        """Over the last few seconds: the warm-up and compiling say nothing of what is to come."""
        now = perf_counter()
        if not self.marks or now - self.marks[-1][0] > 3:
            self.marks.append((now, self.step))
        since, step = self.marks[0]
        if now - since > 1:
            self.rate = (self.step - step) / (now - since)
