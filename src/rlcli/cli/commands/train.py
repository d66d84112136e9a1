"""`rlcli train AGENT`."""

from collections.abc import Callable
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from rlcli.agents.registry import find_agent
from rlcli.cli import flags
from rlcli.cli.agent_commands import agent_commands
from rlcli.cli.command import Command
from rlcli.experiments.settings import AutoSettings
from rlcli.system import process

MOST_USED = (  # an agent has about a dozen of them
    *("game", "data", "steps", "seed", "seeds", "out", "envs", "rollout_steps", "batch_size"),
    *("learning_rate", "gamma", "entropy_weight", "replay_size", "hidden"),
)
EXAMPLES = """\b
Examples:
  rlcli train dddqn --game Pong --stop-at 18
  rlcli train auto --game mine.py:Plant --baseline mine.py:rule
  rlcli train ppo --game LunarLander-v3 --seeds 3 --out runs/lander
  rlcli train sac --game HalfCheetah-v5 --steps 500000
  rlcli train ppo --game maze.py:Maze --game-arg size=8
  rlcli train bc --data operator.csv
  rlcli train ppo --help
"""

Out = Annotated[
    Path | None, Option(metavar="DIR", help="The run's folder. (runs/<game>-<agent>-<time>)")
]
Seeds = Annotated[
    str | None, Option(metavar="COUNT", help="Train this many seeds from --seed on, in DIR/seed-N.")
]


def _command_for(agent: str) -> Callable[..., None]:
    def train(
        game: flags.Game = None,
        game_arg: flags.GameArgs = None,
        validation_game_arg: flags.ValidationGameArgs = None,
        wrapper: flags.Wrappers = None,
        torso: flags.Torso = None,
        callback: flags.Callbacks = None,
        preset: flags.Preset = None,
        config: flags.Config = None,
        out: Out = None,
        seeds: Seeds = None,
        baseline_policy: flags.Baseline = None,
        trust: flags.Trust = False,
        **settings: Any,
    ) -> None:
        chosen = (
            flags.run_values(game, game_arg, wrapper, torso, callback, preset, validation_game_arg)
            | settings
        )
        process.trains_one_run.set()
        from rlcli.cli.views.training import follow_to_exit
        from rlcli.training.run import NewRun

        run = NewRun.of(
            agent,
            chosen | {"trust": trust},
            out=out,
            config=config,
            seeds=seeds,
            baseline=baseline_policy,
        )
        raise typer.Exit(follow_to_exit(run.events()))

    if "baseline" in find_agent(agent).settings.model_fields:
        train.__annotations__["baseline_policy"] = flags.BaselinePolicy
    return train


app = agent_commands(
    _command_for,
    most_used=MOST_USED,
    help="Train an agent on a game: one of these, or your own as file.py:Name.",
    epilog=EXAMPLES,
)


def _auto(
    game: flags.Game = None,
    game_arg: flags.GameArgs = None,
    validation_game_arg: flags.ValidationGameArgs = None,
    wrapper: flags.Wrappers = None,
    torso: flags.Torso = None,
    callback: flags.Callbacks = None,
    out: Out = None,
    baseline: flags.Baseline = None,
    trust: flags.Trust = False,
    **settings: Any,
) -> None:
    """Race several agents and recipes on the game, and train the one that leads."""
    chosen = flags.run_values(game, game_arg, wrapper, torso, callback, None, validation_game_arg)
    from rlcli.cli.views import racing
    from rlcli.cli.views.stopping import answering_signals
    from rlcli.cli.views.training import exit_code
    from rlcli.experiments.race import Race

    race = Race(chosen | settings | {"trust": trust}, out, baseline)
    with answering_signals():
        raise typer.Exit(exit_code([racing.follow(race)]))


*_own, _ = signature(_auto).parameters.values()
vars(_auto)["__signature__"] = Signature([*_own, *flags.flags_of(AutoSettings, {}, {})])
app.command("auto", cls=Command)(_auto)
