"""What `compare` finds: each run's final score, statistics over seeds and games, and caveats."""

import csv
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from itertools import combinations
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from rlcli import plugins
from rlcli.analysis.results import Configuration, LoggedRun, part_label
from rlcli.analysis.statistics import (
    ENOUGH_SEEDS,
    Estimate,
    estimate,
    interquartile_mean,
    iqm_over_games,
    median_over_games,
)
from rlcli.errors import UserError
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.settings import PlaySettings
from rlcli.games.lookup import find_game
from rlcli.plugins.trust import UntrustedRun
from rlcli.runs import checkpoints, folder
from rlcli.runs.parts import Parts, check_stored
from rlcli.settings.columns import AGREEMENT, HELD_OUT_LOSS
from rlcli.settings.layers import as_list, underscored

FLAGS = {"agent": "--agent", "game": "--game", "wrappers": "--wrapper", "torso": "--torso"}


class FinalScore(NamedTuple):
    """A run's last policy, on the fresh episodes that `rlcli test` plays."""

    score: float
    step: int
    protocol: str
    mode: str
    threshold: float | None  # the score at which the game counts as solved


class Row(NamedTuple):
    """A configuration's figures. `steps` and `minutes` are medians, to reach the `target`.

    They are None unless most seeds reached it.
    """

    configuration: Configuration
    finals: list[FinalScore]
    mean: Estimate
    iqm: Estimate
    human_scores: list[float]  # each seed's, normalised; none if the game has no human score
    target: float | None = None
    reached: int | None = None
    steps: float | None = None
    minutes: float | None = None

    @property
    def human(self) -> Estimate | None:
        return estimate(self.human_scores) if self.human_scores else None


def final_score(
    run: LoggedRun, play: PlaySettings, overrides: Parts, on_episode: Callable[[], object]
) -> FinalScore:
    evaluation = Evaluation.open(run.last_checkpoint, play, overrides)
    assert evaluation.saved
    policy, game, step = evaluation.policy, evaluation.policy.game, evaluation.saved.checkpoint.step
    score = fmean(episode.score for episode in evaluation.episodes(on_episode))
    return FinalScore(score, step, game.protocol, str(policy.mode), game.reward_threshold)


def row_of(
    configuration: Configuration, finals: Mapping[Path, FinalScore], target: float | None
) -> Row:
    """Return a configuration's row. With no target, take `stop_at` or the game's threshold."""
    own = [finals[run.folder] for run in configuration.runs]
    scores = [final.score for final in own]
    targets = (target, configuration.settings.stop_at, own[0].threshold)
    target = next((each for each in targets if each is not None), None)
    mean, iqm = estimate(scores), estimate(scores, interquartile_mean)
    human = []
    if baselines := _random_and_human().get(_title(configuration)):
        human = [(score - baselines[0]) / (baselines[1] - baselines[0]) for score in scores]
    if target is None:
        return Row(configuration, own, mean, iqm, human)
    steps, minutes = zip(*(_first_at(run, target) for run in configuration.runs), strict=True)
    reached = sum(map(math.isfinite, steps))
    medians = (float(x) if math.isfinite(x) else None for x in (median(steps), median(minutes)))
    return Row(configuration, own, mean, iqm, human, target, reached, *medians)


def held_out(configuration: Configuration) -> dict[str, Estimate | None]:
    """Return what is known of last policies that have no game: how well they imitate."""
    runs = configuration.runs
    return {
        name: estimate([run.progress[name][-1] for run in runs])
        if name in runs[0].progress
        else None
        for name in (HELD_OUT_LOSS, AGREEMENT)
    }


def caveats(rows: Sequence[Row]) -> Iterator[str]:
    """Yield what a reader must know before trusting these rows."""
    if few := sum(len(row.finals) < ENOUGH_SEEDS for row in rows):
        yield (
            f"Too few seeds to tell: {few} of {len(rows)} configurations have fewer than "
            f"{ENOUGH_SEEDS}, so an interval may be far too narrow."
        )
    games = defaultdict(list)
    for row in rows:
        games[_title(row.configuration)].append(row)
    for game, rivals in games.items():
        yield from _differences(rivals, "protocol", f"Protocols differ on {game}:")
        yield from _differences(rivals, "mode", f"Each plays {game} as its settings say:")
        leaders = sorted(rivals, key=lambda row: row.mean.value, reverse=True)[:2]
        for first, second in combinations(leaders, 2):
            if None not in (*first.mean, *second.mean) and first.mean.low <= second.mean.high:
                yield (
                    f"On {game}, these seeds cannot tell {_name(first, rivals)} from "
                    f"{_name(second, rivals)}: their intervals overlap."
                )


def _differences(rows: Sequence[Row], field: str, heading: str) -> Iterator[str]:
    labels = defaultdict(list)
    for row in rows:
        labels[getattr(row.finals[0], field)].append(_name(row, rows))
    if len(labels) > 1:
        yield "\n  ".join([heading, *(f"{', '.join(who)}: {how}." for how, who in labels.items())])


def _name(row: Row, rivals: Sequence[Row]) -> str:
    game, label, _ = row.configuration
    return label if all(r.configuration.game == game for r in rivals) else f"{label} on {game}"


def _first_at(run: LoggedRun, target: float) -> tuple[float, float]:
    """Return the steps and minutes of the first epoch with that score; infinite if none has it."""
    for epoch in np.flatnonzero(run.progress.get(run.score_column, np.empty(0)) >= target):
        return run.progress["step"][epoch], run.progress["seconds"][epoch] / 60
    return math.inf, math.inf


def _title(configuration: Configuration) -> str:
    """Return the name that a game keeps under any protocol. A user's game is not imported."""
    if plugins.is_name(name := configuration.settings.game):
        return name
    with suppress(UserError):
        return find_game(name).title
    return name


@cache
def _random_and_human() -> dict[str, tuple[float, float]]:
    """Return both scores by a game's title, from Mnih et al. 2015 and Wang et al. 2016."""
    lines = (files("rlcli.experiments") / "human_scores.csv").read_text("utf-8").splitlines()
    return {r["game"]: (float(r["random"]), float(r["human"])) for r in csv.DictReader(lines)}


class Aggregate(NamedTuple):
    """Human-normalised scores over games (Agarwal et al. 2021). Every game counts alike."""

    label: str
    protocol: str
    games: list[str]
    seeds: list[int]
    median: Estimate
    iqm: Estimate


def aggregates(rows: Sequence[Row]) -> Iterator[Aggregate]:
    """Yield one for each label and protocol that several games with a human score share."""
    groups = defaultdict(list)
    for row in rows:
        if row.human_scores:
            groups[row.configuration.label, row.finals[0].protocol].append(row)
    for (label, protocol), group in groups.items():
        if len(group) > 1:
            scores = [row.human_scores for row in group]
            seeds = [len(each) for each in scores]
            estimates = median_over_games(scores), iqm_over_games(scores)
            games = [row.configuration.settings.game for row in group]
            yield Aggregate(label, protocol, games, seeds, *estimates)


def overrides_by_run(runs: Sequence[LoggedRun], given: Parts) -> dict[Path, Parts]:
    """Return the overrides that are meant for each run. A game argument goes to all with it."""
    parts: dict[Path, dict[str, Any]] = {run.folder: {} for run in runs}
    for key in FLAGS:
        if (value := getattr(given, key)) is not None:
            for run in _runs_meant(runs, key, value):
                parts[run.folder][key] = value
    for key, value in underscored(given.game_args or {}).items():
        names = {key, key.partition(".")[0]}
        if not (meant := [run for run in runs if names & run.settings.game_args.keys()]):
            raise UserError(f"No run has the game argument {key}.\nLeave out that --game-arg.")
        for run in meant:
            parts[run.folder].setdefault("game_args", {})[key] = value
    return {run: Parts(**named, trust=given.trust) for run, named in parts.items()}


def check_together(runs: Sequence[LoggedRun], overrides: Mapping[Path, Parts]) -> None:
    """Apply the rule for a stranger's run to runs that came together, before any is played.

    So one of them cannot name code that lies in another.
    """
    folders = {each for run in runs for each in folder.received(run.folder).folders}
    for run in runs:
        given, (_, checkpoint) = overrides[run.folder], checkpoints.find(run.last_checkpoint)
        try:
            check_stored(checkpoint.settings, UntrustedRun(*folders, trust=given.trust), given)
        except UserError as error:
            raise UserError(f"In {run.folder}:\n{error}") from error


def _runs_meant(runs: Sequence[LoggedRun], key: str, value: Any) -> list[LoggedRun]:
    """Return the runs whose part has that name or, failing that, those with the user's only one."""
    stored = [(run, getattr(run.settings, key)) for run in runs]
    if alike := [run for run, name in stored if part_label(name) == part_label(value)]:
        return alike
    if key == "game" and (without := [run for run in runs if not run.settings.has_game]):
        return without
    own = [(run, name) for run, name in stored if any(map(plugins.is_name, as_list(name or [])))]
    if len({name for _, name in own}) != 1:
        names = ", ".join(dict.fromkeys(part_label(name) for _, name in stored))
        raise UserError(
            f"Cannot tell which runs {FLAGS[key]} {part_label(value)} is for: they have {names}.\n"
            "Give one of those names, or compare fewer runs."
        )
    return [run for run, _ in own]
