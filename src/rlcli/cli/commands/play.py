"""The commands that play: `test`, `display`, `inspect` and `export` a policy, `check` a game."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from rlcli.cli import flags
from rlcli.errors import UserError, require_extra
from rlcli.evaluation.settings import DisplaySettings, InspectSettings, PlaySettings
from rlcli.settings.data import DataSettings

if TYPE_CHECKING:
    from rlcli.runs.parts import Parts


POLICY, HUMAN = Path("policy.onnx"), "human"


@flags.with_overrides
def test(
    overrides: "Parts",
    context: typer.Context,
    checkpoint: flags.Checkpoint = None,
    policy: flags.Policy = None,
    baseline: flags.Baseline = None,
    opponent: flags.Opponent = None,
    episodes: flags.Episodes = "10",
    seed: flags.Seed = "0",
    max_steps: flags.MaxSteps = None,
    epsilon: flags.Epsilon = None,
    greedy: flags.Greedy = None,
    video: flags.Video = None,
    record: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Write the episodes as a Minari data set, such as pong/best-v0."
        ),
    ] = None,
    json: flags.Json = False,
) -> None:
    """Score a trained agent, or any policy, on fresh episodes."""
    settings = PlaySettings.from_flags(context.params)
    if record is not None:
        require_extra("minari", "--record", "minari", "h5py")
    from rlcli.cli.views.testing import run_test
    from rlcli.evaluation.evaluation import Evaluation

    evaluation = Evaluation.open(_one_of(checkpoint, policy), settings, overrides)
    if opponent == HUMAN:
        raise UserError("`test` plays unseen.\nTo play yourself: rlcli display --opponent human")
    evaluation = evaluation.against(opponent, trust=overrides.trust)
    other = None if baseline is None else evaluation.beside(baseline, trust=overrides.trust)
    run_test(evaluation, other, video=video, dataset=record, as_json=json)


@flags.with_overrides
def display(
    overrides: "Parts",
    context: typer.Context,
    checkpoint: flags.Checkpoint = None,
    policy: flags.Policy = None,
    opponent: Annotated[
        str | None,
        Option(metavar="POLICY", help=f"The other side: `human`, {flags.POLICIES}. (random)"),
    ] = None,
    episodes: flags.Episodes = "3",
    seed: flags.Seed = "0",
    max_steps: flags.MaxSteps = None,
    epsilon: flags.Epsilon = None,
    greedy: flags.Greedy = None,
    video: flags.Video = None,
    json: flags.Json = False,
    fps: Annotated[
        str | None, Option(metavar="RATE", help="Steps shown a second. (the game's own speed)")
    ] = None,
    log_level: Annotated[
        Literal["none", "episode", "step"],
        Option(help="Print nothing, a line an episode, or also a line a decision."),
    ] = "episode",
    log: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Append a row for each episode.")
    ] = None,
    best_frame: Annotated[
        Path | None, Option(metavar="FILE", help="Save the picture at the highest score.")
    ] = None,
) -> None:
    """Watch a trained agent: in a window or, with no screen, in the terminal."""
    settings = DisplaySettings.from_flags(context.params)
    from rlcli.cli.views.displaying import run_display
    from rlcli.evaluation.evaluation import Evaluation

    evaluation = Evaluation.open(_one_of(checkpoint, policy), settings, overrides)
    if opponent == HUMAN:
        from rlcli.cli.views.human import play_against

        if video or log or best_frame or json:
            raise UserError("--video, --log, --best-frame and --json are not for a human's games.")
        return play_against(evaluation)
    evaluation = evaluation.against(opponent, trust=overrides.trust)
    run_display(evaluation, settings, video=video, log=log, best_frame=best_frame, as_json=json)


@flags.with_overrides
def inspect(
    overrides: "Parts",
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
) -> None:
    """Show a checkpoint's game, settings and layers, and their activations on an observation."""
    settings = InspectSettings.parse({"seed": seed, "step": step}, "option")
    from rlcli.cli.views.inspecting import run_inspect

    run_inspect(checkpoint, settings, overrides, out=out, npz=npz, layers=layer or [])


@flags.with_overrides
def export(
    overrides: "Parts",
    checkpoint: flags.Checkpoint = None,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")] = POLICY,
    player: Annotated[
        str | None, Option(metavar="NAME", help="Of several, the one whose policy it is.")
    ] = None,
) -> None:
    """Write a policy as an ONNX file, which runs with neither JAX nor rlcli."""
    require_extra("onnx", "export", "onnx", "onnxruntime")
    from rlcli.cli.views.reports import print_exported
    from rlcli.evaluation.loading import SavedPolicy
    from rlcli.export.onnx_file import export_policy
    from rlcli.runs import folder

    saved = SavedPolicy(checkpoint or folder.newest(), overrides)
    print_exported(*export_policy(saved, out, player), out)


@flags.with_options(DataSettings)
def check(
    log: DataSettings,
    game: flags.Game = None,
    game_arg: flags.GameArgs = None,
    wrapper: flags.Wrappers = None,
    json: flags.Json = False,
) -> None:
    """Play a game at random, or read a log, and report what an agent would see of it."""
    args = flags.parse_game_args(game_arg)
    if not (game or log.log_source):
        raise UserError("Name what to check: a --game, a log as --data, or both.")
    from rlcli.analysis.check import check_data, check_game
    from rlcli.cli.views.checking import show, show_data

    if log.log_source:
        return show_data(check_data(log.log_source, game, args, wrapper or ()), as_json=json)
    report = check_game(game, args, wrapper or ())
    show(report, as_json=json)
    raise typer.Exit(1 if report["problems"] else 0)


def _one_of(checkpoint: Path | None, policy: str | None) -> Path | str | None:
    if checkpoint and policy:
        raise UserError("--checkpoint and --policy each name what plays.\nMake one the --baseline.")
    return checkpoint or policy
