"""`rlcli test`."""

from typing import Annotated

import typer
from typer import Option

from rlcli.cli import flags
from rlcli.errors import require_extra
from rlcli.evaluation.settings import PlaySettings


def test(
    context: typer.Context,
    checkpoint: flags.Checkpoint = None,
    episodes: flags.Episodes = "10",
    seed: flags.Seed = "0",
    max_steps: flags.MaxSteps = None,
    epsilon: flags.Epsilon = None,
    greedy: flags.Greedy = None,
    game_arg: flags.GameArgs = None,
    video: flags.Video = None,
    record: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Write the episodes as a Minari data set, such as pong/best-v0."
        ),
    ] = None,
    json: flags.Json = False,
    trust: flags.Trust = False,
    agent: flags.AgentAgain = None,
    game: flags.GameAgain = None,
    wrapper: flags.WrappersAgain = None,
    torso: flags.TorsoAgain = None,
) -> None:
    """Score a trained agent on fresh episodes."""
    settings, given = PlaySettings.from_flags(context.params), flags.given_parts(context.params)
    if record is not None:
        require_extra("minari", "--record", "minari", "h5py")
    from rlcli.cli.views.testing import run_test
    from rlcli.evaluation.evaluation import Evaluation

    run_test(
        Evaluation.open(checkpoint, settings, given), video=video, dataset=record, as_json=json
    )
