"""Print docs/settings.md from the definitions of the settings. `make docs` runs it."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from rlcli.settings import layers
from rlcli.settings.agents import AGENTS, presets_of
from rlcli.settings.atari import AtariArgs
from rlcli.settings.fields import Setting, as_flag_value

OPENING = """\
# Settings

`make docs` writes this page from the definitions in `src/rlcli/settings/`.

A setting has one name: `--learning-rate` as a flag, `learning_rate` in a `--config` file and in
`rlcli.train`. A step is one decision in one environment, and periods count steps over all
environments. The last columns give each preset's value on Atari."""


def table(settings: Iterable[Setting], presets: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    yield f"| name | unit | meaning | {' | '.join(f'`{name}`' for name in presets)} |"
    yield "|---" * (3 + len(presets)) + "|"
    for setting in settings:
        values = (preset.get(setting.name, setting.default) for preset in presets.values())
        cells = [f"`{setting.name}`", setting.unit.lower().replace("|", ", "), setting.description]
        cells += ["" if value is None else as_flag_value(value) for value in values]
        yield f"| {' | '.join(cells)} |"


def page() -> Iterator[str]:
    yield OPENING
    for agent, kind in AGENTS.items():
        presets = {name: layers.preset(agent, name, ["atari"]) for name in presets_of(agent)}
        yield f"\n## {agent}"
        for preset, scopes in presets_of(agent).items():
            for game in sorted(scopes.keys() - {"summary", "atari"}):
                yield f"\nOn {game}, the preset `{preset}` runs {scopes[game]['steps']:,} steps."
        by_group = sorted(kind.settings.settings(), key=lambda setting: setting.group)
        for group, settings in groupby(by_group, key=lambda setting: setting.group):
            yield f"\n### {group}\n"
            yield from table(settings, presets)
        yield "\n### Game arguments of Atari\n"
        yield "Give them as `--game-arg stack=2`, or under `[game_args]` in a `--config` file.\n"
        args = {name: preset["game_args"] for name, preset in presets.items()}
        yield from table(AtariArgs.settings(), args)


print("\n".join(page()))
