"""What `rlcli test` does."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from rlcli.cli.views import reports
from rlcli.cli.views.console import console, errors, tracked
from rlcli.cli.views.media import Video
from rlcli.cli.views.picture import compose
from rlcli.evaluation.episodes import Episode
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.settings import PlaySettings


def run_test(
    checkpoint: Path | None, settings: PlaySettings, *, video: Path | None, as_json: bool
) -> None:
    evaluation = Evaluation.open(checkpoint, settings)
    recording = Video(video, evaluation.policy.game.steps_per_second) if video else None
    said = errors if as_json else console
    said.print(reports.heading(evaluation))
    with closing(_filmed(evaluation, recording) if recording else evaluation.episodes()) as playing:
        episodes = list(tracked(playing, "Playing", settings.episodes))
    if as_json:
        print(reports.as_json(evaluation, episodes))
    else:
        console.print(reports.summary(episodes, each=True))
    said.print(reports.cut_off_note(episodes), end="")
    if video:
        said.print(f"Video: {video}")


def _filmed(evaluation: Evaluation, video: Video) -> Generator[Episode]:
    with closing(video), closing(evaluation.scenes()) as scenes:
        for scene in scenes:
            video.add(compose(scene, evaluation.policy.game))
            if scene.moment.over:
                yield scene.moment.episode
