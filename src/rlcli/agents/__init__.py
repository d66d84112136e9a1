"""Agents, in pure JAX. They know shapes and rollouts, never a game."""

from rlcli.agents.dqn import DQN
from rlcli.agents.interface import Agent, Task
from rlcli.settings.common import Settings
from rlcli.settings.dqn import DQNSettings


def make_agent(settings: Settings, task: Task) -> Agent:
    assert isinstance(settings, DQNSettings)
    return DQN(settings, task)
