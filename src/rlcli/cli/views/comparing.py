"""Scores runs for `rlcli compare`, and prints them as a table, Markdown, CSV or JSON."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

from rlcli.analysis.comparison import (
    Aggregate,
    Row,
    aggregates,
    caveats,
    check_together,
    final_score,
    held_out,
    overrides_by_run,
    row_of,
)
from rlcli.analysis.ratings import Rating, ratings
from rlcli.analysis.results import Configuration, find_configurations, part_label
from rlcli.analysis.statistics import CONFIDENCE, Estimate
from rlcli.cli.views.console import console, errors, print_json, print_result, table
from rlcli.cli.views.testing import episode_bar
from rlcli.evaluation.settings import CompareSettings
from rlcli.runs.parts import Parts
from rlcli.settings.columns import as_text
from rlcli.settings.fields import number


def run_compare(paths: Sequence[Path], settings: CompareSettings, given: Parts, form: str) -> None:
    configurations, notes = find_configurations(paths)
    unplayed = [each for each in configurations if not (each.settings.has_game or given.game)]
    if len(unplayed) == len(configurations):
        return _compare_unplayed(unplayed, notes, form)
    notes += [
        f"{each.label} is left out: it has no game, and no --game names one." for each in unplayed
    ]
    configurations = [each for each in configurations if each.settings.has_game or given.game]
    named = part_label(given.game)
    configurations = [x if x.settings.has_game else x._replace(game=named) for x in configurations]
    runs = [run for each in configurations for run in each.runs]
    overrides = overrides_by_run(runs, given)
    check_together(runs, overrides)
    with episode_bar(len(runs) * settings.episodes) as advance:
        finals = {x.folder: final_score(x, settings, overrides[x.folder], advance) for x in runs}
    rows = [row_of(configuration, finals, settings.score) for configuration in configurations]
    rated = [each for league in _leagues(rows) for each in _rated(league, settings, overrides)]
    notes += caveats(rows)
    overall = list(aggregates(rows))
    method = (
        f"A run's score is its last policy's mean over {settings.episodes} fresh episodes. "
        f"In brackets: {CONFIDENCE:.0%} bootstrap intervals over seeds."
    )
    if any(row.target is not None for row in rows):
        method += " Steps and minutes to the target are medians."
    if any(each.settings.has_opponents for each in configurations):
        method += " In a game of opponents, those are against random play."
    if rated:
        method += (
            f" For the ratings each pair of runs plays {settings.episodes} games, with drawn "
            "actions. Their intervals are over those games."
        )
    if overall:
        method += (
            " Over games, each game has the same weight. Seeds are drawn within each game and, "
            "if a game has only one, the games are drawn too."
        )
    if form == "json":
        report: dict[str, Any] = {"episodes": settings.episodes, "seed": settings.seed}
        report |= {"notes": notes, "configurations": [_figures(x) | _runs(x) for x in rows]}
        report |= {"ratings": list(map(_rating_figures, rated))} if rated else {}
        print_json(report | {"over_games": list(map(_overall_figures, overall))})
    elif form == "csv":
        _print_csv(list(map(_figures, rows)))
    elif form == "markdown":
        columns = {"game": [row.configuration.game for row in rows]} | _cells(rows)
        others = [_overall_cells(overall)] * bool(overall) + [_rating_cells(rated)] * bool(rated)
        _print_markdown([columns, *others], [method, *notes])
    else:
        _print_tables(rows)
        if overall:
            _print_table("Over games, as a share of a human's score", _overall_cells(overall))
        if rated:
            _print_table("Against each other", _rating_cells(rated))
        console.print(method, style="dim", soft_wrap=False)
    for note in notes * (form != "markdown"):
        (console if form == "table" else errors).print(note, style="yellow", soft_wrap=False)


def _compare_unplayed(found: Sequence[Configuration], notes: list[str], form: str) -> None:
    notes = [*notes, "With no game there is no score. Name one with --game."]
    if len({each.settings.log_source for each in found}) > 1:
        notes.append("Their logs differ, and figures on one log say nothing of another.")
    names = [{"configuration": each.label, "seeds": len(each.runs)} for each in found]
    figures = list(map(held_out, found))
    rows = [name | _intervals(**each) for name, each in zip(names, figures, strict=True)]
    columns = {key: [str(name[key]) for name in names] for key in names[0]}
    for key in figures[0]:
        columns[key.replace("_", " ")] = [
            _with_interval(x) if (x := each[key]) else "-" for each in figures
        ]
    if form == "markdown":
        return _print_markdown([columns], notes)
    if form == "json":
        print_json({"notes": notes, "configurations": rows})
    elif form == "csv":
        _print_csv(rows)
    else:
        _print_table("The last policies, on held-out episodes of the log", columns)
    for note in notes:
        (console if form == "table" else errors).print(note, style="yellow", soft_wrap=False)


def _leagues(rows: Sequence[Row]) -> list[list[Configuration]]:
    """Return the configurations that can play each other."""
    leagues = defaultdict(list)
    for configuration, finals, *_ in rows:
        if (settings := configuration.settings).has_opponents:
            leagues[settings.game, finals[0].protocol, settings.sides].append(configuration)
    return [league for league in leagues.values() if sum(len(x.runs) for x in league) > 1]


def _rated(league: list[Configuration], settings: CompareSettings, overrides: Any) -> list[Rating]:
    pairs = math.comb(sum(len(each.runs) for each in league), 2)
    with episode_bar(pairs * settings.episodes) as advance:
        return ratings(league, settings, overrides, advance)


def _rating_figures(rating: Rating) -> dict[str, Any]:
    (game, label, _), run = rating.configuration, rating.run
    names = {
        "game": game,
        "configuration": label,
        "seed": run.settings.seed,
        "run": str(run.folder),
    }
    return names | _intervals(rating=rating.elo) | rating.games


def _rating_cells(rated: Sequence[Rating]) -> dict[str, list[str]]:
    games = [each.configuration.game for each in rated]
    return ({"game": games} if len(set(games)) > 1 else {}) | {
        "run": [f"{each.configuration.label}, seed {each.run.settings.seed}" for each in rated],
        "Elo": ["{:.0f} [{:.0f}, {:.0f}]".format(*each.elo) for each in rated],
        "won-drawn-lost": ["-".join(map(str, each.games.values())) for each in rated],
    }


def _figures(row: Row) -> dict[str, Any]:
    """Return a row under the keys of JSON and CSV."""
    figures: dict[str, Any] = {
        "game": row.configuration.settings.game,
        "configuration": row.configuration.label,
        "agent": row.configuration.settings.agent,
        "seeds": len(row.finals),
        "steps": max(final.step for final in row.finals),
    }
    figures |= _intervals(mean=row.mean, iqm=row.iqm, human_normalised=row.human)
    return figures | {
        "target": row.target,
        "reached": row.reached,
        "steps_to_target": row.steps,
        "minutes_to_target": row.minutes,
        "protocol": row.finals[0].protocol,
        "play": row.finals[0].mode,
    }


def _overall_figures(each: Aggregate) -> dict[str, Any]:
    figures: dict[str, Any] = {"configuration": each.label, "games": each.games}
    figures |= {"seeds": min(each.seeds), "seeds_by_game": each.seeds}
    return figures | _intervals(median=each.median, iqm=each.iqm) | {"protocol": each.protocol}


def _intervals(**estimates: Estimate | None) -> dict[str, Any]:
    return {
        name + suffix: value
        for name, estimate in estimates.items()
        for suffix, value in zip(("", "_low", "_high"), estimate or Estimate(None), strict=True)
    }


def _runs(row: Row) -> dict[str, Any]:
    runs = [
        {
            "run": str(run.folder),
            "seed": run.settings.seed,
            "step": final.step,
            "score": final.score,
        }
        for run, final in zip(row.configuration.runs, row.finals, strict=True)
    ]
    return {"runs": runs}


def _cells(rows: Sequence[Row]) -> dict[str, list[str]]:
    """Return each column as text, leaving out the empty ones."""
    columns = {
        "configuration": [row.configuration.label for row in rows],
        "seeds": [str(len(row.finals)) for row in rows],
        "trained": [number(max(final.step for final in row.finals)) for row in rows],
        "mean": [_with_interval(row.mean) for row in rows],
        "IQM": [_with_interval(row.iqm) for row in rows],
        "human": [f"{human.value:.0%}" if (human := row.human) else "-" for row in rows],
        "target": [number(row.target) for row in rows],
        "reached": ["-" if r.reached is None else f"{r.reached}/{len(r.finals)}" for r in rows],
        "steps": [number(row.steps) for row in rows],
        "minutes": [number(row.minutes) for row in rows],
    }
    return {heading: cells for heading, cells in columns.items() if set(cells) != {"-"}}


def _overall_cells(overall: Sequence[Aggregate]) -> dict[str, list[str]]:
    columns = {
        "configuration": [each.label for each in overall],
        "games": [str(len(each.games)) for each in overall],
        "seeds": [_span(each.seeds) for each in overall],
        "median": [_with_interval(each.median) for each in overall],
        "IQM": [_with_interval(each.iqm) for each in overall],
    }
    if len({each.protocol for each in overall}) > 1:
        columns["protocol"] = [each.protocol for each in overall]
    return columns


def _span(counts: Sequence[int]) -> str:
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def _with_interval(estimate: Estimate) -> str:
    value, low, high = (number(x, decimals=1 if abs(estimate.value) >= 10 else 2) for x in estimate)
    return value if estimate.low is None else f"{value}\n[{low}, {high}]"


def _print_tables(rows: Sequence[Row]) -> None:
    for game in dict.fromkeys(row.configuration.game for row in rows):
        columns = _cells([row for row in rows if row.configuration.game == game])
        if len(set(columns.get("target", ()))) == 1:
            game = f"{game}, with a target of {columns.pop('target')[0]}"
        sizes = zip(*map(columns.pop, ("configuration", "seeds", "trained")), strict=True)
        labels = [f"{fill(label, 24)}\n{seeds} x {steps}" for label, seeds, steps in sizes]
        columns = {"configuration\nseeds x trained": labels} | columns  # to fit 80 columns
        _print_table(game, columns)


def _print_table(title: str, columns: dict[str, list[str]]) -> None:
    shown = table(*columns, numbers=True)
    shown.columns[0].no_wrap = True  # the intervals give way first
    for cells in zip(*columns.values(), strict=True):
        shown.add_row(*cells)
    console.print(title, style="bold")
    console.print(shown)


def _print_markdown(tables: Sequence[dict[str, list[str]]], notes: Sequence[str]) -> None:
    def text(words: str) -> str:
        return re.sub(r"[\\|*`<]|\](?=\()|\b_|_\b", r"\\\g<0>", " ".join(words.split()))

    def lines(columns: dict[str, list[str]]) -> str:
        rows = columns, ["---"] * len(columns), *zip(*columns.values(), strict=True)
        return "\n".join(f"| {' | '.join(map(text, cells))} |" for cells in rows)

    print_result("\n\n".join([*map(lines, tables), *map(text, notes)]))


def _print_csv(rows: Sequence[dict[str, Any]]) -> None:
    def cell(value: Any) -> Any:
        return as_text(value) if isinstance(value, str) else value

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows(map(cell, row.values()) for row in rows)
    print_result(text.getvalue().removesuffix("\n"))
