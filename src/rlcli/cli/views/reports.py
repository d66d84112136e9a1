"""Episodes as lines and tables."""

from collections.abc import Sequence
from statistics import fmean, pstdev

from rich.table import Table
from rich.text import Text

from rlcli import plugins
from rlcli.cli.views import panel
from rlcli.cli.views.console import number, table
from rlcli.evaluation.evaluation import Evaluation, Scene
from rlcli.games.game import Game
from rlcli.rollout.episodes import Episode, Statistic, of_known


def heading(evaluation: Evaluation) -> Text:
    policy, saved = evaluation.policy, evaluation.saved
    agent, game = plugins.short(saved.settings.agent), plugins.short(policy.game.name)
    return Text.assemble(
        (f"{agent} on {game}, step {saved.checkpoint.step:,}", "bold"),
        f"\nCheckpoint: {saved.folder}\nProtocol: {policy.game.protocol}\n",
        f"Play: {policy.mode}, {length_limit(evaluation.max_steps, policy.game)}",
    )


def length_limit(cap: int, game: Game) -> str:
    if game.max_steps and game.max_steps <= cap:
        return f"up to the game's own limit of {game.max_steps:,} steps"
    return f"cut off at {cap:,} steps"


def figures(episode: Episode) -> dict[str, float | None]:
    per_step = episode.score / episode.length
    return {"steps": episode.length, "reward": episode.score, "reward_per_step": per_step} | dict(
        episode.metrics
    )


def ending(episode: Episode, evaluation: Evaluation) -> str:
    """Return a remark on an episode that did not terminate."""
    if evaluation.is_cut_off(episode):
        return " (cut off)"
    return " (time limit)" if episode.truncated else ""


def episode_line(position: int, episode: Episode, evaluation: Evaluation) -> str:
    parts = (f"{_words(name)} {number(value)}" for name, value in figures(episode).items())
    return f"episode {position}: {', '.join(parts)}{ending(episode, evaluation)}"


def action_line(scene: Scene, game: Game) -> str:
    watched = "".join(f", {name} {value}" for name, value in panel.watched(scene).items())
    return f"step {scene.moment.episode.length}: action {panel.action_name(scene, game)}{watched}"


def step_line(scene: Scene, game: Game) -> str:
    _, decision, reward, episode, *_ = scene.moment
    scores = zip(game.action_names, map(panel.score_text, panel.scores(scene, game)), strict=True)
    return (
        f"{action_line(scene, game)}, reward {number(reward)}, score {number(episode.score)}, "
        f"value {float(decision.value):.3f} ({', '.join(f'{n} {q}' for n, q in scores)})"
    )


def summary(episodes: Sequence[Episode], evaluation: Evaluation, *, each: bool) -> Table:
    """Return the statistics of every figure, after a row for `each` episode if asked."""
    rows = [figures(episode) for episode in episodes]
    result = table("episode" if each else "", *map(_words, rows[0]), numbers=True)
    for position, (episode, row) in enumerate(zip(episodes, rows, strict=True) if each else (), 1):
        label = f"{position}{ending(episode, evaluation)}"
        result.add_row(label, *map(number, row.values()), end_section=position == len(rows))
    statistics: dict[str, Statistic] = {"mean": fmean, "std": pstdev, "min": min, "max": max}
    for label, statistic in statistics.items():
        cells = (number(of_known(statistic, (row[name] for row in rows))) for name in rows[0])
        result.add_row(label, *cells, style="bold" if label == "mean" else None)
    return result


def endings_note(episodes: Sequence[Episode], evaluation: Evaluation) -> Text:
    note, cut_off = Text(end=""), sum(map(evaluation.is_cut_off, episodes))
    if timed_out := sum(episode.truncated for episode in episodes) - cut_off:
        note.append(f"{timed_out} of {len(episodes)} episodes reached the game's own time limit.\n")
    if cut_off:
        note.append(
            f"{cut_off} of {len(episodes)} episodes were cut off at {evaluation.max_steps:,} "
            "steps, and count with their score until then. --max-steps sets that length.\n",
            "yellow",
        )
    return note


def _words(name: str) -> str:
    return name.replace("_per_", "/").replace("_", " ")
