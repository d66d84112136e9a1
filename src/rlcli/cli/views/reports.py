"""Episodes as lines and tables."""

from collections.abc import Sequence
from statistics import fmean, pstdev

from rich.table import Table
from rich.text import Text

from rlcli import plugins
from rlcli.cli.views import panel
from rlcli.cli.views.console import number, table
from rlcli.evaluation.episodes import Episode, Statistic, of_known
from rlcli.evaluation.evaluation import Evaluation, Scene
from rlcli.games.game import Game


def heading(evaluation: Evaluation) -> Text:
    policy, saved = evaluation.policy, evaluation.saved
    agent, game = plugins.short(saved.settings.agent), plugins.short(policy.game.name)
    return Text.assemble(
        (f"{agent} on {game}, step {saved.checkpoint.step:,}", "bold"),
        f"\nCheckpoint: {saved.folder}\nProtocol: {policy.game.protocol}\n",
        f"Play: {policy.mode}, cut off at {evaluation.max_steps:,} steps",
    )


def figures(episode: Episode) -> dict[str, float | None]:
    per_step = episode.score / episode.length
    return {"steps": episode.length, "reward": episode.score, "reward_per_step": per_step} | dict(
        episode.metrics
    )


def episode_line(position: int, episode: Episode) -> str:
    parts = (f"{_words(name)} {number(value)}" for name, value in figures(episode).items())
    return f"episode {position}: {', '.join(parts)}{' (cut off)' if episode.truncated else ''}"


def action_line(scene: Scene, game: Game) -> str:
    watched = "".join(f", {name} {value}" for name, value in panel.watched(scene).items())
    return f"step {scene.moment.episode.length}: action {panel.action_name(scene, game)}{watched}"


def step_line(scene: Scene, game: Game) -> str:
    _, decision, reward, episode, *_ = scene.moment
    scores = zip(game.action_names, panel.scores(scene, game), strict=True)
    return (
        f"{action_line(scene, game)}, reward {number(reward)}, score {number(episode.score)}, "
        f"value {float(decision.value):.3f} ({', '.join(f'{n} {q:.3f}' for n, q in scores)})"
    )


def summary(episodes: Sequence[Episode], *, each: bool) -> Table:
    """Return the statistics of every figure, after a row for `each` episode if asked."""
    rows = [figures(episode) for episode in episodes]
    result = table("episode" if each else "", *map(_words, rows[0]), numbers=True)
    for position, (episode, row) in enumerate(zip(episodes, rows, strict=True) if each else (), 1):
        label = f"{position} (cut off)" if episode.truncated else str(position)
        result.add_row(label, *map(number, row.values()), end_section=position == len(rows))
    statistics: dict[str, Statistic] = {"mean": fmean, "std": pstdev, "min": min, "max": max}
    for label, statistic in statistics.items():
        cells = (number(of_known(statistic, (row[name] for row in rows))) for name in rows[0])
        result.add_row(label, *cells, style="bold" if label == "mean" else None)
    return result


def cut_off_note(episodes: Sequence[Episode]) -> Text:
    lengths = [episode.length for episode in episodes if episode.truncated]
    where = f" at {lengths[0]:,} steps" if len(set(lengths)) == 1 else ""
    note = (
        f"{len(lengths)} of {len(episodes)} episodes were cut off{where}, "
        "and count with their score until then.\n"
    )
    return Text(note if lengths else "", "yellow", end="")


def _words(name: str) -> str:
    return name.replace("_per_", "/").replace("_", " ")
