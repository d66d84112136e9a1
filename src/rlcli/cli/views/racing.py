"""Shows `rlcli train auto`: the race as a table, and then its winner as any run."""

from collections.abc import Iterator
from contextlib import closing

from rich.console import Group, RenderableType
from rich.text import Text

from rlcli import plugins
from rlcli.cli.views import running, training, training_lines
from rlcli.cli.views.console import console, duration, table
from rlcli.experiments.race import Race, Standing
from rlcli.runs import folder
from rlcli.runs.parts import settings_of
from rlcli.settings.fields import number
from rlcli.training.events import Finished

STYLES = {"racing": "cyan", "won": "bold green", "failed": "bold red", "dropped": "dim"}


def follow(race: Race) -> Finished:
    game, count = plugins.short(race.config.settings.game), len(race.racers)
    pace = f"{race.jobs} at a time, for up to {duration(race.budget)}"
    console.print(f"Racing {count} recipes on {game}, {pace}", style="bold")
    with closing(race.standings()) as standings:
        last = running.follow(standings, _screenful, _lines)
    console.print(_table(last), soft_wrap=False)
    for racer in filter(lambda each: each.problem, race.racers):
        console.print(f"{racer.name} failed: {racer.problem}", style="yellow")
    console.print(last.reason, style="bold")
    if not race.interrupted and (finished := training.follow(race.rest())):
        return finished[-1]
    ending = race.interrupted or Finished(race.root, None)
    config = race.config._replace(settings=settings_of(race.root))
    if race.interrupted and not folder.has_finished(race.root):
        folder.update(race.root, state="interrupted")
    console.print(training_lines.closing(config, {0: ending}, {}, last.seconds))
    return ending


def _lines(standing: Standing) -> Iterator[str]:
    for racer in standing.racers:
        if racer["state"] in ("paused", "finished"):
            yield f"{racer['recipe']}: {number(racer['score'])} by step {racer['step']:,}"


def _screenful(standing: Standing) -> RenderableType:
    return Group(_table(standing), duration(standing.seconds))


def _table(standing: Standing) -> RenderableType:
    rows = table("recipe", "steps", "best validation", "", numbers=True)
    for racer in standing.racers:
        state = Text(racer["state"], STYLES.get(racer["state"], ""))
        rows.add_row(racer["recipe"], number(racer["step"]), number(racer["score"]), state)
    return rows
