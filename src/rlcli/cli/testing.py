"""What `rlcli test` does."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from rlcli.cli import reports
from rlcli.cli.console import console, errors, tracked
from rlcli.cli.media import Video
from rlcli.cli.picture import compose
from rlcli.settings.play import PlaySettings
from rlcli.training.episodes import Episode
from rlcli.training.trial import Trial


def run_test(
    checkpoint: Path | None, settings: PlaySettings, *, video: Path | None, as_json: bool
) -> None:
    trial = Trial.open(checkpoint, settings)
    recording = Video(video, trial.policy.game.steps_per_second) if video else None
    said = errors if as_json else console
    said.print(reports.heading(trial))
    with closing(_filmed(trial, recording) if recording else trial.episodes()) as playing:
        episodes = list(tracked(playing, "Playing", settings.episodes))
    if as_json:
        print(reports.as_json(trial, episodes))
    else:
        console.print(reports.summary(episodes, each=True))
    said.print(reports.cut_off_note(episodes), end="")
    if video:
        said.print(f"Video: {video}")


def _filmed(trial: Trial, video: Video) -> Generator[Episode]:
    with closing(video), closing(trial.scenes()) as scenes:
        for scene in scenes:
            video.add(compose(scene, trial.policy.game))
            if scene.moment.over:
                yield scene.moment.episode
