"""From what the user asked for to a run that can start. Nothing here changes a file."""

from pathlib import Path
from typing import Any, NamedTuple

import jax

from rlcli import games
from rlcli.agents import make_agent
from rlcli.agents.interface import Agent, Weights
from rlcli.errors import UserError
from rlcli.games.interface import Game
from rlcli.runs import checkpoints, folder
from rlcli.settings import layers
from rlcli.settings.actor_critic import Continuous
from rlcli.settings.agents import AGENTS, model_of
from rlcli.settings.common import Settings
from rlcli.training.machine import check_memory, pick_device
from rlcli.training.tasks import task_of, traits
from rlcli.training.weights import fitted


class Plan(NamedTuple):
    settings: Settings
    game: Game
    agent: Agent
    device: Any
    out: Path | None
    start: Weights | None = None


def make_plan(
    agent_name: str, flags: layers.Values, *, out: Path | None = None, config: Path | None = None
) -> Plan:
    """A flag that is None was not given."""
    layers.check_keys(agent_name, flags)
    chosen = layers.merge(
        layers.read_config(config, agent_name) if config else {},
        {key: value for key, value in flags.items() if value is not None},
    )
    if "game" not in chosen:
        raise UserError("Name a game, as in --game Pong.\n`rlcli list games` lists them all.")
    name = games.find(str(chosen["game"]))

    def resolved(*scopes: str, **known: Any) -> Settings:
        preset_name = str(chosen.get("preset", "default"))
        preset = layers.preset(agent_name, preset_name, [name.family, *scopes, name.title])
        values = layers.merge(preset, chosen, {"agent": agent_name, "game": name.name})
        return model_of(agent_name).parse(values | known)

    # The preset has a say in the game, whose spaces then have a say in the preset.
    first = resolved()
    game = games.make_game(name.name, first.game_args, first.metrics)
    task = task_of(game)
    settings = resolved(*traits(task) * (name.family == "gymnasium"), game_args=game.args)
    if task.continuous and not isinstance(settings, Continuous):
        able = [name for name, kind in AGENTS.items() if issubclass(kind.settings, Continuous)]
        raise UserError(
            f"{agent_name} needs Discrete actions, and {game.name} takes {game.action_space}.\n"
            f"Use {' or '.join(reversed(able))}."
        )
    if out:
        folder.check_free(out)
    agent, device = make_agent(settings, task), pick_device(settings.device)
    check_memory(settings, task, jax.eval_shape(lambda: agent.init(jax.random.key(0))), device)
    start = _start(Path(settings.init_from), agent) if settings.init_from is not None else None
    return Plan(settings, game, agent, device, out, start)


def _start(path: Path, agent: Agent) -> Weights:
    found = checkpoints.locate(path)
    checkpoint = checkpoints.load(found)
    return fitted(
        checkpoint.arrays,
        agent,
        problem=f"The weights in {found} do not fit",
        remedy=f"They are of {checkpoint.settings.agent} on {checkpoint.settings.game}. "
        f"Use the same spaces, and the network settings in its {checkpoints.POLICY}.",
    )
