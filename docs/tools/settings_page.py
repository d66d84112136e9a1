"""Print docs/settings.md from the definitions of the settings. `make docs` runs it."""

from collections.abc import Iterator

from rlcli.agents.registry import AGENTS
from rlcli.games.atari.settings import AtariArgs
from rlcli.games.compiled.settings import GAME_ARGS
from rlcli.settings.fields import Setting, as_flag_value
from rlcli.synthesis.settings import SynthesisArgs

OPENING = """\
# Settings

`make docs` writes this page from the definitions in `src/rlcli/settings/` and each agent's folder.

A setting has one name: `--learning-rate` as a flag, `learning_rate` in a `--config` file and in
`rlcli.train`. A step is one decision in one environment, and periods count steps over all
environments.

The base value applies where the preset gives none. The
presets are a TOML file in [each agent's folder](../src/rlcli/agents), and `rlcli train AGENT
--help` shows the default one's values. A preset's tables apply from the widest to the narrowest:
`any`; `atari` or `gymnasium`; for Gymnasium, `images`, `continuous`, `mujoco`, `goals` and `lstm`
where they apply; the game's own name; and that name with such a word, as in `FlappyBird images`."""


def row(setting: Setting, *more: str) -> str:
    unit = setting.unit.lower().replace("|", ", ")
    names = ", ".join(f"`{name}`" for name in (setting.name, setting.also) if name)
    cells = [names, unit, as_flag_value(setting.default), setting.description, *more]
    return f"| {' | '.join(cells)} |"


def page() -> Iterator[str]:
    yield OPENING
    agents_of: dict[Setting, list[str]] = {}
    for agent, kind in AGENTS.items():
        for setting in kind.settings.settings():
            agents_of.setdefault(setting, []).append(agent)
    for group in dict.fromkeys(setting.group for setting in agents_of):
        yield f"\n## {group}\n\n| name | unit | base | meaning | agents |\n|---|---|---|---|---|"
        for setting, agents in agents_of.items():
            if setting.group == group:
                yield row(setting, "all" if agents == list(AGENTS) else ", ".join(agents))
    yield "\n## Game arguments of Atari\n"
    yield "Give them as `--game-arg stack=2`, or under `[game_args]` in a `--config` file.\n"
    yield "| name | unit | base | meaning |\n|---|---|---|---|"
    yield from map(row, AtariArgs.settings())
    yield "\n## Game arguments of the built-in games\n"
    yield "| name | unit | base | meaning | game |\n|---|---|---|---|---|"
    for game, model in GAME_ARGS.items():
        yield from (row(setting, game) for setting in model.settings())
    yield "\n## Game arguments of Synthesis\n"
    yield "| name | unit | base | meaning |\n|---|---|---|---|"
    yield from map(row, SynthesisArgs.settings())


print("\n".join(page()))
