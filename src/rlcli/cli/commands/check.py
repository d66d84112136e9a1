"""`rlcli check`."""

from typing import Annotated

import typer

from rlcli.cli import flags


def check(
    game: Annotated[str, flags.GAME],
    game_arg: flags.GameArgs = None,
    wrapper: flags.Wrappers = None,
    json: flags.Json = False,
) -> None:
    """Play a game at random, and report what an agent would see of it."""
    args = flags.parse_game_args(game_arg)
    from rlcli.analysis.check import check_game
    from rlcli.cli.views.checking import show

    report = check_game(game, args, wrapper or ())
    show(report, as_json=json)
    raise typer.Exit(1 if report["problems"] else 0)
