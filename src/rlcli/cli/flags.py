"""The flags that several commands share, and those made from the definitions of settings."""

import ast
import json
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, time
from functools import wraps
from inspect import Parameter, Signature, signature
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rlcli.cli.views.console import reserve_stdout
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
POLICIES = "a run, `random`, an .onnx file, or file.py:function"
Policy = Annotated[
    str | None,
    Option(
        "--policy", metavar="POLICY", help=f"Play this one: {POLICIES}. All but a run need --game."
    ),
]
_BASELINE: Any = {"metavar": "POLICY", "help": f"Another on the same episodes: {POLICIES}."}
Baseline = Annotated[str | None, Option("--baseline", **_BASELINE)]
BaselinePolicy = Annotated[str | None, Option("--baseline-policy", **_BASELINE)]
Opponent = Annotated[
    str | None,
    Option(metavar="POLICY", help=f"The other side of a game for several: {POLICIES}. (random)"),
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
Json = Annotated[
    bool,
    Option(
        "--json", help="Print one JSON object, and the rest on stderr.", callback=reserve_stdout
    ),
]
Callbacks = Annotated[
    list[str] | None,
    Option(
        "--callback",
        metavar="FILE.py:NAME",
        help="Called after each epoch; True ends the run. Repeat it for more.",
    ),
]
ValidationGameArgs = Annotated[
    list[str] | None,
    Option(
        "--validation-game-arg",
        metavar="KEY=VALUE",
        help="A game argument for validation, test and display alone. Repeat it for more.",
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
Trust = Annotated[
    bool, Option("--trust", help="Import the files that the run names, though you never have.")
]
Command = Callable[..., None]


def flag_group(read: Callable[..., Any], shared: Iterable[Parameter]) -> Callable[..., Command]:
    """Return a decorator that replaces a command's first parameter by flags, which `read` takes."""
    added = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in shared]

    def decorate(command: Command) -> Command:
        first, *own = signature(command).parameters.values()

        @wraps(command, assigned=("__name__", "__doc__"))
        def with_group(**values: Any) -> None:
            group = read(**{each.name: values.pop(each.name) for each in added})
            command(**{first.name: group}, **values)

        flags = sorted([*own, *added], key=attrgetter("kind"))
        vars(with_group)["__signature__"] = Signature(flags)  # from which Typer reads them
        return with_group

    return decorate


def with_options(model: type[Model]) -> Callable[..., Command]:
    """Give a command a flag for each of the model's settings, and pass it the checked model."""

    def read(**values: Any) -> Model:
        return model.parse({k: v for k, v in values.items() if v is not None}, "option")

    return flag_group(read, flags_of(model, {}, {}))


def _override(what: str, metavar: str = "FILE.py:NAME") -> Any:
    panel = "Over what the run stored, such as a part of your own that has moved"
    return Option(metavar=metavar, help=what, rich_help_panel=panel)


def _overrides(
    trust: Trust = False,
    agent: Annotated[str | None, _override("The run's agent.")] = None,
    game: Annotated[str | None, _override("The run's game.")] = None,
    wrapper: Annotated[
        list[str] | None, _override("The run's wrappers, each with this flag.")
    ] = None,
    torso: Annotated[str | None, _override("The run's torso.")] = None,
    game_arg: Annotated[
        list[str] | None,
        _override(
            "A game's option, or TABLE.KEY=VALUE. Vouches for a program it names.", "KEY=VALUE"
        ),
    ] = None,
) -> "Parts":
    game_args = parse_game_args(game_arg)
    from rlcli.runs.parts import Parts

    return Parts(agent, game, wrapper or None, torso, game_args or None, trust=trust)


with_overrides = flag_group(_overrides, signature(_overrides).parameters.values())


def run_values(
    game: str | None,
    game_args: Sequence[str] | None,
    wrappers: Sequence[str] | None,
    torso: str | None,
    callbacks: Sequence[str] | None,
    preset: str | None,
    validation_game_args: Sequence[str] | None,
) -> dict[str, Any]:
    """Return what the flags that are no settings say of a new run."""
    parts = {"wrappers": wrappers or None, "torso": torso, "callbacks": callbacks or None}
    args = {
        "game_args": parse_game_args(game_args),
        "validation_game_args": parse_game_args(validation_game_args) or None,
    }
    return {"game": game, "preset": preset, **args, **parts}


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
