"""A saved policy and its episodes, as lines and tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from rlcli import plugins
from rlcli.cli.views.console import console, table
from rlcli.evaluation.baselines import RANDOM
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.match import tally
from rlcli.games.game import Game
from rlcli.rollout.episodes import Episode, Statistic, of_known
from rlcli.settings.fields import number
from rlcli.system.paths import shown


def heading(evaluation: Evaluation) -> Text:
    policy, saved = evaluation.policy, evaluation.saved
    opponent = evaluation.opponent.name if evaluation.opponent else RANDOM
    title = f"{plugins.short(evaluation.name)} on {plugins.short(policy.game.name)}"
    return Text.assemble(
        (f"{title}, step {saved.checkpoint.step:,}" if saved else title, "bold"),
        f"\nCheckpoint: {shown(saved.folder)}" if saved else "",
        f"\nProtocol: {policy.game.protocol}\nPlay: {f'{policy.mode}, ' if saved else ''}",
        length_limit(evaluation.max_steps, policy.game),
        f"\nOpponent: {opponent}, with the sides taken in turn" * policy.game.has_opponents,
    )


def against_baseline(baseline: Evaluation, result: Mapping[str, Any]) -> Text:
    """Say what `paired` found."""
    name = shown(baseline.saved.folder) if baseline.saved else baseline.name
    text = Text(f"The baseline {name} scores {number(result['mean'])} on the same episodes.\n")
    text.append(f"Difference: {number(result['difference'])}", "bold")
    if result["interval"]:
        low, high = result["interval"]
        meaning = "better" if low > 0 else "worse" if high < 0 else "too close to tell"
        meaning = "the same" if low == high == 0 else meaning
        text.append(f" (95% interval {number(low)} to {number(high)}): {meaning}.")
    return text


def sides(game: Game) -> str:
    """Return who plays against whom, as in `a and b against c`."""
    names = game.players.names if game.players else ()
    teams = (
        " and ".join(name for name, own in zip(names, game.sides, strict=True) if own == side)
        for side in sorted(set(game.sides))
    )
    return " against ".join(teams) + ", as a team" * (not game.has_opponents)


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
    if evaluation.policy.game.has_opponents and episodes:
        note.append("Won {wins}, drew {draws}, lost {losses}.\n".format(**tally(episodes)), "bold")
    if timed_out := sum(episode.truncated for episode in episodes) - cut_off:
        note.append(f"{timed_out} of {len(episodes)} episodes reached the game's own time limit.\n")
    if cut_off:
        note.append(
            f"{cut_off} of {len(episodes)} episodes were cut off at {evaluation.max_steps:,} "
            "steps, and count with their score until then. --max-steps sets that length.\n",
            "yellow",
        )
    return note


def print_exported(evaluation: Evaluation, session: Any, checked_steps: int, path: Path) -> None:
    """Print the inputs and outputs of onnxruntime's `session`."""
    ports = table("", "name", "type", "shape")
    for kind, each in {"input": session.get_inputs(), "output": session.get_outputs()}.items():
        for port in each:
            dtype = port.type.removeprefix("tensor(").removesuffix(")")
            dtype = {"float": "float32", "double": "float64"}.get(dtype, dtype)
            ports.add_row(kind, port.name, dtype, f"[{', '.join(map(str, port.shape))}]")
    console.print(*[heading(evaluation)] * bool(evaluation.seeds), ports, sep="\n", soft_wrap=False)
    if evaluation.saved and (source := evaluation.saved.settings.log_source) and source[1]:
        console.print(
            f"The observation is {', '.join(source[1])}; the action {', '.join(source[2])}."
        )
    if any(port.name == "probabilities" for port in session.get_outputs()):
        console.print("Draw each move from `probabilities`: the greedy `action` can be exploited.")
    checked = "steps of play" if evaluation.seeds else "random observations"
    console.print(
        f"Wrote {path} ({decimal(path.stat().st_size)}). "
        f"It chose as the policy did in {checked_steps:,} {checked}."
    )


def _words(name: str) -> str:
    return name.replace("_per_", "/").replace("_", " ")
