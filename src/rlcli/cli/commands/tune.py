"""`rlcli tune AGENT`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from rlcli.cli import flags
from rlcli.cli.agent_commands import agent_commands
from rlcli.errors import require_extra
from rlcli.experiments.settings import Resources
from rlcli.experiments.tuning.settings import Budget, Request

MOST_USED = (
    *("game", "steps", "trials", "max_seconds", "space", "finalists", "seeds", "out", "jobs"),
    "config",
)
EXAMPLES = """\b
Examples:
  rlcli tune ppo --game LunarLander-v3 --trials 40 --out runs/search
  rlcli train ppo --config runs/search/best.toml
  rlcli tune dqn --game maze.py:Maze --space space.toml --max-seconds 600
"""

Trials = Annotated[str, Option(metavar="COUNT", help="Runs to try; the first is the default.")]
MaxSeconds = Annotated[
    str | None,
    Option(metavar="SECONDS", help="End the trials by then, and go on to the finalists."),
]
Space = Annotated[
    Path | None,
    Option(metavar="FILE.toml", help="The settings to vary, in place of the agent's usual ones."),
]
Finalists = Annotated[
    str, Option(metavar="COUNT", help="The best trials, to train again beside the default.")
]
Seeds = Annotated[str, Option(metavar="COUNT", help="Fresh seeds for each of those.")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="The search's folder. (runs/<game>-<agent>-search)")
]


def _command_for(agent: str) -> Callable[..., None]:
    def tune(
        game: flags.Game = None,
        game_arg: flags.GameArgs = None,
        wrapper: flags.Wrappers = None,
        torso: flags.Torso = None,
        callback: flags.Callbacks = None,
        preset: flags.Preset = None,
        config: flags.Config = None,
        out: Out = None,
        trials: Trials = "40",
        max_seconds: MaxSeconds = None,
        space: Space = None,
        finalists: Finalists = "3",
        seeds: Seeds = "5",
        jobs: flags.Jobs = None,
        ray: flags.Ray = None,
        cpus: flags.Cpus = None,
        gpus: flags.Gpus = None,
        **settings: Any,
    ) -> None:
        require_extra("tune", "tune", "optuna")
        resources = Resources.parse(
            {"jobs": jobs, "ray": ray, "cpus": cpus, "gpus": gpus}, "option"
        )
        counts = {"trials": trials, "finalists": finalists, "seeds": seeds}
        budget = Budget.parse(counts | {"max_seconds": max_seconds}, "option")
        request = Request(
            agent=agent,
            flags=flags.run_values(game, game_arg, wrapper, torso, callback, preset) | settings,
            config=config,
            space=space,
            budget=budget,
            deadline=budget.max_seconds and time.time() + budget.max_seconds,
        )
        from rlcli.cli.views.tuning import run_search
        from rlcli.experiments.tuning.search import Search

        raise typer.Exit(run_search(Search.of(request, out), resources))

    return tune


app = agent_commands(
    _command_for,
    most_used=MOST_USED,
    own_flags=("max_seconds",),
    help="Search for an agent's best settings on a game. Given again, it goes on.",
    epilog=EXAMPLES,
)
