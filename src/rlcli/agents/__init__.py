"""Agents, in pure JAX. They know shapes and rollouts, never a game."""

from rlcli.agents.a2c import A2C
from rlcli.agents.a3c import A3C
from rlcli.agents.dqn import DQN
from rlcli.rl.agent import Agent
from rlcli.agents.monte_carlo import MonteCarlo
from rlcli.agents.ppo import PPO
from rlcli.rl.specs import Task
from rlcli.settings.actor_critic import A2CSettings, A3CSettings, PGSettings, PPOSettings
from rlcli.settings.common import Settings
from rlcli.settings.dqn import DQNSettings


def make_agent(settings: Settings, task: Task) -> Agent:
    match settings:
        case PGSettings() | A2CSettings(returns="monte-carlo"):
            return MonteCarlo(settings, task)
        case A2CSettings():
            return A2C(settings, task)
        case A3CSettings():
            return A3C(settings, task)
        case PPOSettings():
            return PPO(settings, task)
    assert isinstance(settings, DQNSettings)
    return DQN(settings, task)
