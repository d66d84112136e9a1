"""The agents by name: ours, and a user's own. Listing ours imports no JAX."""

import math
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pkgutil import resolve_name
from typing import Any, NamedTuple, get_args

from rlcli import plugins
from rlcli.agents.a2c.settings import A2CSettings
from rlcli.agents.a3c.settings import A3CSettings
from rlcli.agents.bc.settings import BCSettings
from rlcli.agents.dqn.settings import DQNSettings
from rlcli.agents.iql.settings import IQLSettings
from rlcli.agents.pg.settings import PGSettings
from rlcli.agents.ppo.settings import PPOSettings
from rlcli.agents.sac.settings import SACSettings
from rlcli.agents.td3.settings import TD3Settings
from rlcli.errors import UserError, unknown
from rlcli.plugins.trust import UntrustedRun
from rlcli.settings.common import Settings
from rlcli.settings.data import OfflineSettings
from rlcli.settings.layers import Presets

REQUIRED = ("Settings", "action_spaces", "on_policy", "init", "act", "update")


class AgentKind(NamedTuple):
    """An agent before it is built. `entry_point` is its class, or the name of a built-in one."""

    name: str
    summary: str
    entry_point: Any
    settings: type[Settings]
    presets: Presets

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.entry_point, str)

    @property
    def is_offline(self) -> bool:
        return issubclass(self.settings, OfflineSettings)

    def load(self) -> Any:
        """Return its class."""
        return resolve_name(self.entry_point) if self.is_built_in else self.entry_point

    @property
    def most_combinations(self) -> int | None:
        """Its limit on the product of a MultiDiscrete's choices, if it has one."""
        return getattr(self.load(), "most_combinations", None)

    def takes(self, actions: Any) -> bool:
        """Return whether it can act in a game whose `spec.actions` are these."""
        if len(actions.choices) > 1 and actions.combinations > (self.most_combinations or math.inf):
            return False
        return isinstance(actions, tuple(self.load().action_spaces))


@cache
def _read_presets(file: str) -> dict[str, dict[str, Any]]:
    """Read a file of presets. One that `extends` another file lays its tables over that file's."""
    presets = tomllib.loads((files("rlcli.agents") / file).read_text("utf-8"))
    for name, preset in presets.items():
        if parent := preset.pop("extends", None):
            for scope, table in _read_presets(parent)[name].items():
                if scope != "summary":
                    preset[scope] = table | preset.get(scope, {})
    return presets


def _built_in(
    name: str, where: str, settings: type[Settings], summary: str, presets: str = "presets.toml"
) -> AgentKind:
    folder, cls = where.split(":")
    entry_point = f"rlcli.agents.{folder}.agent:{cls}"
    return AgentKind(name, summary, entry_point, settings, _read_presets(f"{folder}/{presets}"))


AGENTS = {
    kind.name: kind
    for kind in (
        _built_in(
            "dddqn",
            "dqn:DQN",
            DQNSettings,
            "Dueling double DQN, with n-step returns and priorities.",
            presets="dddqn_presets.toml",
        ),
        _built_in(
            "dqn", "dqn:DQN", DQNSettings, "DQN: the same with a plain head and a max target."
        ),
        _built_in(
            "a2c", "a2c:A2C", A2CSettings, "Advantage actor-critic; discrete or continuous actions."
        ),
        _built_in("a3c", "a3c:A3C", A3CSettings, "A3C on a fixed schedule; feed-forward or LSTM."),
        _built_in(
            "pg", "pg:Reinforce", PGSettings, "REINFORCE: the policy gradient of whole episodes."
        ),
        _built_in(
            "ppo",
            "ppo:PPO",
            PPOSettings,
            "Proximal policy optimisation; discrete or continuous actions.",
        ),
        _built_in("td3", "td3:TD3", TD3Settings, "Twin delayed DDPG; continuous actions."),
        _built_in("sac", "sac:SAC", SACSettings, "Soft actor-critic, or TQC; continuous actions."),
        _built_in("bc", "bc:BC", BCSettings, "Behaviour cloning: imitates a log."),
        _built_in("iql", "iql:IQL", IQLSettings, "Implicit Q-learning: improves on a log."),
    )
}


def find_agent(given: Any, received: UntrustedRun | None = None) -> AgentKind:
    """Return the agent that a name or a class stands for. A stored name comes with `received`."""
    if isinstance(given, str) and given in AGENTS:
        return AGENTS[given]
    if isinstance(given, str) and not plugins.is_name(given):
        remedy = f"The choices are: {', '.join(AGENTS)}. For your own, write file.py:Name."
        raise unknown("agent", given, AGENTS, remedy)
    plugin = plugins.load(given, "agent", received)
    cls = plugin.target
    if not isinstance(cls, type) or plugin.args or plugin.kwargs:
        raise UserError(
            f"{plugin.name} is not an agent's class.\nName the class, with no arguments."
        )
    if missing := [member for member in REQUIRED if not hasattr(cls, member)]:
        raise UserError(
            f"{plugin.name} is not an agent: it has no {', '.join(missing)}.\n"
            "docs/own-agent.md says what an agent's class holds."
        )
    agent: Any = cls
    _check_members(plugin.name, agent)
    summary = (cls.__doc__ or cls.__name__).strip().partition("\n")[0]
    presets = {"default": {}, **getattr(cls, "presets", {})}
    return AgentKind(plugin.name, summary, cls, agent.Settings, presets)


def _check_members(name: str, cls: Any) -> None:
    """Raise `UserError` for a declaration that would later fail obscurely, or be ignored."""
    from rlcli.spaces.actions import ActionSpec  # it imports JAX, as the user's agent has

    if not (isinstance(cls.Settings, type) and issubclass(cls.Settings, Settings)):
        raise UserError(f"{name}.Settings must be a subclass of rlcli.settings.Settings.")
    kinds, spaces = get_args(ActionSpec), cls.action_spaces
    if not (isinstance(spaces, tuple | list) and spaces and all(x in kinds for x in spaces)):
        choices = ", ".join(f"rl.{kind.__name__}" for kind in kinds)
        raise UserError(f"{name}.action_spaces must be a tuple of some of: {choices}.")
    if not isinstance(traced := getattr(cls, "hyperparameters", ()), tuple | list):
        raise UserError(f'{name}.hyperparameters must be a tuple of names, such as ("gamma",).')
    for key in traced:
        if key not in cls.Settings.model_fields:
            remedy = f"{name}.hyperparameters lists fields of its Settings."
            raise unknown("hyperparameter", str(key), cls.Settings.model_fields, remedy)
    if not _are_presets(getattr(cls, "presets", {})):
        raise UserError(
            f"{name}.presets must hold a table of settings for each scope of each preset.\n"
            'Write it as {"default": {"any": {"envs": 32}}}.'
        )


def _are_presets(presets: Any) -> bool:
    return isinstance(presets, Mapping) and all(
        isinstance(preset, Mapping)
        and all(isinstance(preset[scope], Mapping) for scope in preset.keys() - {"summary"})
        for preset in presets.values()
    )
