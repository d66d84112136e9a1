"""Plays episodes for `rlcli display`: in a window or the terminal, and into its files."""

import math
import os
import time
from contextlib import ExitStack, suppress
from itertools import groupby
from pathlib import Path

import numpy as np
import typer
from rich.bar import Bar
from rich.color import Color
from rich.console import Console, Group
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table

from rlcli import plugins
from rlcli.cli.views import reports
from rlcli.cli.views.console import console, errors, print_json
from rlcli.cli.views.picture import (
    Video,
    action_bars,
    action_name,
    compose,
    labels,
    save_picture,
    score_text,
    scores,
    watched,
)
from rlcli.errors import UserError
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.settings import DisplaySettings
from rlcli.games.game import Game
from rlcli.rollout.episodes import Episode, Scene
from rlcli.runs.durable import appending, check_writable
from rlcli.runs.table import Table as CsvTable
from rlcli.settings.fields import number
from rlcli.system.signals import stop_on_signal

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")

import pygame

UNSEEN = {"dummy", "offscreen"}  # the drivers that SDL falls back on where there is no screen
QUIT_KEYS = pygame.K_ESCAPE, pygame.K_q
PANEL_WIDTH, SMALLEST_SIDE = 34, 32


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
    if best_frame:
        if not game.renders:
            raise UserError(f"{game.name} has no picture: it lacks the render mode rgb_array.")
        check_writable(best_frame, (".png", ".jpg", ".jpeg"))
    rows = _open_log(log, game) if log else None
    out.print(reports.heading(evaluation))

    episodes, best_score, best_picture = list[Episode](), -math.inf, None
    with stop_on_signal() as stop, ExitStack() as stack:
        screen = _open_screen(game, out)
        scenes = evaluation.scenes()
        if recording:
            stack.enter_context(recording)
        for part in filter(None, (screen, scenes)):
            stack.callback(part.close)
        due = time.monotonic()
        for scene in scenes:
            episode = scene.episode
            if recording:
                recording.add(compose(scene, game))
            if episode.score > best_score:
                best_score, best_picture = episode.score, scene.picture
            if settings.log_level == "step":
                out.print(_step_line(scene, game))
            elif settings.log_level == "episode" and game.watched:
                out.print(_action_line(scene, game))
            if scene.over:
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
    if best_frame and best_picture is not None:
        save_picture(best_picture, best_frame)

    if as_json:
        print_json(evaluation.report(episodes))
    elif episodes:
        console.print(reports.summary(episodes, evaluation, each=False))
    out.print(reports.endings_note(episodes, evaluation), end="")
    for label, path in {"Video": video, "Log": log, "Best frame": best_frame}.items():
        if path and path.exists():
            out.print(f"{label}: {path}")
    if stop.cause:
        raise typer.Exit(128 + stop.cause)


def _open_log(path: Path, game: Game) -> CsvTable:
    check_writable(path)
    figures = reports.figures(Episode(0, 1, False, dict.fromkeys(game.metric_names, 0)))
    return CsvTable(path, ["episode", *figures, "truncated"])


def _action_line(scene: Scene, game: Game) -> str:
    values = "".join(f", {name} {value}" for name, value in watched(scene).items())
    return f"step {scene.episode.length}: action {action_name(scene, game)}{values}"


def _step_line(scene: Scene, game: Game) -> str:
    _, decision, reward, episode, *_ = scene
    each = zip(game.action_names, map(score_text, scores(scene, game)), strict=True)
    return (
        f"{_action_line(scene, game)}, reward {number(reward)}, score {number(episode.score)}, "
        f"value {float(decision.value):.3f} ({', '.join(f'{n} {q}' for n, q in each)})"
    )


class Window:
    """A pygame window. Closing it, Escape or Q sets `dismissed`."""

    def __init__(self, game: Game) -> None:
        self.game, self.dismissed = game, False
        self.surface: pygame.Surface | None = None

    def show(self, scene: Scene) -> None:
        picture = compose(scene, self.game)
        if self.surface is None:
            pygame.display.set_caption(f"rlcli: {plugins.short(self.game.name)}")
            self.surface = pygame.display.set_mode(picture.size, pygame.SCALED | pygame.RESIZABLE)
        self.surface.blit(pygame.image.frombytes(picture.tobytes(), picture.size, "RGB"))
        pygame.display.flip()
        for event in pygame.event.get((pygame.QUIT, pygame.KEYDOWN)):
            self.dismissed |= event.type == pygame.QUIT or event.key in QUIT_KEYS
        pygame.event.clear(pump=False)

    def close(self) -> None:
        pygame.display.quit()


class Terminal:
    """Draws each scene over the last one. A character is two pixels, one above the other."""

    dismissed = False  # Ctrl-C is the way out

    def __init__(self, game: Game, console: Console) -> None:
        self.game, self.console = game, console
        self.live = Live(
            console=console, auto_refresh=False, transient=True, vertical_overflow="crop"
        )
        self.live.start()

    def show(self, scene: Scene) -> None:
        picture = np.zeros((1, 1, 3), np.uint8) if scene.picture is None else scene.picture
        height, width, _ = picture.shape
        room = min(
            (self.console.width - PANEL_WIDTH - 2) / width, 2 * (self.console.height - 2) / height
        )
        scale = min(room, max(SMALLEST_SIDE / max(height, width), 1))
        columns, rows = max(int(width * scale), 1), max(int(height * scale / 2), 1)
        view = Table.grid(padding=(0, 2))
        view.add_column(width=columns)
        view.add_column(width=PANEL_WIDTH)
        view.add_row(half_blocks(picture, columns, rows), self._panel(scene))
        self.live.update(view, refresh=True)

    def close(self) -> None:
        self.live.stop()

    def _panel(self, scene: Scene) -> Group:
        values = Table.grid(expand=True)
        values.add_column(style="dim")
        values.add_column(justify="right")
        for label, value in labels(scene, self.game).items():
            values.add_row(label, value)
        bars = Table.grid(expand=True, padding=(0, 1))
        bars.add_column()
        bars.add_column(ratio=1)
        bars.add_column(justify="right", width=7)
        for bar in action_bars(scene, self.game):
            drawn = Bar(1, 0, bar.share, color="green" if bar.taken else "blue")
            bars.add_row(bar.name, drawn, bar.score, style="bold green" if bar.taken else None)
        return Group(values, "", bars)


def half_blocks(picture: np.ndarray, columns: int, rows: int) -> Segments:
    pixels = shrunk(picture, columns, 2 * rows).tolist()
    segments = []
    for upper, lower in zip(pixels[::2], pixels[1::2], strict=True):
        for (above, below), run in groupby(zip(upper, lower, strict=True)):
            style = Style.from_color(Color.from_rgb(*above), Color.from_rgb(*below))
            segments.append(Segment("▀" * len(list(run)), style))
        segments.append(Segment.line())
    return Segments(segments)


def shrunk(picture: np.ndarray, width: int, height: int) -> np.ndarray:
    """Shrink a picture, keeping the brightest pixel of each block or, on white, the darkest.

    A mean would lose the ball.
    """
    extreme = np.minimum if picture[::8, ::8].mean() > 160 else np.maximum
    for axis, size in enumerate((height, width)):
        starts = np.arange(size) * picture.shape[axis] // size
        picture = extreme.reduceat(picture, starts, axis=axis)
    return picture


def _open_screen(game: Game, out: Console) -> Window | Terminal | None:
    with suppress(pygame.error):
        pygame.display.init()
        if pygame.display.get_driver() not in UNSEEN:
            return Window(game)
    return Terminal(game, out) if out.is_terminal and not out.is_dumb_terminal else None
