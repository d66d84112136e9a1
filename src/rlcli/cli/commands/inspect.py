"""`rlcli inspect`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from rlcli.cli import flags
from rlcli.evaluation.settings import InspectSettings


def inspect(
    context: typer.Context,
    checkpoint: flags.Checkpoint = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw first filters and activations: .png, .svg or .pdf."),
    ] = None,
    npz: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Write weights and activations for NumPy.")
    ] = None,
    layer: Annotated[
        list[str] | None, Option(metavar="NAME", help="A layer for --npz; repeat it. (all)")
    ] = None,
    seed: flags.Seed = "0",
    step: Annotated[
        str, Option("--step", metavar="STEP", help="Where in an episode the observation is from.")
    ] = "100",
    trust: flags.Trust = False,
    agent: flags.AgentAgain = None,
    game: flags.GameAgain = None,
    wrapper: flags.WrappersAgain = None,
    torso: flags.TorsoAgain = None,
    game_arg: flags.GameArgs = None,
) -> None:
    """Show a checkpoint's game, settings and layers, and their activations on an observation."""
    settings = InspectSettings.parse({"seed": seed, "step": step}, "option")
    from rlcli.cli.views.inspecting import run_inspect

    given = flags.given_parts(context.params)
    run_inspect(checkpoint, settings, given, out=out, npz=npz, layers=layer or [])
