"""Print docs/settings.md from the definitions of the settings. `make docs` runs it."""

from collections.abc import Iterator

from rlcli.agents.registry import AGENTS
from rlcli.games.adapters.atari_args import AtariArgs
from rlcli.games.built_in.settings import GAME_ARGS
from rlcli.settings.fields import Setting, as_flag_value
from rlcli.synthesis.settings import SynthesisArgs

OPENING = """\
# Settings

`make docs` writes this page from the definitions in `src/rlcli/settings/` and each agent's folder.

A setting is written `--learning-rate` as a flag, and `learning_rate` in a `--config` file and in
`rlcli.train`. A step is one action in one environment. All periods count steps summed over the
parallel environments.

The column *base* has the value that applies if the preset gives none. Each agent's presets are in
a TOML file in [its folder](../src/rlcli/agents), and `rlcli train AGENT --help-all` shows the
values of the default one. All of a preset's tables that match a run apply, and a later one in this
list overrides an earlier one:

1. `any`;
2. `atari` or `gymnasium`;
3. for Gymnasium, `long`, `small`, `continuous`, `short`, `mujoco`, `many_joints`, `images`,
   `goals` and `lstm`, where they [describe the run](defaults.md#what-follows-from-the-game).
   For several players: `continuous`, `short`, `players`, `opponents`, `compiled`, `images`,
   `boards`, `tiny` (up to 32 inputs), `tiny_compiled` and `hidden`. Then `data` with a log, and
   `cloned` with a start from one;
4. the game's name;
5. the game's name with one of those words, as in `FlappyBird images`."""


def row(setting: Setting, *more: str) -> str:
    unit = setting.unit.lower().replace("|", ", ")
    cells = [f"`{setting.name}`", unit, as_flag_value(setting.default), setting.description, *more]
    return f"| {' | '.join(cells)} |"


def page() -> Iterator[str]:
    yield OPENING
    agents_of: dict[Setting, list[str]] = {}
    for agent, kind in AGENTS.items():
        for setting in kind.settings.settings():
            if setting.name not in kind.settings.ignored_settings:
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
    yield "The [default preset](../src/rlcli/synthesis/presets.toml) overrides several of these.\n"
    yield "| name | unit | base | meaning |\n|---|---|---|---|"
    yield from map(row, SynthesisArgs.settings())


print("\n".join(page()))
