"""Plays episodes for `rlcli display`, onto a screen and into its video, log and best frame."""

import json
import time
from contextlib import ExitStack
from pathlib import Path

import typer
from rich.console import Console

from rlcli.cli.views import reports
from rlcli.cli.views.console import console, errors
from rlcli.cli.views.media import BestFrame, Video
from rlcli.cli.views.picture import compose
from rlcli.cli.views.terminal import Terminal
from rlcli.cli.views.window import Window
from rlcli.errors import UserError
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.settings import DisplaySettings
from rlcli.games.game import Game
from rlcli.rollout.episodes import Episode
from rlcli.runs.durable import appending, check_writable
from rlcli.runs.table import Table
from rlcli.system.signals import stop_on_signal


def run_display(
    evaluation: Evaluation,
    settings: DisplaySettings,
    *,
    video: Path | None,
    log: Path | None,
    best_frame: Path | None,
    as_json: bool,
) -> None:
    game, out = evaluation.policy.game, errors if as_json else console
    fps = settings.fps or game.steps_per_second
    recording = Video(video, fps) if video else None
    if best_frame and not game.renders:
        raise UserError(f"{game.name} has no picture: it lacks the render mode rgb_array.")
    best = BestFrame(best_frame) if best_frame else None
    rows = _open_log(log, game) if log else None
    out.print(reports.heading(evaluation))

    episodes: list[Episode] = []
    with stop_on_signal() as stop, ExitStack() as stack:
        screen = _open_screen(game, out)
        scenes = evaluation.scenes()
        if recording:
            stack.enter_context(recording)
        for part in filter(None, (screen, scenes)):
            stack.callback(part.close)
        due = time.monotonic()
        for scene in scenes:
            episode = scene.moment.episode
            if recording:
                recording.add(compose(scene, game))
            if best:
                best.add(scene)
            if settings.log_level == "step":
                out.print(reports.step_line(scene, game))
            elif settings.log_level == "episode" and game.watched:
                out.print(reports.action_line(scene, game))
            if scene.moment.over:
                episodes.append(episode)
                if settings.log_level != "none":
                    out.print(reports.episode_line(scene.number, episode, evaluation))
                if rows:
                    ending = {"truncated": int(episode.truncated)}
                    with appending(rows.path):
                        rows.append([{"episode": scene.number} | reports.figures(episode) | ending])
            if screen:
                due = max(due + 1 / fps, time.monotonic())
                time.sleep(max(due - time.monotonic(), 0))
                screen.show(scene)
            if stop.is_set() or (screen and screen.dismissed):
                out.print(f"Stopped after {len(episodes)} of {settings.episodes} episodes.")
                break
    if best:
        best.save()

    if as_json:
        print(json.dumps(evaluation.report(episodes)))
    elif episodes:
        console.print(reports.summary(episodes, evaluation, each=False))
    out.print(reports.endings_note(episodes, evaluation), end="")
    for label, path in {"Video": video, "Log": log, "Best frame": best_frame}.items():
        if path and path.exists():
            out.print(f"{label}: {path}")
    if stop.cause:
        raise typer.Exit(128 + stop.cause)


def _open_screen(game: Game, out: Console) -> Window | Terminal | None:
    if window := Window.open(game):
        return window
    return Terminal(game, out) if out.is_terminal and not out.is_dumb_terminal else None


def _open_log(path: Path, game: Game) -> Table:
    check_writable(path)
    figures = reports.figures(Episode(0, 1, False, dict.fromkeys(game.metric_names, 0)))
    return Table(path, ["episode", *figures, "truncated"])
