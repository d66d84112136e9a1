"""Print docs/options.md from the definitions of the commands. `make docs` runs it."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import typer

from rlcli.agents.registry import AGENTS
from rlcli.cli.app import app

OPENING = """\
# Options

`make docs` writes this page from the definitions in `src/rlcli/cli/`. [Commands](commands.md),
[Resuming](resume.md), [Experiments](experiments.md), [Tuning](tuning.md) and [Export](export.md)
say how they work. Defaults are in brackets."""


def row(option: Any) -> str:
    kind = option.type_descriptor.annotation
    kinds = ", ".join(get_args(kind)) if get_origin(kind) is Literal else option.metavar or ""
    names = [*option.opts, *option.secondary_opts] if option.param_type_name == "option" else []
    spelt = ", ".join(f"`{name}`" for name in names) or "argument"
    meaning = option.help.replace("<", "&lt;") + (f" ({option.default})" if option.default else "")
    return f"| {spelt} | {kinds} | {meaning} |"


def page() -> Iterator[str]:
    yield OPENING
    commands: Any = typer.main.get_command(app).commands
    for name in ["train", *(name for name in commands if name != "train")]:
        yield f"\n## rlcli {name}\n\n{commands[name].help}\n"
        if name in ("train", "tune"):
            yield "The agent comes first, and each of its [settings](settings.md) is a flag too.\n"
            settings = {setting.name for setting in AGENTS["dqn"].settings.settings()}
            settings -= {"max_seconds"} if name == "tune" else set()
            command = commands[name].get_command(None, "dqn")
            options = [option for option in command.params if option.name not in settings]
        else:
            options = commands[name].params
        yield "| option | value | meaning |\n|---|---|---|"
        yield from map(row, options)


print("\n".join(page()))
