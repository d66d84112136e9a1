"""The commands for many runs: `run` and `tune` train them, `compare` and `plot` read them."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from rlcli.cli import flags
from rlcli.cli.agent_commands import agent_commands
from rlcli.cli.views.console import reserve_stdout
from rlcli.errors import require_extra
from rlcli.evaluation.settings import CompareSettings
from rlcli.experiments.settings import Budget, Request, Resources

if TYPE_CHECKING:
    from rlcli.runs.parts import Parts

TUNE_MOST_USED = (
    *("game", "steps", "trials", "max_seconds", "space", "finalists", "seeds", "out", "jobs"),
    "config",
)
Format = Literal["table", "markdown", "csv", "json"]
TUNE_EXAMPLES = """\b
Examples:
  rlcli tune ppo --game LunarLander-v3 --trials 40 --out runs/search
  rlcli train ppo --config runs/search/best.toml
  rlcli tune dqn --game maze.py:Maze --space space.toml --max-seconds 600
"""

Space = Annotated[
    Path | None,
    Option(metavar="FILE.toml", help="The settings to vary, in place of the agent's usual ones."),
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="The search's folder. (runs/<game>-<agent>-search)")
]


@flags.with_options(Resources)
def run(
    resources: Resources,
    experiment: Annotated[Path, Argument(metavar="EXPERIMENT.toml", help="A grid of runs.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The runs' folder. (runs/<the file's name>)")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and list the runs.")] = False,
) -> None:
    """Train a grid of runs. Given again, it goes on with those that have not finished."""
    from rlcli.cli.views.running import run_experiment

    raise typer.Exit(run_experiment(experiment, out, resources, dry_run=dry_run))


@flags.with_overrides
def compare(
    overrides: "Parts",
    runs: flags.Runs,
    episodes: flags.Episodes = "10",
    seed: flags.Seed = "0",
    max_steps: flags.MaxSteps = None,
    score: Annotated[
        str | None,
        Option(
            "--score",
            metavar="SCORE",
            help="Give steps and minutes to this. (--stop-at, or Gymnasium's threshold)",
        ),
    ] = None,
    format_: Annotated[Format, Option("--format", help="What is printed.")] = "table",
    json: flags.Json = False,
) -> None:
    """Score each configuration's last policies, with intervals over its seeds."""
    values = {"episodes": episodes, "seed": seed, "max_steps": max_steps, "score": score}
    settings = CompareSettings.parse(values, "option")
    reserve_stdout(format_ != "table")
    from rlcli.cli.views.comparing import run_compare

    run_compare(runs, settings, overrides, "json" if json else format_)


def plot(
    runs: flags.Runs,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .png, .svg or .pdf. (the terminal)")
    ] = None,
    column: Annotated[
        str | None, Option(metavar="NAME", help="Any that is logged. (validation_reward)")
    ] = None,
    x: Annotated[Literal["steps", "minutes"], Option("--x", help="The horizontal axis.")] = "steps",
) -> None:
    """Draw learning curves, with a band over the seeds and a panel for each game."""
    from rlcli.cli.views.plotting import run_plot

    run_plot(runs, out, column, x)


def _tune_command(agent: str) -> Callable[..., None]:
    @flags.with_options(Resources)
    @flags.with_options(Budget)
    def tune(
        budget: Budget,
        resources: Resources,
        game: flags.Game = None,
        game_arg: flags.GameArgs = None,
        validation_game_arg: flags.ValidationGameArgs = None,
        wrapper: flags.Wrappers = None,
        torso: flags.Torso = None,
        callback: flags.Callbacks = None,
        preset: flags.Preset = None,
        config: flags.Config = None,
        out: Out = None,
        space: Space = None,
        **settings: Any,
    ) -> None:
        require_extra("tune", "tune", "optuna")
        from rlcli.cli.views.tuning import run_search
        from rlcli.experiments.tuning.search import Search

        request = Request(
            agent=agent,
            flags=flags.run_values(
                game, game_arg, wrapper, torso, callback, preset, validation_game_arg
            )
            | settings,
            config=config,
            space=space,
            budget=budget,
            deadline=budget.max_seconds and time.time() + budget.max_seconds,
        )
        raise typer.Exit(run_search(Search.of(request, out), resources))

    return tune


tune_app = agent_commands(
    _tune_command,
    most_used=TUNE_MOST_USED,
    own_flags=("max_seconds",),
    help="Search for an agent's best settings on a game. Given again, it goes on.",
    epilog=TUNE_EXAMPLES,
)
