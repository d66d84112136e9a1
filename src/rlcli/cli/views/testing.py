"""What `rlcli test` prints, and its progress bar."""

import signal
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn

import typer
from rich.progress import MofNCompleteColumn, Progress

from rlcli.cli.views import reports
from rlcli.cli.views.console import console, errors, print_json
from rlcli.cli.views.picture import Video, compose
from rlcli.evaluation.evaluation import Evaluation, paired
from rlcli.rollout.episodes import Episode
from rlcli.system.process import STOP_SIGNALS


def run_test(
    evaluation: Evaluation,
    baseline: Evaluation | None,
    *,
    video: Path | None,
    dataset: str | None,
    as_json: bool,
) -> None:
    recording = Video(video, evaluation.policy.game.steps_per_second) if video else None
    out = errors if as_json else console
    out.print(reports.heading(evaluation))
    theirs = episodes_with_bar(baseline) if baseline else []  # first: its fault leaves no file
    if dataset is not None:
        from rlcli.export.minari_dataset import record

        with _leaving_no_draft(), episode_bar(len(evaluation.seeds)) as advance:
            episodes = record(evaluation, dataset, advance)
        if recording:
            _film(evaluation, recording)
    else:
        episodes = _film(evaluation, recording) if recording else episodes_with_bar(evaluation)
    against = {"baseline": paired(episodes, theirs)} if baseline else {}
    if as_json:
        print_json(evaluation.report(episodes) | against)
    else:
        console.print(reports.summary(episodes, evaluation, each=True))
    out.print(reports.endings_note(episodes, evaluation), end="")
    if baseline:
        out.print(reports.against_baseline(baseline, against["baseline"]))
    if video:
        out.print(f"Video: {video}")
    if dataset:
        out.print(f'Data set: minari.load_dataset("{dataset}")')


def episodes_with_bar(evaluation: Evaluation) -> list[Episode]:
    """Play the episodes, with a progress bar on standard error if that is a terminal."""
    with episode_bar(len(evaluation.seeds)) as advance:
        return evaluation.episodes(advance)


def _film(evaluation: Evaluation, video: Video) -> list[Episode]:
    episodes, scenes = [], evaluation.scenes()
    with _leaving_no_draft(), episode_bar(len(evaluation.seeds)) as advance, video, closing(scenes):
        for scene in scenes:
            video.add(compose(scene, evaluation.policy.game))
            if scene.over:
                episodes.append(scene.episode)
                advance()
    return episodes


class _Signalled(BaseException):
    """Like KeyboardInterrupt, it passes through a game's code without being taken for its fault."""


@contextmanager
def _leaving_no_draft() -> Iterator[None]:
    """Turn each signal that would kill the process into an exit, on which drafts are removed."""

    def unwind(number: int, _: object) -> NoReturn:
        raise _Signalled(number)

    deadly = [number for number in STOP_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    for number in deadly:
        signal.signal(number, unwind)
    try:
        yield
    except _Signalled as signalled:
        raise typer.Exit(128 + signalled.args[0]) from None
    finally:
        for number in deadly:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def episode_bar(episodes: int) -> Iterator[Callable[[], None]]:
    """Yield the function that counts an episode. Any thread may call it."""
    activity, bar, _, time_left = Progress.get_default_columns()
    with Progress(
        *(activity, bar, MofNCompleteColumn(), time_left),
        console=errors,
        transient=True,
        refresh_per_second=2,
        disable=not errors.is_terminal,
    ) as progress:
        yield partial(progress.advance, progress.add_task("Playing", total=episodes))
