"""`rlcli export`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from rlcli.cli import flags
from rlcli.errors import require_extra


def export(
    context: typer.Context,
    checkpoint: flags.Checkpoint = None,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")] = Path(
        "policy.onnx"
    ),
    trust: flags.Trust = False,
    agent: flags.AgentAgain = None,
    game: flags.GameAgain = None,
    game_arg: flags.GameArgsAgain = None,
    wrapper: flags.WrappersAgain = None,
    torso: flags.TorsoAgain = None,
) -> None:
    """Write a policy as an ONNX file, which runs with neither JAX nor rlcli."""
    require_extra("onnx", "export", "onnx", "onnxruntime")
    given = flags.given_parts(context.params)
    from rlcli.cli.views.exporting import show_exported
    from rlcli.evaluation.loading import SavedPolicy
    from rlcli.export.onnx_file import export_policy
    from rlcli.runs import folder

    saved = SavedPolicy(checkpoint or folder.newest(), given)
    show_exported(export_policy(saved, out), out)
