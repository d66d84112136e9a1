"""The agents by name, and the presets of each."""

import tomllib
from importlib.resources import files
from typing import Any, NamedTuple

from rlcli.errors import unknown
from rlcli.settings.common import Settings
from rlcli.settings.dqn import DQNSettings


class AgentKind(NamedTuple):
    summary: str
    settings: type[Settings]


AGENTS = {"dddqn": AgentKind("Dueling double DQN, with n-step returns.", DQNSettings)}


def model_of(agent: str) -> type[Settings]:
    if agent not in AGENTS:
        raise unknown("agent", agent, AGENTS)
    return AGENTS[agent].settings


def presets_of(agent: str) -> dict[str, dict[str, Any]]:
    """Each preset has a `summary`, and a table of settings for each family or game it suits."""
    return tomllib.loads((files("rlcli.settings") / "presets" / f"{agent}.toml").read_text("utf-8"))
