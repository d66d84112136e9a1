"""Tiny games whose true values are known. A rule maps (state, action) to what follows."""

from typing import NamedTuple

import gymnasium
import jax
import numpy as np

from rlcli.agents import make_agent
from rlcli.games.interface import Steps
from rlcli.settings.dqn import DQNSettings
from rlcli.training.plan import Plan, task_of

STATES = 4


class Outcome(NamedTuple):
    state: int
    reward: float
    terminated: bool = False
    truncated: bool = False
    cut: bool = False


def observe(state):
    return np.eye(STATES, dtype=np.float32)[state][None]


class Probe:
    name, protocol, steps_per_second, max_steps = "Probe", "a probe", 10, 50
    action_names, metric_names = ("left", "right"), ()
    observation_space = gymnasium.spaces.Box(0, 1, (1, STATES), np.float32)

    def __init__(self, rule, starts=1):
        self.rule, self.starts, self.args = rule, starts, {}

    def make_env(self, render_mode=None):
        return ProbeEnv(self)

    def make_envs(self, count):
        return ProbeEnvs([ProbeEnv(self) for _ in range(count)])


class ProbeEnv(gymnasium.Env):
    def __init__(self, probe):
        self.probe = probe
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.last = Outcome(int(self.np_random.integers(self.probe.starts)), 0)
        return observe(self.last.state), {}

    def step(self, action):
        self.last = last = self.probe.rule(self.last.state, action)
        return observe(last.state), last.reward, last.terminated, last.truncated, {}


class ProbeEnvs:
    def __init__(self, envs):
        self.envs = envs

    def reset(self, which, seeds=None):
        for position, index in enumerate(np.flatnonzero(which)):
            self.envs[index].reset(seed=seeds and seeds[position])
        return np.stack([observe(env.last.state) for env in self.envs])

    def step(self, actions):
        observation = np.stack([env.step(a)[0] for env, a in zip(self.envs, actions, strict=True)])
        _, reward, *flags = map(np.array, zip(*(env.last for env in self.envs), strict=True))
        return Steps(observation, reward.astype(np.float32), *flags, metrics={})

    def close(self):
        pass


def settings_with(**changes):
    values = {
        **{"agent": "dddqn", "game": "Probe", "steps": 4000, "envs": 4, "epoch_steps": 4000},
        **{"gamma": 0.5, "learning_rate": 1e-2, "learning_rate_decay": 1, "hidden": [16]},
        **{"warmup_steps": 100, "target_steps": 100, "replay_size": 500, "epsilon_end": 0.5},
        **{"validation_episodes": 0, "test_epsilon": 0},
    }
    return DQNSettings.parse(values | changes)


def plan_for(game, out=None, **changes):
    settings = settings_with(**changes)
    return Plan(settings, game, make_agent(settings, task_of(game)), jax.devices()[0], out)
