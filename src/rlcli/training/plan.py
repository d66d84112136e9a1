"""From what the user asked for to a run that can start. Nothing here changes a file."""

from pathlib import Path
from typing import Any, NamedTuple

import jax

from rlcli import games
from rlcli.agents import make_agent
from rlcli.agents.interface import Agent, Task
from rlcli.errors import UserError
from rlcli.games.interface import Game
from rlcli.runs import folder
from rlcli.settings import layers
from rlcli.settings.agents import model_of
from rlcli.settings.common import Settings
from rlcli.training.machine import check_memory, pick_device


class Plan(NamedTuple):
    settings: Settings
    game: Game
    agent: Agent
    device: Any
    out: Path | None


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
    preset = layers.preset(agent_name, str(chosen.get("preset", "default")), name.scopes)
    values = layers.merge(preset, chosen, {"agent": agent_name, "game": name.name})
    game = games.make_game(name.name, values["game_args"])
    settings = model_of(agent_name).parse(values | {"game_args": game.args})
    if out:
        folder.check_free(out)
    task, device = task_of(game), pick_device(settings.device)
    agent = make_agent(settings, task)
    check_memory(settings, task, jax.eval_shape(lambda: agent.init(jax.random.key(0))), device)
    return Plan(settings, game, agent, device, out)


def task_of(game: Game) -> Task:
    space = game.observation_space
    return Task(space.shape, str(space.dtype), actions=len(game.action_names))
