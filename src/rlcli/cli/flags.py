"""The flags that several commands share, and those made from the definitions of settings."""

import ast
import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, time
from inspect import Parameter
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rlcli.errors import UserError
from rlcli.settings.fields import Model, as_flag_value
from rlcli.settings.layers import DEEPEST, ENDLESS_KEY

if TYPE_CHECKING:
    from rlcli.runs.parts import Parts


def _game_names(incomplete: str) -> list[str]:
    from rlcli.games.lookup import known_names

    return known_names(incomplete)


GAME = Option(
    metavar="NAME",
    help="Pong, ALE/Pong-v5, Traffic, CartPole-v1; or your own, as module:Id-v0 or file.py:Class.",
    autocompletion=_game_names,
)
Game = Annotated[str | None, GAME]
Torso = Annotated[
    str | None,
    Option(metavar="FILE.py:NAME", help="Your own Flax module, from observations to features."),
]
Preset = Annotated[str | None, Option(metavar="NAME", help="One of `rlcli list presets`.")]
Config = Annotated[
    Path | None, Option(metavar="FILE.toml", help="Settings over the preset's; flags win.")
]
Jobs = Annotated[
    str | None, Option(metavar="COUNT", help="Runs at a time. (one a core, as memory allows)")
]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Train on this Ray cluster: HOST:PORT or auto.")
]
Cpus = Annotated[str | None, Option(metavar="COUNT", help="CPUs that a run asks of Ray. (1)")]
Gpus = Annotated[
    str | None, Option(metavar="COUNT", help="GPUs that a run asks of Ray, such as 0.5. (0)")
]
Wrappers = Annotated[
    list[str] | None,
    Option(
        metavar="FILE.py:NAME",
        help="A gymnasium.Wrapper, with any arguments in brackets. Repeat it for more.",
    ),
]
Runs = Annotated[list[Path], Argument(metavar="RUN...", help="Runs, or folders of runs.")]
Checkpoint = Annotated[
    Path | None,
    Option(
        metavar="PATH",
        help="A checkpoint, or a run for its best one. (the newest run under ./runs)",
    ),
]
Episodes = Annotated[str, Option(metavar="COUNT", help="Whole episodes to play.")]
Seed = Annotated[
    str,
    Option("--seed", metavar="SEED", help="Gives each episode a seed that training never uses."),
]
MaxSteps = Annotated[
    str | None, Option(metavar="STEPS", help="Where an episode is cut off. (the game's own cap)")
]
Epsilon = Annotated[
    str | None, Option(metavar="0..1", help="Share of random actions. (the run's test-epsilon)")
]
Greedy = Annotated[
    bool | None,
    Option(
        "--greedy/--sample",
        help="Always take the best action, or draw from a policy's probabilities.",
        show_default=False,
    ),
]
Video = Annotated[Path | None, Option(metavar="FILE", help="Record all episodes as .mp4 or .gif.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and the rest on stderr.")]
Callbacks = Annotated[
    list[str] | None,
    Option(
        "--callback",
        metavar="FILE.py:NAME",
        help="Called after each epoch; True ends the run. Repeat it for more.",
    ),
]
GameArgs = Annotated[
    list[str] | None,
    Option(
        "--game-arg",
        metavar="KEY=VALUE",
        help="An option of the game, or TABLE.KEY=VALUE for one key of it. Repeat it for more.",
    ),
]


def _named_again(flag: str, what: str, metavar: str = "FILE.py:NAME") -> Any:
    panel = "Your own parts, if they have moved or the run cannot name them"
    return Option(flag, metavar=metavar, help=what, rich_help_panel=panel)


AgentAgain = Annotated[str | None, _named_again("--agent", "The run's agent.")]
GameAgain = Annotated[str | None, _named_again("--game", "The run's game.")]
TorsoAgain = Annotated[str | None, _named_again("--torso", "The run's torso.")]
WrappersAgain = Annotated[
    list[str] | None, _named_again("--wrapper", "The run's wrappers, each with this flag.")
]
GameArgsAgain = Annotated[
    list[str] | None,
    _named_again("--game-arg", "A stored argument that names a program you trust.", "KEY=VALUE"),
]


Trust = Annotated[
    bool, Option("--trust", help="Import the files that the run names, though you never have.")
]


def given_parts(flags: Mapping[str, Any]) -> "Parts":
    """Return what a command's `agent`, `game`, `wrapper`, `torso` and `game_arg` name again."""
    game_args = parse_game_args(flags.get("game_arg"))
    from rlcli.runs.parts import Parts

    wrappers = list(flags["wrapper"] or ()) or None
    named = flags["agent"], flags["game"], wrappers, flags["torso"], game_args or None
    return Parts(*named, trust=flags.get("trust", False))


def run_values(
    game: str | None,
    game_args: Sequence[str] | None,
    wrappers: Sequence[str] | None,
    torso: str | None,
    callbacks: Sequence[str] | None,
    preset: str | None,
) -> dict[str, Any]:
    """Return what the flags that are no settings say of a new run."""
    parts = {"wrappers": wrappers or None, "torso": torso, "callbacks": callbacks or None}
    return {"game": game, "game_args": parse_game_args(game_args), "preset": preset, **parts}


def flags_of(
    model: type[Model], usual: Mapping[str, Any], on_atari: Mapping[str, Any]
) -> Iterator[Parameter]:
    """Yield a flag for each setting. Values stay text: the model reads and checks them."""
    for setting in model.settings():
        flag = setting.name.replace("_", "-")
        is_switch = isinstance(setting.default, bool)
        value, atari = (
            as_flag_value(preset.get(setting.name, setting.default)) for preset in (usual, on_atari)
        )
        shown = value if value == atari else f"{value or 'none'}; Atari {atari}"
        option = Option(
            f"--{flag}/--no-{flag}" if is_switch else f"--{flag}",
            metavar=setting.unit or " ",
            help=setting.description + (f" ({shown})" if shown else ""),
            rich_help_panel=setting.group,
            show_default=False,
        )
        annotation = Annotated[bool | None, option] if is_switch else Annotated[str | None, option]
        yield Parameter(setting.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def parse_game_args(pairs: Sequence[str] | None) -> dict[str, Any]:
    args = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise UserError(f"--game-arg takes KEY=VALUE, as in stack=4, not {pair!r}.")
        depths = accumulate(((x in "[{(") - (x in ")}]") for x in value), initial=0)
        if max(key.count("."), *depths) > DEEPEST or ENDLESS_KEY.search(value):
            raise UserError(f"--game-arg {key[:40]} nests its lists or tables too deeply.")
        args[key.strip()] = _typed(value)
    return args


def _typed(text: str) -> Any:
    """Read a value as TOML does, or a table, list or tuple as JSON or Python. All else is text."""
    try:
        value = tomllib.loads(f"value = {text.lower() if text in ('True', 'False') else text}")
    except tomllib.TOMLDecodeError:
        for read in (json.loads, ast.literal_eval) if text.startswith(("{", "[", "(")) else ():
            with suppress(SyntaxError, TypeError, ValueError):
                if isinstance(found := read(text), dict | list | tuple):
                    return found
        return text
    return text if isinstance(value["value"], date | time) else value["value"]
