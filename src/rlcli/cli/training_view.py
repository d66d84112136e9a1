"""Shows a run: a live view in a terminal, plain lines anywhere else."""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext
from statistics import fmean
from time import perf_counter

import numpy as np
from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlcli.cli.console import console, duration, number, quoted
from rlcli.training.episodes import mean_score
from rlcli.training.events import Epoch, Event, Finished, Progress, Started, Validating
from rlcli.training.plan import Plan
from rlcli.training.policy import Manner

RECENT_EPISODES = 16
CURVE_ROWS, BARS = 5, " ▁▂▃▄▅▆▇█"
LINE_SECONDS = 30  # without a terminal, the longest silence


def follow(plan: Plan, events: Generator[Event]) -> Finished:
    view = TrainingView(plan)
    is_live = console.is_terminal and not console.is_dumb_terminal
    live = Live(console=console, get_renderable=view.render, refresh_per_second=2, transient=True)
    last_line = perf_counter()
    with closing(events), live if is_live else nullcontext():
        for event in events:
            view.note(event)
            match event:
                case Started():
                    console.print(view.opening(event))
                case Epoch():
                    console.print(view.epoch_line(event))
                    last_line = perf_counter()
                case Progress() if not is_live and perf_counter() - last_line > LINE_SECONDS:
                    console.print(f"{view.position()}  {view.scores()}")
                    last_line = perf_counter()
    assert isinstance(event, Finished)
    if is_live:
        console.print(view.curve(), soft_wrap=False)
    console.print(view.closing(event))
    return event


class TrainingView:
    """Events come from the training thread; Rich calls `render` from its own."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.settings = plan, plan.settings
        self.start, self.step, self.activity = perf_counter(), 0, "starting"
        self.episode_scores: list[float] = []
        self.unseen_metrics = set(plan.game.metric_names)
        self.marks: deque[tuple[float, int]] = deque(maxlen=2)  # when, and at what step
        self.rate: float | None = None
        self.best: Epoch | None = None
        self.last: Epoch | None = None

    def note(self, event: Event) -> None:
        match event:
            case Progress():
                self.step, self.activity = event.step, "training"
                self.episode_scores += [episode.score for _, episode in event.episodes]
                for _, episode in event.episodes:
                    self.unseen_metrics -= {k for k, v in episode.metrics.items() if v is not None}
                self._measure_rate()
            case Validating():
                self.activity = "validating"
                self.marks.clear()
            case Epoch():
                self.last, self.best = event, event if event.best else self.best

    def opening(self, event: Started) -> Text:
        settings = self.settings
        cap = min(filter(None, (settings.validation_max_steps, self.plan.game.max_steps)))
        validation = (
            f"{settings.validation_episodes} episodes every {settings.epoch_steps:,} steps, "
            f"{Manner.of(settings)}, cut off at {cap:,} steps"
        )
        return Text.assemble(
            (f"Training {settings.agent} on {settings.game}", "bold"),
            f" for {settings.total_steps:,} steps",
            "" if settings.stop_at is None else f", or until it scores {settings.stop_at:g}",
            f" (preset {settings.preset}, seed {settings.seed}, {self.plan.device.device_kind})\n",
            f"Protocol: {self.plan.game.protocol}\n",
            f"Validation: {validation if settings.validation_episodes else 'off'}\n",
            f"Run: {event.folder}",
        )

    def epoch_line(self, epoch: Epoch) -> Text:
        line = Text(
            f"epoch {epoch.number:>2}  step {epoch.step:>7,}  {duration(epoch.seconds):>5}  "
            f"{epoch.steps_per_second:>5,.0f} steps/s  "
            f"train {number(mean_score(epoch.episodes)):>6}"
        )
        if validation := epoch.validation:
            cut_off = sum(episode.truncated for episode in validation.episodes)
            line.append(f"  validation {number(validation.score):>6}")
            line.append(f" ({cut_off} cut off)" if cut_off else "", "yellow")
            line.append(" best" if epoch.best else "", "green")
        return line

    def closing(self, event: Finished) -> Text:
        validation = self.last.validation if self.last else None
        if event.interrupted_by:
            outcome = "Interrupted, and saved,"
        elif validation and validation.reached:
            outcome = f"Confirmed a score of {self.settings.stop_at:g} or more"
        elif self.settings.stop_at is not None:
            outcome = f"Finished without confirming a score of {self.settings.stop_at:g}"
        else:
            outcome = "Finished"
        elapsed = duration(perf_counter() - self.start)
        text = Text.assemble((f"{outcome} at step {self.step:,}, after {elapsed}.\n", "bold"))
        if self.best and (best := self.best.validation):
            text.append(
                f"Best validation: {number(best.score)} over {len(best.episodes)} episodes, "
                f"at step {self.best.step:,}.\n"
            )
        if self.episode_scores and self.unseen_metrics:
            names = ", ".join(sorted(self.unseen_metrics))
            text.append(f"The game's info never held: {names}.\n", "yellow")
        text.append(f"Run: {event.folder}\nNext:\n")
        for command in ("test", "display"):
            text.append(f"  rlcli {command} --checkpoint {quoted(event.folder)}\n", "cyan")
        text.rstrip()
        return text

    def position(self) -> str:
        total = self.settings.total_steps
        text = f"step {self.step:,} of {total:,}"
        if self.rate:
            left = (total - self.step) / self.rate
            if self.last and self.last.validation:
                left += (
                    self.last.validation.seconds * (total - self.step) / self.settings.epoch_steps
                )
            text += f"  {self.rate:,.0f} steps/s  {duration(left)} left"
        return text

    def scores(self) -> str:
        recent = self.episode_scores[-RECENT_EPISODES:]
        best = self.best.validation.score if self.best and self.best.validation else None
        return (
            f"episodes {len(self.episode_scores):,}  "
            f"recent score {number(fmean(recent) if recent else None)}  "
            f"best validation {number(best)}"
        )

    def curve(self) -> RenderableType:
        return curve(self.episode_scores[:], width=min(console.width, 80) - 10)

    def render(self) -> RenderableType:
        bar = Table.grid(padding=(0, 1))
        width = min(console.width, 80) - 18
        bar.add_row(
            ProgressBar(self.settings.total_steps, self.step, width=width),
            f"{self.step / self.settings.total_steps:.0%}",
            Text(self.activity, "dim"),
        )
        return Group("", bar, Text(self.position()), Text(self.scores()), self.curve())

    def _measure_rate(self) -> None:
        """Over the last few seconds: the warm-up and compiling say nothing of what is to come."""
        now = perf_counter()
        if not self.marks or now - self.marks[-1][0] > 3:
            self.marks.append((now, self.step))
        since, step = self.marks[0]
        if now - since > 1:
            self.rate = (self.step - step) / (now - since)


def curve(scores: Sequence[float], width: int) -> Text:
    """Scores as bars, each the mean of as many episodes as it takes to fit the width."""
    if len(scores) < 2 or width < 2:
        return Text()
    means = np.array([part.mean() for part in np.array_split(scores, min(width, len(scores)))])
    low, high = means.min(), means.max()
    eighths = 1 + np.round((means - low) / (high - low or 1) * (8 * CURVE_ROWS - 1)).astype(int)
    labels = {0: number(low), CURVE_ROWS - 1: number(high)}
    rows = (
        Text.assemble(
            (f"{labels.get(row, ''):>8} ", "dim"),
            ("".join(BARS[height] for height in np.clip(eighths - 8 * row, 0, 8)), "cyan"),
        )
        for row in reversed(range(CURVE_ROWS))
    )
    return Text("\n").join(rows)
