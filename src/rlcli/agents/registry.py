"""The agents by name, and the presets of each."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from rlcli.errors import unknown
from rlcli.settings.actor_critic import A2CSettings, A3CSettings, PGSettings, PPOSettings
from rlcli.settings.common import Settings
from rlcli.settings.dqn import DQNSettings


class AgentKind(NamedTuple):
    summary: str
    settings: type[Settings]


AGENTS = {
    "dddqn": AgentKind("Dueling double DQN, with n-step returns and priorities.", DQNSettings),
    "dqn": AgentKind("DQN: the same with a plain head and a max target.", DQNSettings),
    "a2c": AgentKind("Advantage actor-critic; discrete or continuous actions.", A2CSettings),
    "a3c": AgentKind("A3C on a fixed schedule; feed-forward or LSTM.", A3CSettings),
    "pg": AgentKind("REINFORCE: the policy gradient of whole episodes.", PGSettings),
    "ppo": AgentKind("Proximal policy optimisation; discrete or continuous actions.", PPOSettings),
}


def model_of(agent: str) -> type[Settings]:
    if agent not in AGENTS:
        raise unknown("agent", agent, AGENTS)
    return AGENTS[agent].settings


@cache
def presets_of(agent: str) -> dict[str, dict[str, Any]]:
    """Each preset has a `summary`, and a table of settings for each scope that it suits.

    One that `extends` another file lays its tables over that file's preset of the same name.
    """
    presets = tomllib.loads((files("rlcli.settings") / f"presets/{agent}.toml").read_text("utf-8"))
    for name, preset in presets.items():
        if parent := preset.pop("extends", None):
            for scope, table in presets_of(parent)[name].items():
                if scope != "summary":
                    preset[scope] = table | preset.get(scope, {})
    return presets
