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

from rlcli.cli.views import training_lines as lines
from rlcli.cli.views.console import console, duration, is_live
from rlcli.cli.views.curve import Curve
from rlcli.cli.views.stopping import answering_signals
from rlcli.rollout.episodes import of_known
from rlcli.runs import folder
from rlcli.settings.columns import HELD_OUT_LOSS
from rlcli.settings.common import Settings
from rlcli.settings.fields import number
from rlcli.training.callbacks import Callbacks
from rlcli.training.events import (
    Epoch,
    Event,
    Events,
    Finished,
    Finishing,
    Planned,
    Progress,
    Ready,
    Started,
    Validating,
)

RECENT_EPISODES = 16
LINE_SECONDS = 30  # without a terminal, the longest silence


def follow(training: Generator[Mapping[int, Any]]) -> list[Finished]:
    """Show training to its end. Return how each seed finished."""
    last_line, finished = perf_counter(), list[Finished]()
    view: Any = None
    live = Live(
        console=console,
        get_renderable=lambda: view.render() if view else "",
        refresh_per_second=2,
        transient=True,
    )
    with closing(training), live if is_live else nullcontext():
        for events in training:
            event = next(iter(events.values()))
            if isinstance(event, Started):
                view, config, run = TrainingView(event.config.settings), event.config, event.folder
            view.note(events)
            match event:
                case Started():
                    console.print(lines.opening(events, folder.record(run)))
                case Ready() if event.step:
                    console.print(lines.resuming(config, event, folder.record(run)))
                case Epoch():
                    console.print(
                        lines.epoch_line(config, list(events.values())) + view.ask_status()
                    )
                    last_line = perf_counter()
                case Progress() if not is_live and perf_counter() - last_line > LINE_SECONDS:
                    console.print(f"{view.position()}  {view.scores()}")
                    last_line = perf_counter()
                case Finished():
                    if is_live:
                        console.print(view.draw_curve(), soft_wrap=False)
                    for summary in (s for each in view.callbacks for s in each.summaries()):
                        console.print(summary)
                    seconds = perf_counter() - view.start
                    console.print(lines.closing(config, events, view.last, seconds))
                    finished += events.values()
    return finished


def follow_to_exit(training: Events) -> int:
    with answering_signals():
        return exit_code(follow(training))


def exit_code(finished: list[Finished]) -> int:
    """Return the shell's code for a signal, or 1 if a callback found a problem with a result."""
    if cause := finished[-1].interrupted_by:
        return 128 + cause
    return int(any(folder.record(each.folder).get("problem") for each in finished))


class TrainingView:
    """Pools the seeds that train together. Rich calls `render` from a thread of its own.

    The first seed's callbacks may add words to it, and give the curve other points than scores.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.total = settings, settings.total_steps
        self.start, self.step, self.activity = perf_counter(), 0, "starting"
        # Those of self-play show no progress, and a log's never change.
        self.has_returns = not (settings.has_opponents or settings.is_offline)
        self.episodes, self.recent = 0, list[float]()
        self.curve = Curve()
        self.callbacks: list[Callbacks] = []
        self.status = ""
        self.marks: deque[tuple[float, int]] = deque(maxlen=2)  # when, and at what step
        self.rate: float | None = None
        self.validation_seconds = 0.0
        self.best: dict[int, float | None] = {}
        self.last: dict[int, Epoch] = {}

    def note(self, events: Mapping[int, Event]) -> None:
        for seed, event in events.items():
            match event:
                case Started():
                    self.callbacks.append(event.callbacks)
                    if baseline := folder.record_if_begun(event.folder).get("baseline"):
                        self.curve.baseline = baseline["mean"]
                case Planned():
                    self.total = event.steps
                case Ready():
                    self.step, self.best[seed] = max(self.step, event.step), event.best_score
                    self.episodes += event.episodes
                    self.start = perf_counter() - event.seconds
                case Progress():
                    self.step, self.activity = event.step, "training"
                    if self.has_returns:
                        self._add_scores([episode.score for _, episode in event.episodes])
                    self._measure_rate()
                    self.ask_status()
                case Validating():
                    self.activity, self.validation_seconds = "validating", 0
                    self.marks.clear()
                case Finishing():
                    self.activity = "finishing"
                case Epoch():
                    self.last[seed] = event
                    if event.validation and not self.has_returns:
                        self.curve.add(event.validation.score)
                    if event.best and event.validation:
                        self.best[seed] = event.validation.score
                    self.validation_seconds += event.validation.seconds if event.validation else 0

    def ask_status(self) -> str:
        """Ask the callbacks for their words now, so that Rich's thread never calls one."""
        self.status = self.callbacks[0].status()
        return self.status

    def position(self) -> str:
        total, settings = self.total, self.settings
        may_grow = total < settings.steps_limit and self.step <= settings.decay_start * total
        text = f"{lines.step_word(settings)} {self.step:,}"
        text += f" of {total:,}{' or more' * may_grow}" * (not settings.fit_seconds)
        if self.rate:
            per_step = 1 / self.rate + self.validation_seconds / self.settings.epoch_steps
            left = min((total - self.step) * per_step, self._seconds_left())
            text += f"  {self.rate:,.0f} steps/s  {duration(left)} left"
        return text

    def scores(self) -> str:
        if not self.settings.has_game:
            known = (epoch.row.get(HELD_OUT_LOSS) for epoch in self.last.values())
            return f"held-out loss {number(of_known(fmean, known))}{self.status}"
        recent = (
            f"episodes {self.episodes:,}  recent score {number(of_known(fmean, self.recent))}  "
        )
        best = number(of_known(fmean, list(self.best.values())))
        return f"{recent * self.has_returns}best validation {best}{self.status}"

    def draw_curve(self) -> RenderableType:
        return self.curve.render(
            width=min(console.width, 80) - 10 - 10 * (self.curve.baseline is not None)
        )

    def render(self) -> RenderableType:
        bar = Table.grid(padding=(0, 1))
        width = min(console.width, 80) - 18
        done = self.step / self.total
        if self.settings.max_seconds:
            done = max(done, 1 - self._seconds_left() / self.settings.max_seconds)
        bar.add_row(ProgressBar(1, done, width=width), f"{done:.0%}", Text(self.activity, "dim"))
        return Group("", bar, Text(self.position()), Text(self.scores()), self.draw_curve())

    def _add_scores(self, scores: list[float]) -> None:
        if scores:
            self.episodes += len(scores)
            self.recent = (self.recent + scores)[-RECENT_EPISODES:]
            point = self.callbacks[0].curve_point()
            for each in scores if point is None else [point]:
                self.curve.add(each)

    def _seconds_left(self) -> float:
        return max(self.start + (self.settings.max_seconds or math.inf) - perf_counter(), 0)

    def _measure_rate(self) -> None:
        """Measure over the last few seconds: compiling says nothing of what is to come."""
        now = perf_counter()
        if not self.marks or now - self.marks[-1][0] > 3:
            self.marks.append((now, self.step))
        since, step = self.marks[0]
        if now - since > 1:
            self.rate = (self.step - step) / (now - since)
