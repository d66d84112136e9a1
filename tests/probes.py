"""Tiny games whose true values are known. A rule maps (state, action) to what follows."""

from itertools import count
from threading import Event
from typing import NamedTuple

import gymnasium
import jax
import numpy as np
from rlcli.settings.agents import model_of
from rlcli.training.tasks import spec_of

from rlcli.agents import make_agent
from rlcli.evaluation.policy import EvalMode, Policy
from rlcli.games import find
from rlcli.games.gym import GymGame
from rlcli.games.gym_envs import GymEnvs
from rlcli.games.journal import Journal
from rlcli.runs.weights import fitted
from rlcli.training.events import Epoch
from rlcli.training.loop import loop
from rlcli.training.plan import Plan

STATES = 4
TWO_ACTIONS = gymnasium.spaces.Discrete(2)
VERSIONS = count()


def register(make, **options):
    """A new id for what `make` returns."""
    name = f"Probe{next(VERSIONS)}-v0"
    gymnasium.register(name, lambda **args: make(**args), **options)
    return name


class Outcome(NamedTuple):
    state: int
    reward: float
    terminated: bool = False
    truncated: bool = False
    cut: bool = False


def observe(state):
    return np.eye(STATES, dtype=np.float32)[state]


class ProbeEnv(gymnasium.Env):
    """States from STATES on look like the last one."""

    observation_space = gymnasium.spaces.Box(0, 1, (STATES,), np.float32)

    def __init__(self, rule, starts=1, actions=TWO_ACTIONS):
        self.rule, self.starts, self.action_space = rule, starts, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.last = Outcome(int(self.np_random.integers(self.starts)), 0)
        return observe(self.last.state), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.last = last = self.rule(self.last.state, action)
        seen = observe(min(last.state, STATES - 1))
        return seen, last.reward, last.terminated, last.truncated, {}


class ProbeEnvs(GymEnvs):
    def step(self, actions):
        steps = super().step(actions)
        return steps._replace(cut=np.array([env.unwrapped.last.cut for env in self.envs]))


class Probe(GymGame):
    def __init__(self, rule, starts=1, actions=TWO_ACTIONS):
        self.starts = starts
        super().__init__(find(register(lambda: ProbeEnv(rule, starts, actions))), {}, ())

    def make_envs(self, count, workers):
        return Journal(ProbeEnvs(self.make_env, False, count), count, period=0)


COMMON = {
    **{"game": "Probe", "steps": 4000, "envs": 4, "epoch_steps": 1e6, "validation_episodes": 0},
    **{"gamma": 0.5, "learning_rate": 1e-2, "learning_rate_decay": 1, "hidden": [16]},
}
VALUE_AGENT = {"warmup_steps": 100, "target_steps": 100, "replay_size": 500, "epsilon_end": 0.5}
OWN = {
    "dddqn": VALUE_AGENT,
    "dqn": VALUE_AGENT | {"double": False, "dueling": False},
    "a2c": {"activation": "tanh"},
    "pg": {"episode_steps": 8, "update_episodes": 8},
    "ppo": {"passes": 2, "batch_size": 16},
}


def settings_with(agent="dddqn", **changes):
    return model_of(agent).parse({"agent": agent} | COMMON | OWN.get(agent, {}) | changes)


def plan_for(game, out=None, **changes):
    settings = settings_with(**changes)
    agent = make_agent(settings, spec_of(game))
    return Plan(settings, game, game.protocol, agent, jax.devices()[0], out)


def epochs_of(plan):
    events = (event for by_seed in loop(plan, Event()) for event in by_seed.values())
    return [event for event in events if isinstance(event, Epoch)]


def trained(game, **changes):
    """The greedy policy at the end of a run that touches no file."""
    plan = plan_for(game, **changes)
    *_, epoch = epochs_of(plan)
    return Policy(
        game, plan.agent, fitted(epoch.weights, plan.agent, problem="", remedy=""), EvalMode()
    )
