"""What training prints as it starts, after each epoch, and as it ends. Mappings are by seed."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, pstdev
from typing import Any

from rich.text import Text

from rlcli import plugins
from rlcli.cli.views.console import duration, quoted
from rlcli.cli.views.reports import length_limit, sides
from rlcli.evaluation.actor import EvalMode
from rlcli.rollout.episodes import mean_score, of_known
from rlcli.runs import folder
from rlcli.settings import PolicySettings, Settings
from rlcli.settings.columns import AGREEMENT, HELD_OUT_LOSS
from rlcli.settings.fields import number
from rlcli.system.devices import pick_device
from rlcli.system.paths import shown
from rlcli.training.config import RunConfig
from rlcli.training.events import Epoch, Finished, Ready, Started


def mean_validation(epochs: Iterable[Epoch]) -> float | None:
    return of_known(fmean, (epoch.validation.score for epoch in epochs if epoch.validation))


def opening(started: Mapping[int, Started], record: Mapping[str, Any]) -> Text:
    first, last = min(started), max(started)
    run, config, _ = started[first]
    settings = config.settings
    limit = length_limit(settings.validation_max_steps or 0, config.validation_game)
    validation = (
        f"{_episodes(settings.validation_episodes)} every {settings.epoch_steps:,} "
        f"{step_word(settings)}s, {EvalMode.of(settings)}, {limit}"
    ) + ", against random play" * settings.has_opponents
    players = f"Players: {sides(config.game)}{', in self-play' * settings.has_opponents}\n"
    seeds = f"seed {first}" if first == last else f"seeds {first} to {last}"
    compiled = "Compiled: training plays the game's JAX version (--no-compiled turns that off)\n"
    return Text.assemble(
        (f"Training {plugins.short(settings.agent)} on {plugins.short(config.game.name)}", "bold"),
        f" for {_length(settings)}",
        "" if settings.stop_at is None else f", or until it scores {settings.stop_at:g}",
        f" (preset {settings.preset}, {seeds}, {pick_device(settings.device).device_kind})\n",
        f"Protocol: {config.game.protocol}\n" * settings.has_game,
        _data(record),
        players if settings.sides else "",
        f"Torso: {plugins.short(settings.torso)}\n" if settings.torso else "",
        f"Callbacks: {_listed(each.name for each in config.callbacks)}\n"
        if config.callbacks
        else "",
        compiled if config.is_compiled else "",
        *((f"{notice}\n", "yellow") for notice in record.get("notices", ())),
        f"Validation: {validation if settings.validation_episodes else 'off'}\n"
        * settings.has_game,
        _baseline(record),
        f"Run: {shown(run)}" if first == last else f"Runs: {shown(run.parent)}",
    )


def epoch_line(config: RunConfig, epochs: Sequence[Epoch]) -> Text:
    """Return an epoch's line. For several seeds it has their mean and range."""
    epoch, trained = epochs[0], of_known(fmean, (mean_score(e.episodes) for e in epochs))
    line = Text(
        f"epoch {epoch.number:>2}  {step_word(config.settings)} {epoch.step:>7,}  "
        f"{duration(epoch.seconds):>5}  {epoch.steps_per_second:>5,.0f} steps/s"
    )
    if AGREEMENT in epoch.row:
        loss, agreement = epoch.row[HELD_OUT_LOSS], epoch.row[AGREEMENT]
        line.append(f"  held-out loss {number(loss):>6}  agreement {agreement:.1%}")
        line.append(
            " best" * (epoch.best and config.settings.only_imitates and not epoch.validation),
            "green",
        )
    elif not (config.settings.has_opponents or config.settings.is_offline):
        line.append(f"  train {number(trained):>6}")
    if validations := [epoch.validation for epoch in epochs if epoch.validation]:
        line.append(f"  validation {number(mean_validation(epochs)):>6}")
    if len(validations) > 1:
        scores = [validation.score for validation in validations]
        line.append(f" ({number(min(scores))} to {number(max(scores))})")
    elif validations:
        if best_by := config.settings.best_by:
            line.append(f"  {best_by.removeprefix('-')} {number(validations[0].metric(best_by))}")
        limits = config.settings.validation_max_steps or 0, config.validation_game.max_steps
        cut_off = sum(episode.is_cut_off(*limits) for episode in validations[0].episodes)
        line.append(f" ({cut_off} cut off)" if cut_off else "", "yellow")
        line.append(" best" if epoch.best else "", "green")
    return line


def resuming(config: RunConfig, ready: Ready, record: Mapping[str, Any]) -> Text:
    text = Text(f"Resumed at step {ready.step:,}.", "bold")
    if not ready.exact:
        text.append(
            f"\n{config.game.name} did not replay to the same state from its seeds and actions. "
            "The run goes on from fresh episodes, and is no longer exact.",
            "yellow",
        )
    elif not record["exact"]:
        reasons = "; ".join(record["changed"])
        text.append(f"\nIt is no longer exact{': ' * bool(reasons)}{reasons}.", "yellow")
    return text


def closing(
    config: RunConfig, finished: Mapping[int, Finished], last: Mapping[int, Epoch], seconds: float
) -> Text:
    text, (first, *others) = Text(), finished.values()
    best_by = config.settings.best_by
    for seed, event in finished.items():
        record = folder.record(event.folder)
        ending = f"{_outcome(config, record)} at {step_word(config.settings)} {record['step']:,}"
        if others:
            text.append(f"Seed {seed}: {ending}. ")
        else:
            text.append(f"{ending}, after {duration(seconds)}.\n", "bold")
        if (score := record.get("best_validation_reward")) is not None:
            metric = number(record.get("best_validation_metric"))
            by = f", with {best_by.removeprefix('-')} {metric}," if best_by else ""
            text.append(
                f"Best validation: {number(score)}{by} over "
                f"{_episodes(record['best_validation_episodes'])}, at step {record['best_step']:,}."
            )
        text.rstrip()
        text.append("\n")
        text.append("" if others else _baseline(record))
        if sentence := record.get("verdict_sentence"):
            is_bad = record["verdict"] in ("fell_back", "no_better_than_random")
            text.append(f"{sentence}\n", "bold yellow" if is_bad else "bold")
        text.append(f"{record['problem']}\n" if record.get("problem") else "", "bold red")
    episodes = [episode for epoch in last.values() for episode in epoch.episodes]
    for name in config.game.metric_names if episodes else ():
        if all(episode.metrics[name] is None for episode in episodes):
            text.append(f"The game's info held no {name} in the last epoch.\n", "yellow")
    if any(greedy_lags(config.settings, epoch) for epoch in last.values()):
        text.append(
            "Greedy validation scores far below training, which draws its actions.\n"
            "`rlcli test --sample` draws them too, and --test-sample does so in validation.\n",
            "yellow",
        )
    where = (
        f"Runs: {shown(first.folder.parent)}, after {duration(seconds)}"
        if others
        else f"Run: {shown(first.folder)}"
    )
    text.append(f"{where}\nNext:\n")
    if first.interrupted_by:
        text.append(f"  rlcli resume {quoted(folder.root_of(first.folder))}\n", "cyan")
    records = [folder.record(each.folder) for each in finished.values()]
    if any(record.get("verdict") == "improving" for record in records):
        root, steps = folder.root_of(first.folder), 2 * max(record["step"] for record in records)
        text.append(f"  rlcli resume {quoted(root)} --steps {steps}\n", "cyan")
    for command in (
        ("test", "display") if config.settings.has_game else ("export", "test --game GAME")
    ):
        text.append(f"  rlcli {command} --checkpoint {quoted(first.folder)}\n", "cyan")
    text.rstrip()
    return text


def greedy_lags(settings: Settings, epoch: Epoch) -> bool:
    """Return whether the best actions score a quarter less than drawn ones, beyond chance."""
    if not (epoch.validation and isinstance(settings, PolicySettings)) or settings.samples_in_test:
        return False
    drawn, greedy = (
        [e.score for e in each] for each in (epoch.episodes, epoch.validation.episodes)
    )
    if len(drawn) < 2 or settings.has_opponents:
        return False
    error = math.hypot(*(pstdev(scores) / len(scores) ** 0.5 for scores in (drawn, greedy)))
    return fmean(drawn) - fmean(greedy) > max(abs(fmean(drawn)) / 4, 3 * error)


def step_word(settings: Settings) -> str:
    return "gradient step" if settings.is_offline else "step"


def _data(record: Mapping[str, Any]) -> str:
    if not (data := record.get("data")):
        return ""
    mean = (
        ""
        if data["mean_return"] is None
        else f", with a mean return of {number(data['mean_return'])}"
    )
    return f"Data: {data['steps']:,} steps in {_episodes(data['episodes'])}{mean}\n"


def _length(settings: Settings) -> str:
    seconds = duration(settings.max_seconds or 0)
    if settings.fit_seconds:
        return f"up to {seconds}" if settings.steps_limit else seconds
    steps = f"{settings.total_steps:,} {step_word(settings)}s" + f" or {seconds}" * bool(
        settings.max_seconds
    )
    may_go_on = settings.steps_limit > settings.total_steps and settings.decay_start
    return f"{steps}, and up to {settings.steps_limit:,} while it improves" if may_go_on else steps


def _baseline(record: Mapping[str, Any]) -> str:
    if not (baseline := record.get("baseline")):
        return ""
    episodes = f"validation's {_episodes(baseline['episodes'])}"
    return f"Baseline: {baseline['policy']} scores {number(baseline['mean'])} on {episodes}.\n"


def _listed(names: Iterable[Any]) -> str:
    return ", ".join(plugins.short(str(name)).strip("<>") for name in names)


def _outcome(config: RunConfig, record: Mapping[str, Any]) -> str:
    stop_at = config.settings.stop_at
    if record["state"] == "interrupted":
        return "Interrupted, and saved,"
    if stop_at is not None and record.get("reached"):
        return f"Confirmed a score of {stop_at:g} or more"
    if record.get("ended_by_callback"):
        return "Ended by a callback"
    if stop_at is None:
        return "Finished"
    return f"Finished without confirming a score of {stop_at:g}"


def _episodes(count: int) -> str:
    return "1 episode" if count == 1 else f"{count:,} episodes"
