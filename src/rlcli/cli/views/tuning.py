"""Shows `rlcli tune`: its trials as they end, then the verdict and a picture of the search."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np
import optuna
from matplotlib.axes import Axes
from optuna.trial import FrozenTrial, TrialState
from rich.console import Group, RenderableType
from rich.text import Text

from rlcli import plugins
from rlcli.analysis.figures import COLOURS, STYLE, legend_below, panels_of, save
from rlcli.analysis.results import value_label
from rlcli.analysis.statistics import ENOUGH_SEEDS
from rlcli.cli.views.console import console, quoted, table
from rlcli.cli.views.running import follow, workers_for
from rlcli.cli.views.stopping import answering_signals
from rlcli.errors import UserError
from rlcli.experiments.settings import Resources
from rlcli.experiments.tuning import study as studies
from rlcli.experiments.tuning.layout import BEST, FINALISTS, HELD_OUT, PICTURE
from rlcli.experiments.tuning.search import DEFAULT, Search
from rlcli.experiments.tuning.study import present_digests
from rlcli.experiments.tuning.verdict import Finalist, beats, importances_of, read_stage
from rlcli.experiments.worker import problem_of
from rlcli.settings.fields import number
from rlcli.system.paths import shown
from rlcli.system.signals import stop_on_signal
from rlcli.training.memory import check_memory
from rlcli.training.preflight import preflight

WORKER, POLL_SECONDS = "rlcli.experiments.tuning.worker", 0.5
STYLES = {"running": "cyan", "complete": "green", "failed": "bold red", "diverged": "yellow"}
STAGES = {
    FINALISTS: "Training the finalists on fresh seeds",
    HELD_OUT: "Scoring the winner on held-out seeds",
}
AROUND_ROWS = 10  # lines of the screen that the headings and the summary take


def run_search(search: Search, resources: Resources) -> int:
    budget, here = search.request.budget, resources.ray is None
    agent = search.resolved.agent()
    room = check_memory(search.resolved, agent) if here else 1
    notices = preflight(search.resolved) if here else []
    digests = present_digests(search)
    runs = max(budget.trials, budget.seeds * 2)
    workers, count = workers_for(resources, runs, room, WORKER)
    with (
        closing(workers),
        answering_signals(),
        stop_on_signal() as stop,
        studies.claimed(search, digests) as study,
    ):
        console.print(_title(search), style="bold")
        console.print(f"Search: {shown(search.out)}", *notices, sep="\n")
        request = search.request.model_dump(mode="json")
        with closing(workers):  # they save while the folder is still held
            futures = [workers.submit(search.out, request) for _ in range(count)]
            polls = _polls(study, futures, stop)
            follow(polls, partial(_screenful, search), partial(_lines, search))
        if stop.cause:
            console.print("Give the same command again to go on.")
            return 128 + stop.cause
        finalists, held_out = (read_stage(search, study, x) for x in (FINALISTS, HELD_OUT))
        errors = [error for future in futures if (error := future.exception())]
        if len(errors) == count or min(x.done for x in finalists + held_out) < budget.seeds:
            studies.Originals(search, study).check(present_digests(search))
            raise UserError(
                f"The search has stopped. {problem_of(errors[0])}\n"
                "Give the same command again to go on."
            )
        _conclude(search, study, finalists, held_out)
    return 0


def _polls(study: optuna.Study, futures: list[Future[None]], stop: Event) -> Iterator[optuna.Study]:
    while not all(future.done() for future in futures) and not stop.wait(POLL_SECONDS):
        yield study
    yield study


def _lines(search: Search, study: optuna.Study) -> Iterator[str]:
    yield from (_line(search, x) for x in study.get_trials(deepcopy=False) if x.state.is_finished())
    yield _finals_line(search, study).partition(":")[0]


def _finals_line(search: Search, study: optuna.Study) -> str:
    """Return how far the finalists or the winner are, or nothing while trials go on."""
    if studies.running(study) or not study.get_trials(deepcopy=False):
        return ""
    for stage in STAGES:
        members = read_stage(search, study, stage)
        done, total = sum(x.done for x in members), len(members) * search.request.budget.seeds
        if done < total:
            return f"{STAGES[stage]}: {done} of {total} runs" if done or stage == HELD_OUT else ""
    return ""


def _title(search: Search) -> str:
    settings = search.default
    agent, game = map(plugins.short, (settings.agent, settings.game))
    return f"{agent} on {game}, trials of {settings.steps:,} steps"


def _state(trial: FrozenTrial) -> str:
    return trial.user_attrs.get(studies.ENDING, trial.state.name.lower())


def _name(trial: FrozenTrial) -> str:
    return "default" if trial.number == DEFAULT else str(trial.number)


def _line(search: Search, trial: FrozenTrial) -> str:
    values = " ".join(f"{k}={value_label(v)}" for k, v in search.values_of(trial).items())
    error = trial.user_attrs.get("error", "").partition("\n")[0]
    outcome = f"trial {_name(trial):>7} {_state(trial):11} {number(trial.value):>8}"
    return f"{outcome}  {values} {error}".strip()


def _screenful(search: Search, study: optuna.Study) -> RenderableType:
    """Return the trials under way, then as many of the best as fit the screen."""

    def score(trial: FrozenTrial) -> float | None:
        return trial.intermediate_values.get(trial.last_step or 0)

    def rank(trial: FrozenTrial) -> tuple[bool, bool, float]:
        return trial.state.is_finished(), trial.state != TrialState.COMPLETE, -(score(trial) or 0)

    trials = study.get_trials(deepcopy=False)
    rows = table("trial", "state", "step", "score", *_headings(search), numbers=True)
    for trial in sorted(trials, key=rank)[: max(console.height - AROUND_ROWS, 1)]:
        state = Text(_state(trial), STYLES.get(_state(trial), "dim"))
        values = map(value_label, search.values_of(trial).values())
        rows.add_row(_name(trial), state, number(trial.last_step), number(score(trial)), *values)
    return Group(rows, Text(_counts(search, trials)), Text(_finals_line(search, study)))


def _headings(search: Search) -> list[str]:
    return [key.replace("_", "\n") for key in search.space]


def _counts(search: Search, trials: Sequence[FrozenTrial]) -> str:
    counts = Counter(map(_state, trials))
    each = ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items()))
    return f"Trials: {each or 'starting'}, of {search.request.budget.trials:,}."


def _conclude(
    search: Search, study: optuna.Study, finalists: Sequence[Finalist], held_out: Sequence[Finalist]
) -> None:
    default, winner, seeds = held_out[0], held_out[-1], search.request.budget.seeds
    search.write_best(winner.trial)
    _draw_search(search, study)
    rows = table("trial", "in the\nsearch", "on fresh\nseeds", *_headings(search), numbers=True)
    for each in finalists:
        values = map(value_label, search.values_of(trial := each.trial).values())
        style = "bold" if trial.number == winner.trial.number else ""
        rows.add_row(_name(trial), number(trial.value, 1), _mean(each), *values, style=style)
    console.print(
        _counts(search, study.get_trials(deepcopy=False)), rows, sep="\n", soft_wrap=False
    )
    judged = f"{search.default.validation_episodes} episodes"
    judged = judged if search.default.has_game else "agreement with the log's held-out actions"
    console.print(
        f"Fresh: the mean over {seeds} new seeds of the last policy's {judged}.\n"
        f"Those chose the winner, so its score is from {seeds} more:"
    )
    scores = table("trial", "on held-out seeds", "95% interval", numbers=True)
    for each in held_out:
        scores.add_row(_name(each.trial), _mean(each), _interval(each))
    console.print(scores, soft_wrap=False)
    console.print(_verdict(winner, default), style="bold")
    if seeds < ENOUGH_SEEDS:
        console.print(f"With {seeds} seeds the intervals are too narrow to trust.", style="yellow")
    console.print(f"Picture: {search.out / PICTURE}")
    agent, best = quoted(Path(search.request.agent)), quoted(search.out / BEST)
    console.print(f"  rlcli train {agent} --config {best}", style="cyan")


def _mean(finalist: Finalist) -> str:
    return number(mean.value, 1) if (mean := finalist.mean) else f"{finalist.failed} failed"


def _interval(finalist: Finalist) -> str:
    return f"{number(mean.low, 1)} to {number(mean.high, 1)}" if (mean := finalist.mean) else ""


def _verdict(winner: Finalist, default: Finalist) -> str:
    """Return what the held-out seeds say of the winner."""
    if winner is default:
        return f"The default was not beaten, and {BEST} holds its values."
    if beats(winner, default):
        how = "which failed on a held-out seed" if default.failed else "with their intervals apart"
        return f"Trial {winner.trial.number} beats the default, {how}."
    holds = f"{BEST} holds trial {winner.trial.number}, which led on the fresh seeds"
    if winner.failed:
        return f"The default was not beaten. {holds}, but failed on a held-out one."
    if beats(default, winner):
        return f"The default was not beaten. {holds}, but did worse on the held-out ones."
    return f"The default was not clearly beaten. {holds}, but their held-out intervals overlap."


@STYLE
def _draw_search(search: Search, study: optuna.Study) -> None:
    """Draw the scores over the trials, and which settings mattered."""
    figure, (scores, importances) = panels_of(2, width=5.2, height=3.9)
    trials = [trial for trial in studies.ended(study) if trial.value is not None]
    _draw_scores(scores, trials)
    scores.set(xlabel="trial", ylabel=search.column.replace("_", " "))
    _draw_importances(importances, importances_of(search, trials))
    figure.suptitle(_title(search))
    legend_below(figure)
    save(figure, search.out / PICTURE)


def _draw_scores(axes: Axes, trials: list[FrozenTrial]) -> None:
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    kinds = {
        "pruned": ([x for x in trials if x not in complete], "x", "0.6"),
        "complete": (complete, "o", COLOURS[0]),
        "default": ([x for x in trials if x.number == DEFAULT], "D", COLOURS[1]),
    }
    for label, (members, marker, colour) in kinds.items():
        if members:
            numbers, scores = zip(*((x.number, x.value) for x in members), strict=True)
            axes.plot(numbers, scores, marker, color=colour, label=label)
    best = np.maximum.accumulate([trial.values[0] for trial in complete])
    steps = [trial.number for trial in complete]
    axes.step(steps, best, where="post", color=COLOURS[0], lw=1, label="best so far")
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.2)


def _draw_importances(axes: Axes, importances: dict[str, float]) -> None:
    if not importances:
        axes.text(0.5, 0.5, "Too few different scores to\ntell which settings matter.", ha="center")
        axes.set_axis_off()
        return
    axes.barh(list(importances)[::-1], list(importances.values())[::-1], color=COLOURS[0])
    axes.set(xlabel="importance for the best quarter of the trials")
